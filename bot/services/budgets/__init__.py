"""Keeps spending within hard limits: every model call is reserved, made, and then settled."""
