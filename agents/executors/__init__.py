"""Executors run the file tools and the shell, on this machine or another."""
