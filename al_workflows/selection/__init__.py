"""Strategies: arrays in, a ranking of the pool out."""
