"""From a platform to the inbox: what is for the bot is stored, then acknowledged."""
