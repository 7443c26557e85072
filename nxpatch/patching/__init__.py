"""Changes installed Python packages, all or nothing. Knows nothing about Neuron.

A patch goes from `definition` (what it says) to `plan` (the new bytes) to `store` (the disk).
"""
