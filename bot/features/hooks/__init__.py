"""Webhooks: a notification opens a thread, and an agent answers in it."""
