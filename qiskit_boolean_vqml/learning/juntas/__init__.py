"""Finding the few bits on which a function depends."""
