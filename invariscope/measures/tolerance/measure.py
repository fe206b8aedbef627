"""Tolerance: whether an image still looks like itself to a layer, once it is shifted, turned or degraded.

Images are compared within small groups. A group's originals come first, and are kept while each view comes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from invariscope.config.transforms import View
from invariscope.engine import kernels
from invariscope.engine.accumulators import Accumulator, State
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.errors import notify, some
from invariscope.measures.base import FEATURE_COLUMNS, Design, Finished, Measure, TableColumns
from invariscope.measures.correlation.measure import no_correlation
from invariscope.measures.tolerance.per_image import PerImage
from invariscope.measures.tolerance.views import unchanged_views
from invariscope.models.descriptions import Layer
from invariscope.representations.measurements import SavedMeasurements
from invariscope.stats.arrays import Arrays, Floats
from invariscope.stimuli.batches import Batch, Part
from invariscope.store.merging import Merge
from invariscope.store.saved import SavedRun

_VALUES = ("same", "different", "tolerance", "ci_low", "ci_high", "identified", "geometry")
_TIE = 1e-12
"""Correlations that differ by less are equal."""


class Tolerance(Measure):
    """Compares each image with its views, and with the other images of its group."""

    tables: ClassVar[TableColumns] = {"tolerance": (*FEATURE_COLUMNS, "transform", "level", *_VALUES, "n_images")}
    sees_views = True

    def is_implied(self, design: Design) -> bool:
        """Say whether the run has views, for which tolerance is always measured."""
        return bool(design.views)

    def stimuli_error(self, design: Design, was_asked: bool) -> str:
        return f"Tolerance needs at least three images, not {len(design.ids)}." if len(design.ids) < 3 else ""

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for one group's features, as originals and under one view, and for all groups' products."""
        shape = _shape(design)
        size = 8 * int(np.prod(shape))
        rows = 2 * shape[-1]
        copy = 8 * rows * min(layer.widths[features], _depth(design.on_gpu))
        return Footprint(4 * rows, size + 8 * len(design.ids), 2 * copy, size, views=len(design.views))

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return _GroupProducts(len(design.ids), _shape(design), span)

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        accumulator.update(activation.features(features), batch.row, batch.part)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Turn the groups' inner products into a row for each view, and arrays of each image's own values."""
        products = states["products"]
        groups = design.groups
        order = np.argsort(groups, kind="stable")
        rows = np.full((len(products), products.shape[-1]), -1)
        rows[np.arange(products.shape[-1]) < np.bincount(groups)[:, None]] = order
        each = []
        table = []
        defined = np.full(len(groups), True)
        with np.errstate(invalid="ignore", divide="ignore"):
            lengths = np.sqrt(np.diagonal(products, axis1=2, axis2=3))
            originals = _correlation(products[:, 0], lengths[:, 0], lengths[:, 0])
            alike = not (1 - originals > _TIE).any() and np.isfinite(lengths[:, 0]).all()
            for position, view in enumerate(design.views):
                view_lengths = lengths[:, 2 * position + 2]
                valid = (lengths[:, 0] > 0) & (view_lengths > 0)
                defined[rows[(rows >= 0) & ~valid]] = False
                across = _correlation(products[:, 2 * position + 1], view_lengths, lengths[:, 0])
                views = _correlation(products[:, 2 * position + 2], view_lengths, view_lengths)
                valid = valid & (design.omit or (valid == (rows >= 0)).all()) & (not alike)
                values, geometry = _compare(originals, across, views, valid, rows)
                each.append(values)
                table.append(
                    {"transform": view.transform, "level": view.level} | _row(values, geometry, alike, design.omit)
                )
        notice = (
            "tolerance is empty, since every image has the same features." if alike else no_correlation(defined, design)
        )
        saved = PerImage(*np.stack(each, 1))
        pictured = [
            row
            for views in saved.by_transform([view.transform for view in design.views]).values()
            for row in np.concatenate(saved.extremes(views))
        ]
        columns = {name: [row[name] for row in table] for name in table[0]}
        return Finished({"tolerance": columns}, saved.arrays(), notice, pictured)

    def stimulus_columns(self, design: Design) -> dict[str, list[Any]]:
        """Add each image's comparison group to stimuli.csv."""
        return {"tolerance_group": design.groups.tolist()}

    def review(self, run: SavedRun) -> None:
        """Give a notice about the views that changed no image."""
        for model in run.models:
            if unchanged := unchanged_views(SavedMeasurements(run, model.label)):
                notify(f"These views change no image, and stay out of every summary: {some(unchanged, 60)}.")

    def logged(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Return the tolerance to each view, under the view's name, for the logs."""
        named = {str(View(row["transform"], row["level"])): row["tolerance"] for row in rows}
        return {view: value for view, value in named.items() if value is not None}


def _shape(design: Design) -> tuple[int, int, int, int]:
    """Give the shape of the products: (groups, 1 + 2 × views, size, size).

    Each group has a block for its originals with each other. Each view adds one with the originals and one with itself.
    """
    sizes = np.bincount(design.groups)
    return len(sizes), 1 + 2 * len(design.views), int(sizes.max()), int(sizes.max())


def _depth(on_gpu: bool) -> int:
    """Choose how many columns go into one float64 product."""
    return 2**17 if on_gpu else 2**12


def _correlation(products: Floats, down: Floats, across: Floats) -> Floats:
    """Turn (groups, size, size) inner products into correlations, given the lengths of the rows and of the columns."""
    return (products / down[:, :, None] / across[:, None]).clip(-1, 1)


def _compare(
    originals: Floats, across: Floats, views: Floats, valid: NDArray[np.bool], rows: NDArray[Any]
) -> tuple[PerImage, float]:
    """Compute each image's values for one view, and the view's geometry.

    Args:
        originals, across, views: (groups, size, size) correlations of the originals with each other, of the views with
            the originals, and of the views with each other.
        valid: (groups, size), whether each place holds an image that has a correlation.
        rows: (groups, size), the image's row in the run at each place, or −1.
    """
    pairs = valid[:, :, None] & valid[:, None] & ~np.eye(valid.shape[1], dtype=bool)
    others = pairs.sum(2)
    same = np.diagonal(across, axis1=1, axis2=2)
    lead = same[:, :, None] - across
    won = (lead > _TIE) + (abs(lead) <= _TIE) / 2
    means = [across.sum(2, where=pairs) / others, across.sum(1, where=pairs) / others, won.sum(2, where=pairs) / others]
    values = np.full((len(PerImage._fields), rows.max() + 1), np.nan)
    values[:, rows[others > 0]] = np.array([same, *means, others])[:, others > 0]
    before, after = originals[pairs], views[pairs]
    varies = len(before) > 2 and min(np.ptp(before), np.ptp(after)) > _TIE
    return PerImage(*values), float(np.corrcoef(before, after)[0, 1]) if varies else np.nan


def _row(values: PerImage, geometry: float, is_empty: bool, omit: bool) -> dict[str, Any]:
    """Summarise one view over the images. Its cells are empty if `is_empty`, and NaN for under three valid images."""
    n_valid = int(np.isfinite(values.same).sum())
    if is_empty:
        return dict.fromkeys(_VALUES) | {"n_images": len(values.same)}
    if n_valid < 3:
        return dict.fromkeys(_VALUES, np.nan) | {"n_images": n_valid if omit else len(values.same)}
    same, different, estimate = values.estimate()
    tolerance, low, high = estimate.with_interval(high=1)
    return {
        "same": same,
        "different": different,
        "tolerance": tolerance,
        "ci_low": low,
        "ci_high": high,
        "identified": float(np.nanmean(values.identified)),
        "geometry": geometry,
        "n_images": n_valid,
    }


class _GroupProducts(Accumulator):
    """The float64 products of unit rows, for a range of the features. Each rank has whole groups."""

    store: torch.Tensor
    products: torch.Tensor
    corrections: torch.Tensor

    def __init__(self, n_images: int, shape: tuple[int, ...], span: tuple[int, int]) -> None:
        super().__init__(n_images)
        self.products_shape = shape
        self.span = span
        for name in ("store", "products", "corrections"):
            self.add_state(name, torch.empty(0), dist_reduce_fx=None)

    @torch.no_grad()
    def update(self, features: torch.Tensor, index: torch.Tensor, part: Part | None) -> None:
        """Store a batch's features, and multiply them with those of their group that have already come."""
        features, rows = self._taken(features, index)
        (left, right) = self.span
        slots = 2 * self.products_shape[-1]
        device = features.device
        if not self.store.numel():
            self.store = self._zeros(slots * (right - left), torch.float32, device).view(slots, -1)
            self.products = kernels.zeros(self.products_shape, torch.float64, device)
            self.corrections = kernels.zeros((2, slots), torch.float64, device)
        if part is None or part.view is None:
            self._record(rows)
        if part:
            values, numbers = kernels.centred(features[: len(part.rows)])
            moments = kernels.moments(torch.cat(numbers, 1).double(), features.shape[1])
            start = part.start + (0 if part.view is None else part.size)
            self.store[start : start + len(values)] = values[:, left:right]
            self.corrections[:, start : start + len(values)] = torch.stack([moments.gain, moments.offset])
            if part.start + len(values) == part.size:
                self._multiply(part)

    def _multiply(self, part: Part) -> None:
        """Multiply the newest rows with the group's originals and with each other, and store the result."""
        size = part.size
        count = part.size * (1 if part.view is None else 2)
        total = self.products.new_zeros(size, count)
        for columns in self.store[:count].split(_depth(self.store.is_cuda), 1):
            exact = columns.double()
            total.addmm_(exact[-size:], exact.T)
        gain, offset = self.corrections[:, :count]
        total.mul_(gain).mul_(gain[-size:, None]).addr_(offset[-size:], offset, alpha=self.span[0] - self.span[1])
        first = 0 if part.view is None else 1 + 2 * part.view
        self.products[part.group, first : first + count // size, :size, :size] = torch.stack(total.split(size, 1))

    def compute(self) -> torch.Tensor:
        """Check that each image came once, and give the products of this rank's groups, with zeros for the others'."""
        self._numbers()
        return self.products

    def states(self) -> dict[str, State]:
        """Return the groups' inner products, which add up over ranks and over passes."""
        return {"products": State(self.compute(), over_ranks=Merge.SUM, over_passes=Merge.SUM)}
