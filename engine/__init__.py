"""The LightningModule around a frozen backbone, the accumulators and the memory plan."""

from invariscope.engine.accumulators import FeatureMapVariance
from invariscope.engine.correlations import PairInvariance, PearsonMatrix
from invariscope.engine.module import FrozenBackbone

__all__ = ["FeatureMapVariance", "FrozenBackbone", "PairInvariance", "PearsonMatrix"]
