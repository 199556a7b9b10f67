"""Connects to Discord through discord.py."""
