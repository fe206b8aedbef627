"""What a measure is, and what it gets and gives."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from invariscope.config.fields import Checked
from invariscope.config.measures import MEASURES
from invariscope.config.transforms import View
from invariscope.engine.accumulators import Accumulator
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.io.frames import Columns, Row, exact_table
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays, Integers
from invariscope.stimuli.batches import Batch
from invariscope.stimuli.views import assign_groups
from invariscope.store.saved import SavedRun

TableColumns = Mapping[str, tuple[str, ...]]
MAP_COLUMNS = ("model", "layer", "depth")
"""The first columns of a table that has rows for each layer."""
FEATURE_COLUMNS = ("model", "features", "layer", "depth")
"""The first columns of a table that has rows for each layer and each kind of features."""


@dataclass(frozen=True)
class Design:
    """The images of a run, and the options that every measure shares."""

    ids: Sequence[str]
    categories: Sequence[str]
    codes: Integers
    """The position of each image's category in `categories`. A user's Trainer tells them only batch by batch."""
    measures: Sequence[str] = ()
    """The names of the measures that are taken together."""
    omit: bool = False
    """Whether an image that has no correlation is left out. Otherwise it makes the values that include it NaN."""
    on_gpu: bool = False
    seed: int = 0
    views: Sequence[View] = ()

    @cached_property
    def groups(self) -> Integers:
        """The index of each image's comparison group. Tolerance compares an image only within its group."""
        return assign_groups(len(self.ids), self.seed)

    @property
    def sizes(self) -> Integers:
        """The number of images in each category. Without categories it is a single 0."""
        return np.bincount(self.codes, minlength=1) if self.categories else np.zeros(1, np.int64)


@dataclass(frozen=True)
class Finished:
    """The result of one measure for one layer and one kind of features."""

    tables: Mapping[str, Columns] = field(default_factory=dict)
    """Its rows of each table, by the table's name. The columns that name the model and the layer are added later."""
    arrays: Arrays = field(default_factory=dict)
    """The arrays that go into results.h5."""
    notice: str = ""
    """Says what is undefined here, and why. Layers with the same text share one notice."""
    pictured: Sequence[int] = ()
    """The rows of the images that the report shows for this layer."""


class Measure(ABC):
    """How one measure is planned, accumulated and finished. It holds its options, and no other state.

    A subclass must define `footprint`, `accumulator` and `finish`. The other methods have defaults that suit most.
    """

    tables: ClassVar[TableColumns] = {}
    """The columns of each of its tables, by the table's name. Loggers and a callback's `history` get the first."""
    derived_tables: ClassVar[tuple[str, ...]] = ()
    """The names of further CSV files, which `derive_table` makes from the saved arrays."""
    uses_features: ClassVar[bool] = True
    """Whether it is taken of each kind of features. If not, it is taken of the layer's maps, and `features` is ""."""
    own_layers: ClassVar[tuple[str, ...]] = ()
    """The names of the layers that it is taken of, such as `logits`, in place of those that the user chose."""
    is_default: ClassVar[bool] = False
    """Whether a run without `--measures` takes it."""
    sees_views: ClassVar[bool] = False
    """Whether its accumulator also gets the activations for each view of an image."""
    pictures_every_layer: ClassVar[bool] = False
    """Whether the report shows the `pictured` images of every layer, and not only those of the last."""

    def __init__(self, options: Checked) -> None:
        self.options = options

    def is_implied(self, design: Design) -> bool:
        """Say whether other options, or the measures listed before it, call for this measure."""
        return False

    def settings(self) -> dict[str, Any]:
        """Give, as plain values, those of its options that change its numbers. A resumed run must have the same."""
        return self.options.model_dump(mode="json")

    def required_features(self) -> Collection[str]:
        """Name the only kinds of features that it is taken of, whatever `--features` says. Empty means any."""
        return ()

    def check_features(self, available: Collection[str]) -> None:
        """Raise an InputError if the kinds of features that the run's models have do not suffice."""
        return

    def stimuli_error(self, design: Design, was_asked: bool) -> str:
        """Say why these stimuli do not allow this measure. The text is empty if they do."""
        return ""

    def layer_skip_reason(self, layer: Layer) -> str:
        """Say why this measure cannot be taken of this layer. The text is empty if it can."""
        return ""

    def check_layer(self, layer: Layer) -> None:
        """Raise an InputError if the measure's options do not fit a layer that it is taken of."""
        return

    def derived_from(self, design: Design) -> str:
        """Name another measure from whose finished arrays this one follows, so that it needs no accumulator."""
        return ""

    @abstractmethod
    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State how much memory the accumulator for this layer needs, so that the passes can be planned."""

    def width(self, layer: Layer, features: str) -> int:
        """Count the columns of the state that the plan may share out among passes. 1 means that it is never split."""
        return layer.widths[features] if self.uses_features else 1

    @abstractmethod
    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        """Make the accumulator for the columns in `span`, out of `width`. If `sliced`, the ranks share those out."""

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        """Feed the accumulator with one batch of a layer's output."""
        accumulator.update(activation.features(features), batch.row)

    @abstractmethod
    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Compute the result from the states, merged over all ranks and passes. It may overwrite them."""

    def after_earlier_views(self, earlier: Finished, later: Finished) -> Finished:
        """Join the result for views that a finished run had with that for the views which extend it.

        By default the tables have rows for each view, and each array has the views along its first axis.
        """
        tables = {
            name: {column: [*earlier.tables[name][column], *values] for column, values in columns.items()}
            for name, columns in later.tables.items()
        }
        arrays = {name: np.concatenate([earlier.arrays[name], values]) for name, values in later.arrays.items()}
        return replace(later, tables=tables, arrays=arrays)

    def logged(self, rows: Sequence[Row]) -> dict[str, float]:
        """Pick the numbers that loggers get from one layer's rows of the first table, each by the end of its name."""
        columns = [name for name in next(iter(self.tables.values()), ()) if name not in FEATURE_COLUMNS]
        value = rows[0][columns[0]] if len(rows) == 1 else None
        return {"": value} if isinstance(value, int | float) else {}

    def stimulus_columns(self, design: Design) -> dict[str, list[Any]]:
        """Give the columns that this measure adds to stimuli.csv."""
        return {}

    def derive_table(self, name: str, run: SavedRun) -> Iterator[pd.DataFrame] | None:
        """Make one of the `derived_tables` from the saved run, a layer at a time. None means that it is left out."""
        return None

    def review(self, run: SavedRun) -> None:
        """Give the notices that need the results of all layers together."""
        return

    def named_tables(self, finished: Finished, model: str, layer: Layer, features: str) -> dict[str, pd.DataFrame]:
        """Complete one layer's rows of each table with the columns that name the model and the layer."""
        names = {"model": model, "features": features, "layer": layer.name, "depth": layer.depth}
        tables = {}
        for table, columns in finished.tables.items():
            n_rows = len(next(iter(columns.values())))
            repeated = {
                name: np.full(n_rows, value, float if name == "depth" else object) for name, value in names.items()
            }
            tables[table] = exact_table({name: (dict(columns) | repeated)[name] for name in self.tables[table]})
        return tables


def one_row(values: Row) -> Columns:
    """Turn the values of a single row into the columns that `Finished` takes."""
    return {name: [value] for name, value in values.items()}


def make_measure(name: str, options: Checked | None = None) -> Measure:
    """Import the measure of that name, and give it its own options or else their defaults."""
    listing = MEASURES[name]
    measure: Measure = pkgutil.resolve_name(listing.measure)(options or listing.options())
    return measure
