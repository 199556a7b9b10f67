"""Defines tools, and holds the built-in ones."""
