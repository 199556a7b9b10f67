"""Keeps a session as a log of entries, and folds them into its state."""
