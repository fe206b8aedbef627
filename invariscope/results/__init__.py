"""A run's records and files, statistics, figures and report. Nothing here needs PyTorch."""

from invariscope.results.reader import Results

__all__ = ["Results"]
