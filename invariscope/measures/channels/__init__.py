"""The selectivity and the tolerance of single channels."""
