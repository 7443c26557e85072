"""Describes the interpreter, packages and host under examination."""
