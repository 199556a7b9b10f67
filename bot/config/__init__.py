"""Declares the config's tables, and reads them from a file and the environment."""
