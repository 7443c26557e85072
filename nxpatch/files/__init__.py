"""Reads users' text and TOML, and finds the files that ship with nxpatch."""
