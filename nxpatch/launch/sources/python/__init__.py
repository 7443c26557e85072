"""Reads launches out of Python programs and notebooks, without running them."""
