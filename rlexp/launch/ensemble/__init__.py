"""Ensembles: one config trained on many seeds, each in a folder of its own."""
