"""What people add to a bot: plugins, commands and guards, and agent and skill files."""
