"""Descriptors of crystal structures."""
