"""Does what an operator asks, for any front end: reads, changes and writes to sessions."""
