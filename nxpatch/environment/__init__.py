"""Reads what is installed, and on what host, from a live target or from a listing."""
