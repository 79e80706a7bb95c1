"""Regressors, and how they are named, sent and saved."""
