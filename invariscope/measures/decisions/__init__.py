"""A network's own decisions, and their accuracy."""
