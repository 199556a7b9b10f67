"""Runs an agent for an inbox item, and shows its answer. Start at `turn.py`."""
