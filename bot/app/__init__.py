"""Builds a bot from its config and its features, and runs it."""
