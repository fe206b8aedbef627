"""Feature-map variance: how much a channel varies over positions."""

from typing import ClassVar

import numpy as np

from invariscope.engine.accumulators import Accumulator, FeatureMapVariance
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.measures.base import MAP_COLUMNS, Design, Finished, Measure, TableColumns
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.batches import Batch


class Variance(Measure):
    """Computes each layer's variance over positions, averaged over its channels and over the images."""

    tables: ClassVar[TableColumns] = {"variance": (*MAP_COLUMNS, "variance")}
    is_default = True
    uses_features = False

    def layer_skip_reason(self, layer: Layer) -> str:
        """Say why a layer with one position has no variance, or else return an empty text."""
        return "a layer with one position has no variance" if layer.positions == 1 else ""

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for one number for each image."""
        return Footprint(column=8, table=8 * 2 * len(design.ids))

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return FeatureMapVariance(len(design.ids))

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        """Hand a batch's values, as (B, positions, channels), to the accumulator."""
        accumulator.update(activation.patches(), batch.row)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Make the layer's row, with a notice if its variance is undefined."""
        notice = "" if np.isfinite(states["mean"]) else "the variance is undefined, since activations are not finite."
        return Finished({"variance": {"variance": [float(states["mean"])]}}, notice=notice)
