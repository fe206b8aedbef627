"""One statistic for each layer, over any further axes. Analyses and measures both hand their results over in this form.

From `Scores` alone follow the intervals, a table, paired differences, p-values, a ranking, charts and sentences.
"""

import graphlib
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from invariscope.io.frames import Row
from invariscope.scores.descriptions import Caption, ScoreAxis, ScoreTable, Statistic
from invariscope.stats.arrays import Floats
from invariscope.stats.estimates import Estimate
from invariscope.store.records import WHOLE, Key

Item = TypeVar("Item", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Scores:
    """One statistic's estimates. `of` makes those at one place on the axes, and `stack` joins such slices.

    `data` has these variables, each also over the further `axes`. The dimension `entry` has the coordinates model,
    features and layer, since models have different layers.

    | variable | over | holds |
    | --- | --- | --- |
    | `estimate` | entry | an `Estimate` with its resamples, or None where a layer has no score |
    | `cells` | entry | the further cells of the layer's row of the table, by column |
    | `cross_check` | entry | the value of the statistic's cross-check, or NaN |
    | `shuffles` | entry, shuffle | the observed value, and then that under each shuffle of the stimuli |
    | `held_out` | ranked_model | each model's `Estimate` when its layer is chosen on other data |
    | `caption` | | a `Caption` |
    """

    table: ScoreTable
    statistic: Statistic
    data: xr.Dataset
    axes: tuple[ScoreAxis, ...] = ()

    @classmethod
    def of(
        cls,
        table: ScoreTable,
        statistic: Statistic,
        estimates: Mapping[Key, Estimate],
        caption: Caption,
        *,
        at: Mapping[ScoreAxis, str | float] | None = None,
        shared_cells: Row | None = None,
        cells: Mapping[Key, Row] | None = None,
        held_out: Mapping[str, Estimate | None] | None = None,
        shuffles: Floats | None = None,
        cross_check: Mapping[Key, float] | None = None,
    ) -> Self:
        """Make one slice of scores.

        Args:
            table: the table that they fill.
            statistic: what they are.
            estimates: each layer's score, with what its interval is made from.
            caption: what a reader must know of them.
            at: their label on each further axis, such as the name of a brain area.
            shared_cells: further cells that all these layers' rows have, by column.
            cells: further cells of each layer's own row.
            held_out: each model's score when its layer is chosen on other data, or None if the data are too few for
                that. With this, the models are ranked.
            shuffles: the (layers, 1 + shuffles) values, as observed and under shuffles. With this, they are tested.
            cross_check: each layer's value of the statistic's cross-check.
        """
        keys = list(estimates)
        held_out = held_out or {}
        variables: dict[str, Any] = {
            "estimate": ("entry", _objects(estimates.values())),
            "cells": ("entry", _objects({**(shared_cells or {}), **(cells or {}).get(key, {})} for key in keys)),
            "cross_check": ("entry", np.array([(cross_check or {}).get(key, np.nan) for key in keys], float)),
            "held_out": ("ranked_model", _objects(each or Estimate(np.nan, None) for each in held_out.values())),
            "caption": ((), _objects([caption]).reshape(())),
        }
        if shuffles is not None:
            variables["shuffles"] = ("entry", "shuffle"), shuffles
        labels = {axis.name: label for axis, label in (at or {}).items()}
        coordinates = _entry_coordinates(keys) | {"ranked_model": _objects(held_out)} | labels
        return cls(table, statistic, xr.Dataset(variables, coordinates), tuple(at or ()))

    @classmethod
    def stack(cls, slices: Sequence[Self]) -> Self:
        """Join slices of one statistic along their axes. A layer or a model may be absent from some of them."""
        first = slices[0]
        indexes: dict[Hashable, list[Any]] = {
            "entry": _in_common_order(each.keys for each in slices),
            "ranked_model": _in_common_order(list(each.held_out) for each in slices),
        }
        indexes |= {axis.name: list(dict.fromkeys(each.labels[axis] for each in slices)) for axis in first.axes}
        positions = {name: {label: n for n, label in enumerate(labels)} for name, labels in indexes.items()}
        axis_names = [axis.name for axis in first.axes]
        variables = {}
        for name, variable in first.data.data_vars.items():
            dimensions = [*axis_names, *variable.dims]
            shape = [len(indexes[each]) if each in indexes else variable.sizes[each] for each in dimensions]
            values = np.full(shape, None if variable.dtype == object else np.nan)
            for each in slices:
                place: list[Any] = [positions[axis.name][label] for axis, label in each.labels.items()]
                for dimension in variable.dims[:1]:
                    own_labels = each.keys if dimension == "entry" else each.held_out
                    place.append([positions[dimension][label] for label in own_labels])
                values[tuple(place)] = each.data[name].to_numpy()[()]
            variables[name] = dimensions, values
        coordinates = _entry_coordinates(indexes.pop("entry"))
        coordinates |= {str(name): _objects(labels) for name, labels in indexes.items()}
        return replace(first, data=xr.Dataset(variables, coordinates))

    @classmethod
    def of_all_models(cls, parts: Sequence[Self]) -> Self:
        """Join the slices that several models have at one place on the axes into one slice."""
        first = parts[0]
        return cls.of(
            first.table,
            first.statistic,
            {key: estimate for part in parts for key, estimate in part.estimates.items()},
            first.caption,
            at=first.labels,
            cells={key: row for part in parts for key, row in part.cells.items()},
            held_out={model: estimate for part in parts for model, estimate in part.held_out.items()},
            cross_check={key: value for part in parts for key, value in part.cross_check.items()},
        )

    def slices(self) -> list[Self]:
        """List the scores at each place on the further axes. Each has only the layers and models that it scores."""
        names = [axis.name for axis in self.axes if axis.name in self.data.dims]
        found = []
        for place in np.ndindex(*(self.data.sizes[name] for name in names)):
            data = self.data.isel(dict(zip(names, place, strict=True)))
            if data["caption"].item() is not None:
                data = data.isel(entry=_present(data["estimate"]), ranked_model=_present(data["held_out"]))
                found.append(replace(self, data=data))
        return found

    @cached_property
    def keys(self) -> list[Key]:
        """The model, the kind of features and the layer of each entry."""
        return list(map(Key, *(self.data[name].to_numpy().tolist() for name in Key._fields)))

    # All that follows is for one slice.

    @cached_property
    def labels(self) -> dict[ScoreAxis, Any]:
        """The slice's label on each further axis."""
        return {axis: self.data[axis.name].item() for axis in self.axes}

    @property
    def group(self) -> str:
        """The labels as one text, for the column `group` and for sentences. A number follows its axis's name."""
        words = [label if isinstance(label, str) else f"{axis.name} {label:g}" for axis, label in self.labels.items()]
        return ", ".join(words) or WHOLE

    @cached_property
    def caption(self) -> Caption:
        """What a reader must know of this slice."""
        caption: Caption = self.data["caption"].item()
        return caption

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        return self._by_key("estimate")

    @cached_property
    def cells(self) -> dict[Key, Row]:
        return self._by_key("cells")

    @cached_property
    def cross_check(self) -> dict[Key, float]:
        return self._by_key("cross_check")

    @cached_property
    def held_out(self) -> dict[str, Estimate | None]:
        """Each ranked model's score when its layer is chosen on other data. It is None if the data are too few."""
        pairs = zip(self.data["ranked_model"].to_numpy().tolist(), self.data["held_out"].to_numpy(), strict=True)
        return {model: estimate if np.isfinite(estimate.value) else None for model, estimate in pairs}

    @property
    def signed_scores(self) -> dict[Key, float]:
        """The value of each layer, with its sign turned if need be so that higher is better."""
        sign = 1 if self.statistic.higher_is_better else -1
        return {key: sign * estimate.value for key, estimate in self.estimates.items()}

    @property
    def has_choice(self) -> bool:
        """Whether some model has a held-out score for which one of several layers was chosen."""
        return any(estimate and self.was_chosen(model) for model, estimate in self.held_out.items())

    def was_chosen(self, model: str) -> bool:
        """Say whether a model's best score is the best of several layers or times."""
        return bool(self.caption.times) or sum(key.model == model for key in self.keys) > 1

    def interval(self, key: Key) -> tuple[float, float | None, float | None]:
        """Give one layer's value and the ends of its 95% interval, which are None where the data are too few."""
        return self.estimates[key].with_interval(self.statistic.low, self.statistic.high)

    def _by_key(self, name: str) -> dict[Key, Any]:
        return dict(zip(self.keys, self.data[name].to_numpy().tolist(), strict=True))


def best_key(signed_scores: Mapping[Key, float], model: str) -> Key | None:
    """Find the layer of that model with the highest finite value, if it has one."""
    of_model = {key: value for key, value in signed_scores.items() if key.model == model and np.isfinite(value)}
    return max(of_model, key=of_model.__getitem__, default=None)


def shares_figure(scores: Scores) -> bool:
    """Say whether the slices of these scores are panels of one figure, and share the answer's sentences."""
    return any(axis.shares_figure for axis in scores.axes)


def numbered_axis(scores: Scores) -> ScoreAxis | None:
    """Find the axis of a slice whose labels are numbers, such as times, if it has one."""
    return next((axis for axis, label in scores.labels.items() if not isinstance(label, str)), None)


def _objects(items: Iterable[Any]) -> NDArray[np.object_]:
    """Put items into an array as they are. `np.array` would unpack those that are tuples."""
    return np.fromiter(items, object)


def _present(variable: xr.DataArray) -> list[int]:
    """List the positions at which a variable of objects is not None."""
    return [position for position, value in enumerate(variable.to_numpy()) if value is not None]


def _entry_coordinates(keys: Sequence[Key]) -> dict[str, Any]:
    """Turn keys into the three coordinates of the dimension `entry`."""
    return {name: ("entry", _objects(getattr(key, name) for key in keys)) for name in Key._fields}


def _in_common_order(sequences: Iterable[Sequence[Item]]) -> list[Item]:
    """List all items of some sequences once, in an order that keeps the order of each sequence."""
    sorter = graphlib.TopologicalSorter[Item]()
    for sequence in sequences:
        for item in sequence:
            sorter.add(item)
        for earlier, later in itertools.pairwise(sequence):
            sorter.add(later, earlier)
    return list(sorter.static_order())
