"""Runs a level of verification and judges what it observed."""

BATCH_PATCH = "qwen3vl-batch"  # the one patch that the host level can vouch for
