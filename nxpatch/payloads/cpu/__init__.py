"""Runs the target's own vLLM, plugin and NxDI on a CPU. The scripts here start nxpatch_cpu."""
