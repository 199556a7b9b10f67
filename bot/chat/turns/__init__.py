"""Running an agent for an inbox item, and showing its answer as it grows."""
