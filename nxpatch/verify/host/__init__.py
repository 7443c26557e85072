"""The host level: NxDI's batching code on the CPU, with recorders in place of its graphs."""
