"""Chat commands: one registry, and a file for each family."""
