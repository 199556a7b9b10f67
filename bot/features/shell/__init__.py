"""An operator's own commands, run in a session's sandbox."""
