"""Reaches models: one protocol, and a file for each way of doing so."""
