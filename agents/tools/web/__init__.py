"""Provides the `webfetch` and `websearch` tools."""
