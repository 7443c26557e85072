"""Judges versions, launches and logs against rules. Facts in, findings out, no I/O."""
