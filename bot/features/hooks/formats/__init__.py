"""What each kind of sender posts, read into one shape. Pure."""
