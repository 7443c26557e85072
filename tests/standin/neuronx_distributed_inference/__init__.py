"""A stand-in for the host code of NxDI 0.8: its names and its Qwen3-VL batch faults."""
