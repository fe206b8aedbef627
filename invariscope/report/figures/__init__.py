"""Figures, as matplotlib objects."""
