"""Finds the launches in what a user gives."""
