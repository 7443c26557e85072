"""Carries a patch over to another release, and adds that variant to its folder."""
