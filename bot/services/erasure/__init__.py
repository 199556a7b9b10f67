"""Erases a person from the store."""
