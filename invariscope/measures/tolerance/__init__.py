"""Tolerance: whether an image still looks like itself to a layer once it is shifted, turned or degraded."""
