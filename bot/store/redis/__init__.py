"""Implements the store on Redis, for any number of processes and machines."""
