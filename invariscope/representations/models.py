"""The models that were measured, each under a label that tells it from the others."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import pandas as pd

from invariscope.io.frames import exact_table, stacked
from invariscope.io.privacy import file_name
from invariscope.representations.measurements import Measurements, MeasurementsInMemory
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.store.records import Key, ModelInfo

_LAYER_COLUMNS = (
    ("model", "layer", "depth"),
    ("model", "best_layer", "depth"),
    ("model_a", "layer_a", "depth_a"),
    ("model_b", "layer_b", "depth_b"),
)
"""The columns that can name a model and one of its layers, each with the name for that layer's depth."""


@dataclass(frozen=True, eq=False)
class MeasuredModel:
    """One model, with all that was measured of it and all that is known of how."""

    info: ModelInfo
    origin: Origin
    measurements: Measurements = field(default_factory=MeasurementsInMemory)
    record: Mapping[str, Any] = field(default_factory=dict)
    """Its weights and its preprocessing, as run.json has them. A model that is no network has only a `description`."""
    number: int | None = 0
    """Counts the models that are no controls. An untrained twin has its model's number, and other controls None."""

    @property
    def label(self) -> str:
        """What tables, figures and sentences call this model."""
        return self.info.label

    @property
    def is_control(self) -> bool:
        """Whether `--controls` added this model, for other models to be compared with."""
        return bool(self.info.control_for)

    @property
    def stimuli(self) -> StimulusSet:
        """The images that it was shown, in the order of its own arrays."""
        return self.origin.stimuli

    @property
    def description(self) -> str:
        """What a reader must know of this model, in sentences. It is empty for an ordinary network."""
        return str(self.record.get("description", ""))

    @property
    def baseline(self) -> str:
        """For a model of `--baselines`, what follows `beyond` in a sentence. It is empty for any other."""
        return str(self.record.get("baseline", ""))

    @property
    def copy(self) -> int:
        """Counts the untrained copies of one network that `--untrained` made, from 0. Any other model has 0."""
        return int(self.record.get("copy", 0))

    @property
    def epoch(self) -> int | None:
        """The epoch that the name of its checkpoint gives: the number after `epoch`, or else the last number."""
        stem = PurePath(file_name(self.record.get("weights", ""))).stem
        found = re.findall(r"epoch\D?(\d+)", stem, re.IGNORECASE) or re.findall(r"\d+", stem)
        return int(found[-1]) if found else None

    def keys(self) -> list[Key]:
        """List each layer that was measured, once for each of its kinds of features."""
        return [Key(self.label, kind, layer.name) for kind in self.info.kinds for layer in self.info.layers_with(kind)]

    def matrix_keys(self) -> list[Key]:
        """List the layers that have a correlation matrix, of the images or at least of the categories."""
        return [key for key in self.keys() if self.measurements.has_matrix(key.features, key.layer)]

    def is_compared_with(self, other: "MeasuredModel") -> bool:
        """Say whether the other model is a control for this one. It may also be a twin or `pixels` that was named."""
        if other is self or other.is_control or not set(other.origin.all_parts) & set(self.origin.all_parts):
            return self.label in other.info.control_for
        is_twin = other.info.untrained and not self.info.untrained and other.info.network == self.info.network
        return is_twin or other.info.is_pixel_baseline


def origins_of(models: Iterable[MeasuredModel]) -> list[Origin]:
    return list(dict.fromkeys(model.origin for model in models))


def untrained_copies(first: MeasuredModel, models: Iterable[MeasuredModel]) -> list[MeasuredModel]:
    """List the earliest of the copies that `--untrained` made with the later ones. Together they are one control.

    Any other model is listed alone.
    """

    def is_copy(other: MeasuredModel) -> bool:
        """Say whether a model is another copy from the same run, for the same models."""
        return bool(
            other.info.untrained
            and other.copy != first.copy
            and other.info.network == first.info.network
            and set(other.info.control_for) & set(first.info.control_for)
            and set(other.origin.all_parts) & set(first.origin.all_parts)
        )

    others = list(filter(is_copy, models)) if first.info.untrained else []
    return [first] if any(other.copy < first.copy for other in others) else [first, *others]


def later_copies(models: Sequence[MeasuredModel]) -> set[str]:
    """Give the labels of the untrained copies for which an earlier one stands."""
    return {copy.label for model in models if model.is_control for copy in untrained_copies(model, models)[1:]}


def differ_in_stimuli(origins: Sequence[Origin]) -> bool:
    """Say whether any two origins differ in their pictures, or in the pictures' ids or categories."""
    if len(origins) < 2:
        return False
    return len({(each.stimuli.digest, frozenset(each.stimuli.category_by_id().items())) for each in origins}) > 1


def families(models: Sequence[MeasuredModel]) -> dict[str, list[MeasuredModel]]:
    """Group the models that share a network and a list of layers, such as the checkpoints of one training.

    Each family is listed under a name of its own, and begins with its controls.
    """
    groups: dict[tuple[str, ...], list[MeasuredModel]] = {}
    for model in models:
        if not model.is_control:
            groups.setdefault((model.info.network, *(layer.name for layer in model.info.layers)), []).append(model)
    named: dict[str, list[MeasuredModel]] = {}
    for group in groups.values():
        network = group[0].info.network
        labels = {member.label for member in group}
        name = group[0].label if len(group) == 1 or network in named else network
        named[name] = [model for model in models if labels & set(model.info.control_for)] + group
    return named


def checkpoints(family: Sequence[MeasuredModel]) -> dict[str, int]:
    """Give each model's epoch by its label, if the family has several models and each has an epoch of its own."""
    epochs = {model.label: model.epoch for model in family if not model.is_control and model.epoch is not None}
    return epochs if 1 < len(epochs) == len(set(epochs.values())) else {}


def joined_table(models: Sequence[MeasuredModel], name: str) -> pd.DataFrame:
    """Gather these models' rows of the table of that name, under the models' labels here. It is exact."""
    parts = []
    for model in models:
        if len(table := model.measurements.table(name)):
            kept = pd.Series(True, table.index)
            if "layer" in table:
                kept &= table["layer"].isin([layer.name for layer in model.info.all_layers])
            if "features" in table:
                kept &= table["features"].isin(
                    [*model.info.kinds, *(k for e in model.info.extra_layers for k in e.widths)]
                )
            parts.append(table[kept].assign(model=model.label))
    return stacked(parts)


def with_depths(table: pd.DataFrame, models: Sequence[MeasuredModel]) -> pd.DataFrame:
    """Give a table that names layers their depths as its last columns, unless it has them."""
    depths = {(model.label, layer.name): layer.depth for model in models for layer in model.info.all_layers}
    added = {}
    for model, layer, depth in _LAYER_COLUMNS:
        if model in table and layer in table and depth not in table:
            added[depth] = [depths.get(pair) for pair in zip(table[model], table[layer], strict=True)]
    return pd.concat([table, exact_table(added)], axis=1) if added else table
