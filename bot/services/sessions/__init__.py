"""Sessions in the store, and what is done to them outside a turn."""
