"""The representations that an analysis works on, with their labels as a table, all in one order of the stimuli."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, some
from invariscope.io.names import composed
from invariscope.representations.base import LayerRepresentation, Representation
from invariscope.representations.baselines import Baseline
from invariscope.representations.labellings import Labellings
from invariscope.representations.matching import Matcher
from invariscope.representations.models import MeasuredModel, origins_of
from invariscope.representations.origins import StimulusSet
from invariscope.representations.work import LayerWork
from invariscope.stats.arrays import Integers
from invariscope.store.records import Key

MAX_COMPARED = 20_000
"""The most images or categories in a comparison."""


class Representations(Sequence[Representation]):
    """Some representations of the same stimuli.

    Args:
        members: the representations, whose matrices all follow `stimuli`.
        models: the models that they belong to, controls included.
        stimuli: the images.
        options: says how the user's files are matched to the stimuli, and names a table of further labels.
        work: says where and with whom an analysis computes. By default that is alone on the CPU.

    Attributes:
        by_key: each representation, by its model, kind of features and layer.
        depths: the depth of every layer, by its model and its name. Layers such as `logits` are there too.
    """

    def __init__(
        self,
        members: Iterable[Representation],
        models: Sequence[MeasuredModel],
        stimuli: StimulusSet,
        options: AnalysisOptions | None = None,
        work: LayerWork | None = None,
    ) -> None:
        self.work = work or LayerWork()
        self._members = list(members)
        self._options = options or AnalysisOptions()
        self.models = models
        self.stimuli = stimuli
        self.by_key = {member.key: member for member in self._members}
        self.depths = {(model.label, layer.name): layer.depth for model in models for layer in model.info.all_layers}

    @classmethod
    def of(cls, models: Sequence[MeasuredModel], options: AnalysisOptions | None = None) -> Self:
        """Take every layer of some models, and bring their stimuli into one order. Refuse models of other stimuli."""
        stimulus_sets = [origin.stimuli for origin in origins_of(models)]
        stimuli = stimulus_sets[0]
        if len(stimulus_sets) > 1:
            # Folds and halves follow the order of the images, so that must not depend on which run was named first.
            stimuli = min(stimulus_sets, key=lambda each: (list(map(composed, each.ids)), list(each.categories)))
        orders = {each: _orders(stimuli, each) for each in stimulus_sets}
        members = []
        for model in models:
            depths = {layer.name: layer.depth for layer in model.info.layers}
            for key in model.keys():  # noqa: SIM118
                members.append(LayerRepresentation(key, depths[key.layer], model, *orders[model.origin.stimuli]))
        return cls(members, models, stimuli, options)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, position: Any) -> Any:
        return self._members[position]

    @cached_property
    def labels(self) -> pd.DataFrame:
        """A row for each representation: its `model`, `features`, `layer`, `depth` and `has_matrix`."""
        rows = [(*member.key, member.depth, member.has_matrix) for member in self._members]
        return pd.DataFrame(rows, columns=[*Key._fields, "depth", "has_matrix"])

    def select(self, rows: pd.DataFrame) -> Self:
        """Keep the representations that some rows of `labels` stand for, such as `labels.query("depth > 0.5")`."""
        return type(self)(
            [self._members[row] for row in rows.index], self.models, self.stimuli, self._options, self.work
        )

    def with_work(self, work: LayerWork) -> Self:
        return type(self)(self._members, self.models, self.stimuli, self._options, work)

    def with_baseline(self, baseline: Baseline, typed: str) -> Self:
        """Add a simple model as a control of all others. `typed` is what the user called it."""
        model = baseline.as_control(self.models, sum(bool(each.baseline) for each in self.models))
        model = replace(model, record={**model.record, "typed": typed})
        return type(self)([*self._members, baseline], [*self.models, model], self.stimuli, self._options, self.work)

    def with_correlations(self) -> Self:
        """Leave out the baselines without correlations of their own. They have no invariance or tolerance."""
        labels = {member.key.model for member in self._members if not member.has_correlations}
        members = [member for member in self._members if member.key.model not in labels]
        models = [model for model in self.models if model.label not in labels]
        return type(self)(members, models, self.stimuli, self._options, self.work)

    def without_layers(self) -> Self:
        """Keep only the stimuli and their labels, for an analysis of the brain alone."""
        found = type(self)([], [], self.stimuli, self._options, self.work)
        found.labellings = self.labellings
        return found

    @cached_property
    def with_matrices(self) -> Self:
        """Those that have a correlation matrix, of the images or at least of the categories."""
        return self.select(self.labels.loc[self.labels["has_matrix"].astype(bool)])

    def model_of(self, key: Key) -> MeasuredModel:
        return next(model for model in self.models if model.label == key.model)

    @cached_property
    def labellings(self) -> Labellings:
        """The columns that label the images: those of the stimuli, and those of `--labels`."""
        return Labellings(self.matcher())

    def matcher(self, level: str = "image") -> Matcher:
        """Make the matcher that finds which image, or which category, each row of a user's file is about."""
        as_listed = [part.stimuli for origin in origins_of(self.models) for part in origin.all_parts]
        return Matcher(self.stimuli, self._options, level, as_listed)

    @property
    def have_image_matrices(self) -> bool:
        return not self._without_image_matrices()

    def require_image_matrices(self, needed_by: str, most_images: int = MAX_COMPARED) -> None:
        """Refuse models without N×N matrices, or too many images. `needed_by` names what needs the matrices."""
        if lacking := self._without_image_matrices():
            raise InputError(
                f"{needed_by} needs N×N matrices, which {lacking[0].origin.stimuli.folder} lacks. Make it with "
                "--measures correlation."
            )
        if (count := len(self.stimuli.ids)) > most_images:
            raise InputError(f"{count:,} images pass the limit of {most_images:,} for {needed_by}. Run a subset.")

    def _without_image_matrices(self) -> list[MeasuredModel]:
        """List the models for which no N×N matrices were measured."""
        having = {member.key.model for member in self._members if member.has_image_matrix}
        return [each for each in self.models if each.label not in having and not each.measurements.has_image_matrices]


def _orders(first: StimulusSet, other: StimulusSet) -> tuple[Integers, Integers]:
    """Find where the other set has each image and each category of the first. Refuse a set of other stimuli."""
    if other is first:
        return np.arange(len(first.ids)), np.arange(len(first.categories))
    there = first.category_by_id()
    here = other.category_by_id()
    if different := [name for name in there | here if there.get(name) != here.get(name)]:
        raise InputError(
            f"{first.folder} and {other.folder} differ in their stimuli or categories: {some(different)}.\n"
            "Compare runs of the same stimuli."
        )
    if other.digest != first.digest:
        raise InputError(
            f"{first.folder} and {other.folder} have different pictures under the same ids.\n"
            "Compare runs of the same stimuli."
        )
    return _positions(first.ids, other.ids), _positions(first.categories, other.categories)


def _positions(wanted: Sequence[str], names: Sequence[str]) -> Integers:
    """Find the position of each wanted name among the names."""
    by_name = {composed(name): position for position, name in enumerate(names)}
    return np.array([by_name[composed(name)] for name in wanted], int)
