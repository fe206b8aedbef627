"""Each image's pooled features, kept for other tools."""
