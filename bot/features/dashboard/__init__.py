"""The pages on which owners see what the bot does."""
