"""Runs queued work under leases, and sends what is to be posted."""
