"""What a patch is, and how it is read from patch.toml, a diff or a URL."""
