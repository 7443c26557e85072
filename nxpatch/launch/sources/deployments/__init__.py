"""Reads launches out of the files that describe containers."""
