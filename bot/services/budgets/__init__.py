"""Hard limits on spending: every model call is reserved, made, and then settled."""
