"""Implements the store on SQLite, for any number of processes on one machine."""
