"""Pair invariance: whether images of one category look more alike to a layer than images of two."""
