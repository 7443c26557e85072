"""Finds what in an environment is not as its installer left it."""
