"""IMPALA: an actor-critic that corrects for lag with V-trace (Espeholt et al., 2018)."""
