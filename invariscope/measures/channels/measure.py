"""Single channels: each one's mean, spread, category selectivity, sparseness and tolerance.

All of them follow from a few sums over the images, so the memory does not grow with their number. The sums are float64,
and are of each response's distance from the channel's first one. A large mean then costs no digits.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from invariscope.distributed import collectives
from invariscope.engine.accumulators import Accumulator, State, to_device
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.errors import InputError, notify, some
from invariscope.io.frames import Row
from invariscope.measures.base import MAP_COLUMNS, Design, Finished, Measure, TableColumns
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays, Floats
from invariscope.stimuli.batches import Batch, Part
from invariscope.store.merging import Merge
from invariscope.store.saved import SavedRun

_NAMING = (*MAP_COLUMNS, "response", "channel")
_N_STRONGEST = 8
"""How many of the images that drive a channel most are remembered."""
_MOST_PICTURED = 1000
_ROUNDING = 1e-7
"""A channel whose spread is below this share of its mean differs only by float32's rounding, and counts as constant."""


class Channels(Measure):
    """Describes each channel of a layer by its responses: the mean over positions, and the value at the centre."""

    tables: ClassVar[TableColumns] = {
        "channels": (*_NAMING, "mean", "sd", "selectivity", "kurtosis", "fit_score"),
        "channel_tolerance": (*_NAMING, "transform", "level", "r", "gain"),
    }
    uses_features = False
    sees_views = True
    pictures_every_layer = True

    def stimuli_error(self, design: Design, was_asked: bool) -> str:
        return f"Describing channels needs at least three images, not {len(design.ids)}." if len(design.ids) < 3 else ""

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for the sums of each channel, and for its responses to one group of images."""
        one_row = 8 * len(_responses_of(layer)) * layer.widths["pooled"]
        sums = one_row * (5 + len(design.categories) + 4 * len(design.views) + 2 * _N_STRONGEST)
        kept = sums + one_row * _group_size(design) + 16 * (len(design.ids) + 1)
        return Footprint(column=8, table=kept, finishing=2 * sums, sums=sums, views=len(design.views))

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return _ChannelSums(len(design.ids), len(design.categories), len(design.views), _group_size(design))

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        """Hand a batch's (B, responses, channels) values to the accumulator."""
        responses = [activation.features("pooled")]
        if _has_centre(activation.layout.grid):
            responses.append(activation.centre())
        accumulator.update(torch.stack(responses, 1), batch.row, batch.category, batch.part)

    @np.errstate(invalid="ignore", divide="ignore")
    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Turn the sums into a row for each response and channel, and a further one for each view."""
        n_images = len(design.ids)
        n_channels = layer.widths["pooled"]
        responses = _responses_of(layer)
        mean = states["mean"].ravel()
        (squares, fourths) = states["powers"].reshape(2, -1)
        sd = np.sqrt(squares.clip(0) / (n_images - 1))
        squares = _if_varying(squares, mean, n_images)
        channels = np.array(layer.channels.names, object) if layer.channels else np.arange(n_channels)
        naming = {"response": np.repeat(responses, n_channels), "channel": np.tile(channels, len(responses))}
        empty = np.full(len(mean), None)
        selectivity = _selectivity(squares, states["category_sums"].reshape(-1, len(mean)), states["category_sizes"])
        described = {
            "mean": mean,
            "sd": np.where(np.isnan(squares) & np.isfinite(sd), 0, sd),
            "selectivity": empty if selectivity is None else selectivity,
            "kurtosis": n_images * fourths / squares**2 - 3,
            "fit_score": np.tile(layer.channels.scores, len(responses)) if layer.channels else empty,
        }
        tables = {"channels": naming | described}
        if design.views:
            view_squares = _if_varying(states["view_squares"], states["view_means"], n_images)
            r = states["view_products"] / np.sqrt(view_squares * squares.reshape(states["mean"].shape))
            gain = np.sqrt(states["view_squares"].clip(0) / squares.reshape(states["mean"].shape))
            transforms, levels = (np.array(cells, object) for cells in list(zip(*design.views, strict=True))[:2])
            tables["channel_tolerance"] = {name: np.tile(cells, len(r)) for name, cells in naming.items()} | {
                "transform": transforms.repeat(len(mean)),
                "level": levels.repeat(len(mean)),
                "r": r.clip(-1, 1).ravel(),
                "gain": gain.ravel(),
            }
        strongest = _strongest(states, np.where(np.isnan(squares), np.inf, mean).reshape(states["mean"].shape))
        rows, counts = np.unique(strongest["strongest_images"], return_counts=True)
        pictured = [row for row in rows[np.argsort(-counts, kind="stable")].tolist() if row >= 0]
        return Finished(tables, strongest, pictured=pictured[:_MOST_PICTURED])

    def after_earlier_views(self, earlier: Finished, later: Finished) -> Finished:
        """Put the rows of the earlier views before the new ones. All else was measured again, and is the same."""
        of_views = Finished({"channel_tolerance": later.tables["channel_tolerance"]})
        return replace(later, tables={**later.tables, **super().after_earlier_views(earlier, of_views).tables})

    def review(self, run: SavedRun) -> None:
        """Give a notice for each model that has channels which are constant or not finite."""
        for label, rows in run.table("channels").groupby("model", sort=False):
            notify_of_undefined(rows, f"{label}: ")

    def logged(self, rows: Sequence[Row]) -> dict[str, float]:
        """Give the medians of selectivity and kurtosis over a layer's channels, for the logs."""
        medians = {}
        for response, of_response in pd.DataFrame(rows).groupby("response", sort=False):
            for column in ("selectivity", "kurtosis"):
                if len(defined := of_response[column].dropna()):
                    medians[f"{response}/{column}"] = float(defined.median())
        return medians


def notify_of_undefined(table: pd.DataFrame, whose: str = "") -> None:
    """Count each layer's constant channels in one notice, and those that are not finite in another."""
    for what, rows in (("constant", table[table["sd"] == 0]), ("not finite", table[table["sd"].isna()])):
        counts = []
        for layer, of_layer in rows.groupby("layer", sort=False):
            by_response = of_layer["response"].value_counts(sort=False).items()
            counts.append(f"{layer} ({', '.join(f'{count} {response}' for response, count in by_response)})")
        if counts:
            notify(
                f"{whose}some channels are {what}, so their selectivity, kurtosis, r and gain are NaN: "
                f"{some(counts, 60)}."
            )


def _has_centre(grid: tuple[int, int] | None) -> bool:
    """Say whether a layer with this grid of positions has a centre that differs from its mean."""
    return grid is not None and math.prod(grid) > 1


def _responses_of(layer: Layer) -> list[str]:
    """Name the responses that a layer's channels have."""
    return ["pooled", "centre"] if _has_centre(layer.layout.grid) else ["pooled"]


def _group_size(design: Design) -> int:
    """Count the images whose responses must be kept until their views have come."""
    return int(np.bincount(design.groups).max()) if design.views else 0


def _if_varying(squares: Floats, mean: Floats, n_images: int) -> Floats:
    """Keep each channel's sum of squared deviations if the channel varies, and otherwise make it NaN."""
    return np.where(squares > n_images * (_ROUNDING * mean) ** 2, squares, np.nan)


def _selectivity(squares: Floats, category_sums: Floats, sizes: Floats) -> Floats | None:
    """Compute the share of each channel's variance that the categories explain, corrected for chance.

    It is None unless there are two categories, and some category has two images.
    """
    present = sizes > 0
    n_images = sizes.sum()
    if not 1 < present.sum() < n_images:
        return None
    within = squares - (category_sums[present] ** 2 / sizes[present, None]).sum(0)
    return np.asarray(1 - (within.clip(0) / (n_images - present.sum())) / (squares / (n_images - 1)))


def _strongest(states: Arrays, mean: Floats) -> Arrays:
    """Pick, from all ranks' candidates, the images that drive each channel most, as (responses, channels, 8).

    An image that is not above the channel's mean does not drive it, and gets the row −1.
    """
    order = np.lexsort((states["strongest_rows"], -states["strongest_values"]), axis=0)[:_N_STRONGEST]
    values, rows = (np.take_along_axis(states[f"strongest_{name}"], order, 0) for name in ("values", "rows"))
    return {
        "strongest_images": np.moveaxis(np.where(values > mean, rows, -1), 0, -1),
        "strongest_responses": np.moveaxis(np.where(values > mean, values, np.nan), 0, -1),
    }


class _ChannelSums(Accumulator):
    """Sums powers of each channel's responses, and their products with the responses to each view.

    The shapes below end in (responses, channels). `origins` has the value that each sum's distances are taken from,
    first for the original images and then for each view.
    """

    origins: torch.Tensor
    powers: torch.Tensor
    """The sums of the first four powers."""
    by_category: torch.Tensor
    by_view: torch.Tensor
    """For each view, the sums of its distances, of their squares, and of their products with the originals'."""
    group: torch.Tensor
    """The distances of the group of images whose views are coming."""
    strongest_values: torch.Tensor
    strongest_rows: torch.Tensor

    def __init__(self, n_images: int, n_categories: int, n_views: int, group_size: int) -> None:
        super().__init__(n_images)
        self.n_categories = n_categories
        self.n_views = n_views
        self.group_size = group_size
        self._begun_views: set[int] = set()
        for name in ("origins", "powers", "by_category", "by_view", "group", "strongest_values", "strongest_rows"):
            self.add_state(name, torch.empty(0), dist_reduce_fx=None)

    @torch.no_grad()
    def update(
        self, responses: torch.Tensor, index: torch.Tensor | None, category: torch.Tensor | None, part: Part | None
    ) -> None:
        """Add a batch's (B, responses, channels) values, which are of original images unless `part` names a view."""
        if part and part.view is not None:
            self._add_view(responses.double(), part.view, part.start)
            return
        responses, rows = self._taken(responses, index)
        if not self.origins.numel():
            self._begin(responses[0])
        is_image = (rows < self.n_images)[:, None, None]
        distances = torch.where(is_image, responses.double() - self.origins[0], 0)
        squares = distances.square()
        self.powers += torch.stack([distances, squares, squares * distances, squares.square()]).sum(1)
        codes = torch.zeros_like(rows)
        if self.n_categories and category is not None:
            codes = to_device(rows.device, category, torch.int32)
            self.by_category.index_add_(0, codes.clamp(0, self.n_categories - 1), distances)
        self._record(rows, codes[:, None].double())
        if part and self.n_views:
            self.group[part.start : part.start + len(part.rows)] = distances[: len(part.rows)]
        self._keep_strongest(torch.where(is_image, responses.nan_to_num(-math.inf), -math.inf), rows)

    def _begin(self, first: torch.Tensor) -> None:
        """Make the sums, given the first image's (responses, channels) values."""

        def zeros(*leading: int) -> torch.Tensor:
            """Make float64 zeros with these axes before the responses and channels."""
            return first.new_zeros(*leading, *first.shape, dtype=torch.float64)

        self.origins = zeros(1 + self.n_views)
        self.powers = zeros(4)
        self.by_category = zeros(self.n_categories)
        self.by_view = zeros(self.n_views, 3)
        self.group = zeros(self.group_size)
        self.origins[0] = first.nan_to_num(0, 0, 0)
        self.strongest_values = first.new_full((_N_STRONGEST, *first.shape), -math.inf)
        self.strongest_rows = torch.zeros_like(self.strongest_values, dtype=torch.int32)
        self._begun_views = set()

    def _add_view(self, responses: torch.Tensor, view: int, start: int) -> None:
        """Add the responses to one view of the images that lie in the group from `start` on."""
        if view not in self._begun_views:
            self._begun_views.add(view)
            self.origins[1 + view] = responses[0].nan_to_num(0, 0, 0)
        distances = responses - self.origins[1 + view]
        originals = self.group[start : start + len(responses)]
        self.by_view[view] += torch.stack([distances, distances.square(), distances * originals]).sum(1)

    def _keep_strongest(self, responses: torch.Tensor, rows: torch.Tensor) -> None:
        """Keep, of the images so far and of this batch, those to which each channel responds most."""
        self.strongest_values, places = torch.cat([self.strongest_values, responses]).topk(_N_STRONGEST, 0)
        self.strongest_rows = torch.cat([self.strongest_rows, rows[:, None, None].expand_as(responses)]).gather(
            0, places
        )

    def compute(self) -> torch.Tensor:
        """Check that each image came once with a known category, and count the images of each category."""
        codes = self._numbers()[:, 0].long()
        if self.n_categories and not 0 <= int(codes.min()) <= int(codes.max()) < self.n_categories:
            raise InputError(f"The categories must be whole numbers from 0 to {self.n_categories - 1}.")
        return torch.bincount(codes, minlength=self.n_categories)[: self.n_categories].double()

    def states(self) -> dict[str, State]:
        """Give this rank's sums, moved from its own origins to the means over all ranks, so that they add up."""
        sizes = self.compute()
        (counts, codes) = self.table[:-1].unbind(1)
        count = counts.sum()
        firsts = torch.cat([self.powers[:1], self.by_view[:, 0]])
        means = collectives.all_reduce(count * self.origins + firsts) / self.n_images
        shift = (self.origins - means)[0]
        view_shifts = (self.origins - means)[1:]
        sums = [count, *self.powers]
        powers = [sum((math.comb(p, k) * sums[k] * shift ** (p - k) for k in range(p)), sums[p]) for p in (2, 4)]
        own_sizes = counts.new_zeros(max(1, self.n_categories)).index_add_(0, codes.long(), counts)[: self.n_categories]
        distances, squares, products = self.by_view.unbind(1)
        added: dict[str, Any] = {
            "powers": torch.stack(powers),
            "category_sums": self.by_category + own_sizes[:, None, None] * shift,
            "view_squares": squares + (2 * distances + count * view_shifts) * view_shifts,
            "view_products": products + distances * shift + (sums[1] + count * shift) * view_shifts,
        }
        return {
            "mean": State.whole(means[0]),
            "view_means": State.whole(means[1:]),
            "category_sizes": State.whole(sizes),
            "strongest_values": State(self.strongest_values, Merge.CONCATENATE, Merge.ALIKE),
            "strongest_rows": State(self.strongest_rows, Merge.CONCATENATE, Merge.ALIKE),
        } | {name: State(values.contiguous(), Merge.SUM, Merge.ALIKE) for name, values in added.items()}
