"""A stand-in for Slack: its Web API, Socket Mode and signed HTTP events."""
