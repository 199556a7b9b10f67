"""Schedules: prompts that are sent at set times."""
