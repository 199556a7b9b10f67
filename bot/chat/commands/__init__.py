"""Serves the chat commands, with a class for each family. `builtin.py` lists them."""
