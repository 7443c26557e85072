"""Reads launches out of shell scripts, without running them."""
