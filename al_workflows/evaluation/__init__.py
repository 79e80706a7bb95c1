"""Splits, learning curves and the informative fraction."""
