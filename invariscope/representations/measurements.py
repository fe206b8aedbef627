"""All that was measured of one model, wherever it is kept: in a saved run, or in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.config.transforms import View, view_of
from invariscope.errors import InputError
from invariscope.stats.arrays import Arrays
from invariscope.stats.geometry import Geometry
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun

LazyArrays = Mapping[str, Any]
"""Arrays by name, of which a part is read when it is indexed."""


class Measurements(ABC):
    """One model's tables and arrays. The arrays follow the order of that model's own stimuli."""

    table_names: Sequence[str]
    has_image_matrices: bool
    """Whether the N×N correlations between the images were measured."""
    has_category_matrices: bool
    """Whether the K×K means of those correlations were."""

    @abstractmethod
    def table(self, name: str) -> pd.DataFrame:
        """Give the model's rows of a table, with None in the empty cells. There are none if that was not measured."""

    @abstractmethod
    def arrays(self, features: str, layer: str, holding: str | None = None) -> AbstractContextManager[LazyArrays]:
        """Open the arrays of one layer and kind of features. Refuse if the one that is named by `holding` is absent."""

    @abstractmethod
    def arrays_of_maps(self, layer: str) -> Arrays:
        """Read the arrays that are about a layer as a whole, and about no one kind of its features."""

    @abstractmethod
    def geometry(self, features: str, layer: str) -> Geometry:
        """Read all that fixes the distances between the images' features."""

    @abstractmethod
    def view_pictures(self) -> NDArray[np.uint8]:
        """Give the first image as the model saw it, and then under each of its `views`, as (1 + views, H, W, 3)."""

    def has_matrix(self, features: str, layer: str) -> bool:
        """Say whether a layer has a correlation matrix, of the images or at least of the categories."""
        return self.has_image_matrices or self.has_category_matrices

    def run_with(self, features: str, layer: str) -> Path:
        """Find the folder of the saved run that has a layer's N×N matrix."""
        raise InputError(f"{layer} belongs to no saved run, so its network cannot be run again.")

    @cached_property
    def views(self) -> list[View]:
        """The views that the model was shown, in the order of its arrays."""
        if not len(table := self.table("tolerance")):
            return []
        return list(dict.fromkeys(map(view_of, table["transform"], table["level"])))


class SavedMeasurements(Measurements):
    """What a saved run holds of its model with that label."""

    def __init__(self, run: SavedRun, label: str) -> None:
        self._run = run
        self._label = label
        self._tables: dict[str, pd.DataFrame] = {}
        self.table_names = run.table_names
        self.has_image_matrices = run.has_matrices
        self.has_category_matrices = run.has_category_matrices

    def has_layer(self, features: str, layer: str) -> bool:
        return Key(self._label, features, layer) in self._run.keys()  # noqa: SIM118

    def table(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            of_all_models = self._run.exact_table(name)
            self._tables[name] = of_all_models[of_all_models["model"] == self._label]
        return self._tables[name]

    def arrays(self, features: str, layer: str, holding: str | None = None) -> AbstractContextManager[LazyArrays]:
        return self._run.group(Key(self._label, features, layer), holding)

    def arrays_of_maps(self, layer: str) -> Arrays:
        return self._run.arrays_of(self._label, "", layer)

    def geometry(self, features: str, layer: str) -> Geometry:
        return self._run.geometry(Key(self._label, features, layer))

    def view_pictures(self) -> NDArray[np.uint8]:
        return self._run.views(self._label)

    def run_with(self, features: str, layer: str) -> Path:
        return self._run.path


class MeasurementsInMemory(Measurements):
    """What a callback has measured. Without arguments, it stands for a model of which nothing was measured.

    Args:
        tables: the exact tables, by name.
        arrays: the arrays, by kind of features and layer. Those of a layer as a whole have the kind "".
        pictures: the first image, and each view of it.
    """

    def __init__(
        self,
        tables: Mapping[str, pd.DataFrame] | None = None,
        arrays: Mapping[tuple[str, str], Arrays] | None = None,
        pictures: NDArray[np.uint8] | None = None,
    ) -> None:
        self._tables = tables or {}
        self._arrays = arrays or {}
        self._pictures = pictures
        self.table_names = list(self._tables)
        self.has_image_matrices = any("correlation" in each for each in self._arrays.values())
        self.has_category_matrices = any("category_correlation" in each for each in self._arrays.values())

    def table(self, name: str) -> pd.DataFrame:
        return self._tables.get(name, pd.DataFrame(columns=["model", "layer", "depth"]))

    @contextmanager
    def arrays(self, features: str, layer: str, holding: str | None = None) -> Iterator[LazyArrays]:
        yield self._arrays[features, layer]

    def arrays_of_maps(self, layer: str) -> Arrays:
        return self._arrays.get(("", layer), {})

    def geometry(self, features: str, layer: str) -> Geometry:
        raise InputError("A callback keeps only the correlations of a layer. For its inner products, make a run.")

    def view_pictures(self) -> NDArray[np.uint8]:
        assert self._pictures is not None
        return self._pictures
