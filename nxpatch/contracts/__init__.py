"""What installed source must keep true, read with ast."""
