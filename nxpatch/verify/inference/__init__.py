"""Checks that a running OpenAI-compatible server answers in batches as it does alone."""
