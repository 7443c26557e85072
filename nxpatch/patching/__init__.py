"""Changes installed Python packages, all or nothing. Knows nothing about Neuron."""
