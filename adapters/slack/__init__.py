"""Connects to Slack through async slack-bolt, by Socket Mode or signed HTTP events."""
