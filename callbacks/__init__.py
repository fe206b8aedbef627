"""Activations to accumulators, results to files, figures to loggers."""

from invariscope.callbacks.figures import FigureCallback, FigureLogger
from invariscope.callbacks.measures import CorrelationCallback, InvarianceCallback, VarianceCallback
from invariscope.callbacks.tolerance import ToleranceCallback

__all__ = [
    "CorrelationCallback",
    "FigureCallback",
    "FigureLogger",
    "InvarianceCallback",
    "ToleranceCallback",
    "VarianceCallback",
]
