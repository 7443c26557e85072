"""A patch's own proof: a script that tells whether its fault is there."""
