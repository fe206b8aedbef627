"""One model that several runs measured, with all of its measures, layers and views."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.io.frames import stacked
from invariscope.representations.measurements import LazyArrays, Measurements, SavedMeasurements
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin
from invariscope.stats.arrays import Arrays
from invariscope.stats.geometry import Geometry
from invariscope.store.identity import changed_values, conflicts_of_model
from invariscope.store.records import LayerInfo, ModelInfo
from invariscope.store.saved import SavedRun

_NAMING_COLUMNS = ("features", "layer", "transform", "level")
"""Rows with the same values in these columns are the same result, whichever run has them."""
_PER_VIEW = "tolerance_"
"""The names of the arrays that have a row for each view begin so."""


def hold_same_model(run: SavedRun, other: SavedRun, label: str) -> bool:
    """Say whether two runs showed the same stimuli to the same model with this label, and measured it alike."""
    if run.ids != other.ids or not np.array_equal(run.codes, other.codes) or run.categories != other.categories:
        return False
    identities = run.info["identity"], other.info["identity"]
    if all("results" in each for each in identities) and conflicts_of_model(*identities, label):
        return False
    ours, theirs = _definition(run, label), _definition(other, label)
    in_both = ours.keys() & theirs.keys()
    return not changed_values({name: ours[name] for name in in_both}, {name: theirs[name] for name in in_both})


def _definition(run: SavedRun, label: str) -> dict[str, Any]:
    """List what every format records of a model, and what holds for all of its measures together."""
    record = next(record for record in run.info["models"] if record["label"] == label)
    values = {name: record[name] for name in ("weights_digest", "preprocessing", "fit", "token_norm")}
    values |= {"stimuli": run.info["stimuli"]["digest"]} | {name: run.config[name] for name in ("nan", "precision")}
    if SavedMeasurements(run, label).views:
        values |= {name: run.config[name] for name in ("seed", "fill")}
    return values


def merged_model(parts: Sequence[MeasuredModel]) -> MeasuredModel:
    """Join what several runs hold of one model. Where two have the same result, the one with matrices comes first."""
    parts = sorted(
        parts, key=lambda part: (not part.measurements.has_image_matrices, not part.measurements.has_category_matrices)
    )
    layers = _joined_layers(_on_one_scale([part.info.layers for part in parts]))
    names = {layer.name for layer in layers}
    extra_layers = [layer for part in parts for layer in part.info.extra_layers if layer.name not in names]
    info = replace(parts[0].info, layers=layers, extra_layers=_joined_layers(extra_layers))
    saved = [part.measurements for part in parts if isinstance(part.measurements, SavedMeasurements)]
    return MeasuredModel(info, _merged_origin(parts), _MergedMeasurements(saved, info), parts[0].record)


def _merged_origin(parts: Sequence[MeasuredModel]) -> Origin:
    """Describe the first run, with every run's columns of the stimuli, and with the options that made the views."""
    origins = [part.origin for part in parts]
    table = origins[0].stimuli.table
    for origin in origins:
        table = table.join(origin.stimuli.table.drop(columns=table.columns, errors="ignore"))
    options = dict(origins[0].options)
    if with_views := next((part.origin for part in parts if part.measurements.views), None):
        options["fill"] = with_views.options["fill"]
        if not parts[0].info.untrained:
            options["seed"] = with_views.options["seed"]
    has_controls = any(origin.has_controls for origin in origins)
    stimuli = replace(origins[0].stimuli, table=table)
    return replace(origins[0], stimuli=stimuli, options=options, has_controls=has_controls, parts=origins)


class _MergedMeasurements(Measurements):
    """The measurements of one model in several runs, with each result once."""

    def __init__(self, parts: Sequence[SavedMeasurements], info: ModelInfo) -> None:
        self._parts = parts
        self._depths = {layer.name: layer.depth for layer in info.all_layers}
        self._tables: dict[str, pd.DataFrame] = {}
        self.table_names = list(dict.fromkeys(name for part in parts for name in part.table_names))
        self.has_image_matrices = parts[0].has_image_matrices
        self.has_category_matrices = parts[0].has_category_matrices

    def has_matrix(self, features: str, layer: str) -> bool:
        """Say whether some run has a layer's matrix, of the images if any run has such, or else of the categories."""
        return any(
            part.has_image_matrices == self.has_image_matrices and part.has_matrix(features, layer)
            for part in self._having(features, layer)
        )

    def table(self, name: str) -> pd.DataFrame:
        """Join the runs' rows in the order of the layers."""
        if name not in self._tables:
            joined = _each_result_once([part.table(name) for part in self._parts])
            if "depth" in joined and "layer" in joined and len(joined):
                joined = joined.assign(depth=joined["layer"].map(self._depths))
            by = [column for column in ("features", "depth") if column in joined]
            self._tables[name] = joined.sort_values(by, kind="stable", ignore_index=True) if by else joined
        return self._tables[name]

    @contextmanager
    def arrays(self, features: str, layer: str, holding: str | None = None) -> Iterator[LazyArrays]:
        """Gather one layer's arrays from all runs. Those with a row for each view are NaN for a view that it lacks."""
        with ExitStack() as files:
            by_part = {
                part: files.enter_context(part.arrays(features, layer)) for part in self._having(features, layer)
            }
            arrays = {name: array for each in reversed(by_part.values()) for name, array in each.items()}
            if not by_part or (holding and holding not in arrays):
                raise InputError(f"No run has this of {layer} ({features}). Make it with --measures correlation.")
            for name in [name for name in arrays if name.startswith(_PER_VIEW)]:
                arrays[name] = np.full((len(self.views), arrays[name].shape[1]), np.nan)
                for part, own in reversed(by_part.items()):
                    if name in own:
                        arrays[name][[self.views.index(view) for view in part.views]] = own[name][()]
            yield arrays

    def arrays_of_maps(self, layer: str) -> Arrays:
        return {name: array for part in reversed(self._parts) for name, array in part.arrays_of_maps(layer).items()}

    def geometry(self, features: str, layer: str) -> Geometry:
        return self._having(features, layer)[0].geometry(features, layer)

    def run_with(self, features: str, layer: str) -> Path:
        return self._having(features, layer)[0].run_with(features, layer)

    def view_pictures(self) -> NDArray[np.uint8]:
        pictures: dict[Any, NDArray[np.uint8]] = {}
        for part in self._parts:
            if part.views:
                pictures |= dict(zip([None, *part.views], part.view_pictures(), strict=True))
        return np.array([pictures[view] for view in (None, *self.views)])

    def _having(self, features: str, layer: str) -> list[SavedMeasurements]:
        """List the parts that measured that kind of features in that layer."""
        return [part for part in self._parts if part.has_layer(features, layer)]


def _each_result_once(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put exact tables under each other, and leave out the rows for any result that an earlier table has."""
    kept = []
    taken: set[tuple[Any, ...]] = set()
    for table in tables:
        naming = table[[column for column in _NAMING_COLUMNS if column in table]].astype(object)
        results = list(naming.where(naming.notna(), None).itertuples(index=False, name=None))
        if len(table) and not (taken and naming.empty):
            kept.append(table[[result not in taken for result in results]] if taken else table)
            taken |= {*results, ()}
    return stacked(kept) if kept else tables[0]


def _on_one_scale(lists: Sequence[Sequence[LayerInfo]]) -> list[LayerInfo]:
    """Give the layers of several runs the depths of the run that listed most layers, whose own come last.

    A depth is a place in a run's list, which a layer such as `logits` lengthens. The layers that two runs share fix the
    places of the others between them.
    """

    def spacing(layers: Sequence[LayerInfo]) -> tuple[float, list[str]]:
        """Give the distance between neighbours in a run's list, and the names, which settle a tie."""
        steps = [round(layer.depth - layer.step_from, 9) for layer in layers if layer.depth]
        return min(steps, default=1), [layer.name for layer in layers]

    finest, *others = sorted(lists, key=spacing)
    depths = {layer.name: layer.depth for layer in finest}
    moved = []
    for layers in others:
        shared = {0.0: 0.0, 1.0: 1.0} | {layer.depth: depths[layer.name] for layer in layers if layer.name in depths}
        known, places = np.transpose(sorted(shared.items()))
        for layer in layers:
            depth, step_from = np.interp([layer.depth, layer.step_from], known, places).tolist()
            moved.append(layer if (known == places).all() else replace(layer, depth=depth, step_from=step_from))
    return [*moved, *finest]


def _joined_layers(layers: Sequence[LayerInfo]) -> tuple[LayerInfo, ...]:
    """List each layer once, in the order of depth, with every kind of features that any run measured in it."""
    by_name: dict[str, LayerInfo] = {}
    for layer in layers:
        by_name[layer.name] = replace(layer, widths=by_name.get(layer.name, layer).widths | layer.widths)
    return tuple(sorted(by_name.values(), key=lambda layer: layer.depth))
