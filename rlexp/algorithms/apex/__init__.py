"""Ape-X: DQN with distributed prioritised replay (Horgan et al., 2018)."""
