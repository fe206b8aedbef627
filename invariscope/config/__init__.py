"""Options, declared once for flags, YAML and Python. Quick to import."""
