"""Reads what a bot's author adds in Python: plugins, commands and guards."""
