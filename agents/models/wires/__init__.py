"""Speaks the three HTTP APIs for models, a file each, with what they share."""
