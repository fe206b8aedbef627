"""The spectrum: the log amplitude of a layer's feature maps over spatial frequency, along the diagonal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from invariscope.engine.accumulators import Accumulator, State
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.engine.sizes import CHUNK
from invariscope.measures.base import MAP_COLUMNS, Design, Finished, Measure, TableColumns
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.batches import Batch


class Spectrum(Measure):
    """Computes each layer's log amplitude at each frequency, relative to that at frequency 0."""

    tables: ClassVar[TableColumns] = {"spectrum": (*MAP_COLUMNS, "frequency", "log_amplitude")}
    uses_features = False

    def layer_skip_reason(self, layer: Layer) -> str:
        """Say why a layer with too small a grid has no spectrum, or else return an empty text."""
        return "" if min(layer.layout.grid or (0,)) >= 3 else "a layer with no grid of 3 × 3 or more has no spectrum"

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for each image's log amplitudes."""
        return Footprint(column=8, table=8 * (1 + max(layer.layout.grid or ())) * (len(design.ids) + 1))

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return _LogAmplitude(len(design.ids))

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        accumulator.update(activation.maps(), batch.row)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Make a row for each frequency, with its mean log amplitude relative to that at frequency 0."""
        values = states["mean"] - states["mean"][0]
        notice = "" if np.isfinite(values).all() else "the spectrum is undefined, since activations are not finite."
        frequencies = 2 * np.arange(len(values)) / int(states["side"])
        return Finished({"spectrum": {"frequency": frequencies, "log_amplitude": values}}, notice=notice)

    def logged(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Return the log amplitude at the highest frequency, for the logs."""
        return {"": rows[-1]["log_amplitude"]}


class _LogAmplitude(Accumulator):
    """Accumulates log(|F| + 1e-6) at each frequency of the diagonal, averaged over the channels."""

    @torch.no_grad()
    def update(self, maps: torch.Tensor, index: torch.Tensor | None = None) -> None:
        """Record each image's log amplitudes along the Fourier diagonal, for maps of shape (B, H, W, C)."""
        maps, rows = self._taken(maps, index)
        _, height, width, channels = maps.shape
        parts = maps.split(max(1, CHUNK // (2 * height * width)), 3)
        total = torch.stack([_diagonal(part.double()).abs().add_(1e-6).log_().sum(2) for part in parts]).sum(0)
        self._record(rows, total / channels)

    def compute(self) -> torch.Tensor:
        """Give the log amplitude at each frequency, averaged over the images."""
        return self._numbers().mean(0)

    def states(self) -> dict[str, State]:
        """Return the mean log amplitudes, and the length of the maps' shorter side."""
        return {"mean": State.whole(self.compute()), "side": State.whole(torch.tensor(min(self.shape[:2])))}


def _diagonal(maps: torch.Tensor) -> torch.Tensor:
    """Compute the diagonal of the 2-D Fourier transform of (B, H, W, C) maps, as (B, frequencies, C).

    It takes float64: in float32, the rounding noise of a flat map would drown the 1e-6 under the logarithm.
    """
    batch, height, width, channels = maps.shape
    side = min(height, width)
    k, y, x = (torch.arange(count, device=maps.device) for count in (math.ceil(side / 2), height, width))
    if height == width:  # the 1-D transform of the sums along the wrapped anti-diagonals
        sums = maps.new_zeros(batch, side, channels)
        sums.index_add_(1, ((y[:, None] + x) % side).flatten(), maps.flatten(1, 2))
        return torch.as_tensor(torch.fft.rfft(sums, dim=1)[:, : len(k)])
    rows, columns = ((2 * k * length + side) // (2 * side) for length in (height, width))
    waves = torch.exp(-2j * math.pi / height * (y[:, None] * rows).double())
    return torch.as_tensor(torch.fft.rfft(maps, dim=2)[:, :, columns] * waves[:, :, None]).sum(1)
