"""One module a command. It reads the inputs, calls the folders below and returns a Report."""
