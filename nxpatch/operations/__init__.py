"""One function a command: it gathers the inputs, calls the layers below, returns a Report."""
