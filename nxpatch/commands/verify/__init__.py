"""The verify command: its options, and the order of each level's steps."""
