"""Ranks: which launcher started them, how they join, and their collectives."""
