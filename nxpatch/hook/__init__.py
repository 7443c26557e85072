"""The tensor_capture_hook contract, read from installed source with ast."""
