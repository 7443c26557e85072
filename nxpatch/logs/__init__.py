"""Finds known errors in a log, and says what they mean."""
