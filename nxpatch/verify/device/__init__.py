"""The compile and serve levels: from a model and an instance type to a running vLLM."""
