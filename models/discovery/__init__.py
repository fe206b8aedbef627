"""Finds the layers, their axes and their tokens in an unknown network."""
