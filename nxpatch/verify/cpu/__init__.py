"""The rehearsal: the target's own vLLM, plugin and NxDI, run on a CPU."""
