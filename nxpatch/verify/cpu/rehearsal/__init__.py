"""Rehearses a launch on a CPU: will it start, and will it fit? ../answers.py has the third step."""
