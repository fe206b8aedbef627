"""One model that several runs measured, seen as if one run held all of its measures, layers and views."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.io.frames import stacked
from invariscope.stats.tolerance import PerImage
from invariscope.store.identity import changed_values, conflicts_of_model
from invariscope.store.records import Key, LayerInfo, ModelInfo
from invariscope.store.saved import SavedRun
from invariscope.study.views import views_in

_NAMING_COLUMNS = ("features", "layer", "transform", "level")
"""Rows with the same values in these columns are the same result, whichever run has them."""
_PER_VIEW = tuple(f"tolerance_{name}" for name in PerImage._fields)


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
    if views_in(run, label):
        values |= {name: run.config[name] for name in ("seed", "fill")}
    return values


def _info(run: SavedRun, label: str) -> ModelInfo:
    """Look up the record of a run's model."""
    return next(info for info in run.models if info.label == label)


class MergedRun(SavedRun):
    """The results of one model in several runs. Where two have the same result, the one with matrices comes first."""

    def __init__(self, runs: Sequence[SavedRun], label: str) -> None:
        self._runs, self._label = (
            sorted(runs, key=lambda run: (not run.has_matrices, not run.has_category_matrices)),
            label,
        )
        first, infos = self._runs[0], [_info(run, label) for run in self._runs]
        self.path, self.info, self.ids, self.categories = first.path, first.info, first.ids, first.categories
        self.codes, self.stimuli = first.codes, first.stimuli
        for run in self._runs:
            self.stimuli = self.stimuli.join(run.stimuli.drop(columns=self.stimuli.columns, errors="ignore"))
        with_views = next((run for run in self._runs if views_in(run, label)), None)
        self.config = first.config | ({"fill": with_views.config["fill"]} if with_views else {})
        if with_views and not infos[0].untrained:
            self.config["seed"] = with_views.config["seed"]
        self.measures = list(dict.fromkeys(measure for run in self._runs for measure in run.measures))
        self.table_names = list(dict.fromkeys(name for run in self._runs for name in run.table_names))
        self._exact_tables, self._tables = {}, {}
        layers = _joined_layers(_on_one_scale([info.layers for info in infos]))
        extra = [
            layer for info in infos for layer in info.extra_layers if layer.name not in {each.name for each in layers}
        ]
        self.models = [replace(infos[0], layers=layers, extra_layers=_joined_layers(extra))]

    @property
    def sources(self) -> Sequence[SavedRun]:
        """The runs on disk that hold the model."""
        return self._runs

    def has_matrix(self, key: Key) -> bool:
        """Say whether some run has a layer's matrix, of the images if any run has such, or else of the categories."""
        fitting = (run for run in self._runs if run.has_matrices == self.has_matrices and run.has_matrix(key))
        return any(key in run.keys() for run in fitting)  # noqa: SIM118

    def exact_table(self, name: str) -> pd.DataFrame:
        """Join the model's rows of the runs' tables of that name, with each result once, in the order of the layers."""
        if name not in self._exact_tables:
            parts, taken = [], set[tuple[Any, ...]]()
            for table in (run.exact_table(name) for run in self._runs):
                table = table[table["model"] == self._label]
                naming = table[[column for column in _NAMING_COLUMNS if column in table]].astype(object)
                results = list(naming.where(naming.notna(), None).itertuples(index=False, name=None))
                if len(table) and not (taken and naming.empty):
                    parts.append(table[[result not in taken for result in results]] if taken else table)
                    taken |= {*results, ()}
            joined = stacked(parts) if parts else self._runs[0].exact_table(name).iloc[:0]
            if "depth" in joined and "layer" in joined:
                depths = {layer.name: layer.depth for layer in self.models[0].all_layers}
                joined = joined.assign(depth=joined["layer"].map(depths)) if len(joined) else joined
            by = [column for column in ("features", "depth") if column in joined]
            self._exact_tables[name] = joined.sort_values(by, kind="stable", ignore_index=True) if by else joined
        return self._exact_tables[name]

    @contextmanager
    def group(self, key: Key, holding: str | None = None) -> Iterator[Any]:
        """Gather one layer's arrays from all runs. Those with a row for each view are NaN for a view that it lacks."""
        with ExitStack() as files:
            runs = [run for run in self._runs if key in run.keys()]  # noqa: SIM118
            groups = [files.enter_context(run.group(key)) for run in runs]
            arrays = _Group({name: array for group in reversed(groups) for name, array in group.items()})
            if not groups or (holding and holding not in arrays):
                raise InputError(f"No run has this of {key}. Make it with --measures correlation.")
            arrays.attrs = groups[0].attrs
            views = views_in(self, self._label)
            for name in _PER_VIEW if views else ():
                arrays[name] = np.full((len(views), len(self.ids)), np.nan)
                for run, group in reversed(list(zip(runs, groups, strict=True))):
                    if name in group:
                        arrays[name][[views.index(view) for view in views_in(run, self._label)]] = group[name][()]
            yield arrays

    def arrays_of(self, model: str, features: str, layer: str) -> dict[str, Any]:
        """Read the arrays that any of the runs has of one layer."""
        each = (run.arrays_of(model, features, layer) for run in reversed(self._runs))
        return {name: array for arrays in each for name, array in arrays.items()}

    def views(self, model: str) -> NDArray[np.uint8]:
        """Read the first image as the model saw it, and then under each view of any run."""
        pictures: dict[Any, NDArray[np.uint8]] = {}
        for run in (run for run in self._runs if views_in(run, model)):
            pictures |= dict(zip([None, *views_in(run, model)], run.views(model), strict=True))
        return np.array([pictures[view] for view in (None, *views_in(self, model))])

    def _h5(self) -> AbstractContextManager[Any]:  # type: ignore[override]
        """Open the first run's results.h5, for what all the runs share."""
        return self._runs[0]._h5()  # noqa: SLF001


class _Group(dict[str, Any]):
    """A layer's arrays by name, with its attributes, in the form of a group of results.h5."""

    attrs: Mapping[str, Any]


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
    depths, moved = {layer.name: layer.depth for layer in finest}, []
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
