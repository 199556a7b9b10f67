"""A stand-in for Discord's REST API and gateway."""
