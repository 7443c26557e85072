"""Judges a stack against the compatibility matrix."""
