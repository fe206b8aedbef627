"""`--save-features`: every image's pooled features or class token, for other tools."""

from collections.abc import Collection
from typing import Any

import torch

from invariscope.config.measures import FeaturesOptions
from invariscope.engine.accumulators import Accumulator, State
from invariscope.engine.plan import Footprint
from invariscope.errors import InputError
from invariscope.measures.base import Design, Finished, Measure
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.store.merging import Merge


class Features(Measure):
    """Keeps an N × C array for each layer and each kind of features that `--save-features` names."""

    options: FeaturesOptions

    def is_implied(self, design: Design) -> bool:
        return bool(self.options.save_features)

    def settings(self) -> dict[str, Any]:
        """Return no settings, since no option changes the values of the features that are kept."""
        return {}  # the option says which features are kept, and changes none of them

    def required_features(self) -> Collection[str]:
        """List the kinds of features that `--save-features` names."""
        return self.options.save_features or ()

    def check_features(self, available: Collection[str]) -> None:
        """Refuse a kind of features to save that none of the models has."""
        for kind in self.required_features():
            if kind not in available:
                raise InputError(f"--save-features: these models have no {kind} features. Leave {kind} out.")

    def width(self, layer: Layer, features: str) -> int:
        """Return 1, since these narrow features are kept whole, and never split between passes."""
        return 1

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for every image's features in float32."""
        size = 4 * (len(design.ids) + 1) * layer.widths[features]
        return Footprint(column=size, table=8 * len(design.ids), sums=size)

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return _Kept(len(design.ids))

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        return Finished(arrays={"features": states["features"]})


class _Kept(Accumulator):
    """Keeps every image's features in a row of its own."""

    store: torch.Tensor

    def __init__(self, n_images: int) -> None:
        super().__init__(n_images)
        self.add_state("store", torch.empty(0), dist_reduce_fx=None)

    @torch.no_grad()
    def update(self, features: torch.Tensor, index: torch.Tensor | None = None) -> None:
        """Store a batch's (B, C) features in the rows that `index` gives."""
        features, rows = self._taken(features, index)
        if not self.store.numel():
            self.store = self._zeros((self.n_images + 1) * features.shape[1], torch.float32, features.device)
        self.store.view(self.n_images + 1, -1).index_add_(0, rows, features)
        self._record(rows)

    def compute(self) -> torch.Tensor:
        """Check that each image came once, and give this rank's (N, C) rows, with zeros for the other ranks' images."""
        self._numbers()
        return self.store.view(self.n_images + 1, -1)[:-1]

    def states(self) -> dict[str, State]:
        """Give the features as one state. Each rank has zeros for the others' images, so their sum has every row."""
        return {"features": State(self.compute(), over_ranks=Merge.SUM, over_passes=Merge.ALIKE)}
