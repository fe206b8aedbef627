"""What a saved run holds. docs/outputs.md describes the files."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.config.sources import KINDS

FORMAT_VERSION = 4
WHOLE = "all"
"""The name of the one group, where data have no groups such as brain areas."""
BRAIN = "brain"
"""What the column `model` calls a recording. Its `layer` is then a brain area."""

Gallery = dict[int, NDArray[np.uint8]]
"""Thumbnails, by the image's row."""


@dataclass(frozen=True)
class LayerInfo:
    """What a saved run says of one layer."""

    name: str
    depth: float
    step: str
    """What the network does on the way into this layer: `attends`, `subsamples`, or "" for neither."""
    step_from: float
    """The depth at which that step starts."""
    widths: dict[str, int]
    """The number of features of each kind that was measured."""
    tokens: bool


@dataclass(frozen=True)
class ModelInfo:
    """What a saved run says of one model."""

    label: str
    network: str
    untrained: bool
    control_for: tuple[str, ...]
    """The labels of the models that this one is a control for."""
    layers: tuple[LayerInfo, ...]
    is_pixel_baseline: bool = False
    """Whether the model is the image itself. Its raw features then stand for every kind."""
    extra_layers: tuple[LayerInfo, ...] = ()
    """The layers that only one measure asked for, such as `logits`. Curves over depth leave them out."""

    @property
    def all_layers(self) -> tuple[LayerInfo, ...]:
        """The chosen layers, and then the extra ones."""
        return (*self.layers, *self.extra_layers)

    @property
    def kinds(self) -> list[str]:
        """The kinds of features that were measured in any of its layers."""
        return [kind for kind in KINDS if any(kind in layer.widths for layer in self.layers)]

    def layers_with(self, kind: str) -> list[LayerInfo]:
        return [layer for layer in self.layers if kind in layer.widths]


class Key(NamedTuple):
    """Names one matrix, and one row of most tables."""

    model: str
    features: str
    layer: str

    def __str__(self) -> str:
        """Name the layer as notices do, such as `vit B3 (raw)`. A simple model is its own layer: `pixels (raw)`."""
        name = self.model if self.layer == self.model else f"{self.model} {self.layer}"
        return f"{name} ({self.features})"
