"""The block sizes that the kernels use and the plan counts."""

CHUNK = 2**18
"""Columns of a row that are centred, exchanged and stored together."""
DEPTH = 2**12
"""Columns in one float32 product."""
STRIP = 512
"""Rows of a matrix that are multiplied at once."""
NARROW = 2**13
"""Up to this many features, products are float64: pooled layers correlate at 0.999 and differ beyond."""
