"""YAML presets, which `--config NAME` finds by their stem."""
