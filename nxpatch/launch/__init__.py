"""Reads a vLLM launch as the shell and vLLM would, and judges it by rules. Nothing is run."""
