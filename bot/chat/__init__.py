"""Turns a message into a command or a turn."""
