"""Pair invariance: how much more alike a layer finds images of one category than images of two."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from invariscope.engine.accumulators import Accumulator
from invariscope.engine.activation import Activation
from invariscope.engine.correlations import PairInvariance
from invariscope.engine.plan import Footprint
from invariscope.engine.sizes import product_bytes
from invariscope.errors import notify, some
from invariscope.measures.base import FEATURE_COLUMNS, Design, Finished, Measure, TableColumns, one_row
from invariscope.measures.correlation.measure import category_arrays, no_correlation
from invariscope.models.descriptions import Layer
from invariscope.stats import invariance
from invariscope.stats.arrays import Arrays
from invariscope.stats.geometry import NARROW
from invariscope.stimuli.batches import Batch
from invariscope.store.saved import SavedRun

MAX_PAIR_CATEGORIES = 200
_FLOAT32_SUM_IMAGES = 512


class Invariance(Measure):
    """Computes pair invariance from the N×N matrix if the run has one, and otherwise from sums by category."""

    tables: ClassVar[TableColumns] = {"invariance": (*FEATURE_COLUMNS, *invariance.INVARIANCE_COLUMNS)}
    derived_tables = ("pairs",)
    is_default = True

    def stimuli_error(self, design: Design, was_asked: bool) -> str:
        """Say why the stimuli have no invariance if they lack categories, or else return an empty text."""
        if (design.sizes > 1).sum() > 1:
            return ""
        return (
            "Invariance needs at least two categories of two images: category folders, a category column, "
            "or for an array --categories or --labels."
        )

    def derived_from(self, design: Design) -> str:
        """Name the correlation measure if the run has it, since invariance then needs no sums of its own."""
        return "correlation" if "correlation" in design.measures else ""

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for one sum of features for each category."""
        count = len(design.categories)
        images = len(design.ids)
        width = layer.widths[features]
        column = (count + 1) * _dtype(design, width).itemsize
        finishing = product_bytes(count, width, design.on_gpu)
        return Footprint(column, 8 * 6 * images, finishing, 8 * (count**2 + 3 * images), "optional")

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        """Make a PairInvariance for this range of features."""
        dtype = _dtype(design, width)
        return PairInvariance(len(design.ids), len(design.categories), span=span, sliced=sliced, dtype=dtype)

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        accumulator.update(activation.features(features), batch.category, batch.row)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Compute a layer's mean pair invariance and its interval, from the category sums or the correlations."""
        arrays = {}
        notice = ""
        codes = states.get("category", design.codes)
        if not self.derived_from(design):
            valid = np.isfinite(states["norm"])
            states = arrays = category_arrays(states["products"], codes, valid, design)
            notice = no_correlation(valid, design)
        if single := [design.categories[k] for k in np.flatnonzero(np.bincount(codes) == 1).tolist()]:
            notify(f"These categories have one image, and are left out of invariance: {some(single)}.")
        auc = invariance.auc(states["correlation"], codes, design.omit) if "correlation" in states else None
        row = invariance.invariance_row(states["category_correlation"], states["category_size"], auc)
        return Finished({"invariance": one_row(row)}, arrays, notice)

    def derive_table(self, name: str, run: SavedRun) -> Iterator[pd.DataFrame] | None:
        """Yield the rows of pairs.csv, layer by layer. Return None if there are too many categories for that file."""
        if len(run.categories) > MAX_PAIR_CATEGORIES:
            notify(f"pairs.csv is left out past {MAX_PAIR_CATEGORIES} categories. results.h5 has their matrices.")
            return None
        return (run.pairs(*key) for key in run.keys())  # noqa: SIM118


def _dtype(design: Design, width: int) -> torch.dtype:
    """Choose the dtype of the sums by category: float64 where few features or many images would let rounding show."""
    return torch.float32 if width > NARROW and design.sizes.max() <= _FLOAT32_SUM_IMAGES else torch.float64
