"""Turns a user's edits to an installed package into a patch folder."""
