"""Runs a level of verification and judges what it observed."""
