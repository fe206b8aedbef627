"""A finished run, opened."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from invariscope.config.measures import MEASURES
from invariscope.errors import InputError, as_input_error, nearest, notify, some
from invariscope.io.frames import numeric, table_of_rows
from invariscope.io.safe_writing import state_of
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.geometry import DIMENSION_COLUMNS, Geometry, coordinates, dimension
from invariscope.stats.invariance import pair_invariance
from invariscope.store import older
from invariscope.store.folder import UNFINISHED, is_whole, read_record
from invariscope.store.hdf5_tables import read_table
from invariscope.store.records import FORMAT_VERSION, Gallery, Key, LayerInfo, ModelInfo

_CHECKED_BYTES = 500_000_000
"""A larger results.h5 is opened without reading all of it for its checksum."""
PAIR_COLUMNS = [*Key._fields, "category_a", "category_b", "invariance", "depth"]
_ROWS_READ_AT_ONCE = 20_000
"""A table of up to so many rows is read when the run is opened. A longer one is read when it is asked for."""


class SavedRun:
    """A run's tables and matrices. Matrices are read from the folder when they are asked for.

    Each measure's table, such as `invariance`, is an attribute: a DataFrame, which is empty if not measured.

    Attributes:
        path: the run's folder.
        info: the content of run.json.
        config: the content of config.yaml.
        stimuli: the table of the images.
        ids, categories: the labels of the N×N and of the K×K matrices.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        with as_input_error(f"Cannot open {str(path)[:200]}", "Check the path."):
            is_finished = (self.path / "run.json").is_file()
        if not is_finished:
            if (self.path / UNFINISHED).is_dir():
                raise InputError(
                    f"The run in {path} did not finish. Its command, with the same --out, goes on from there."
                )
            raise InputError(f"{path} holds no finished run: it has no run.json. Name the folder that `run` printed.")
        with self._reading("run.json"):
            self.info: dict[str, Any] = read_record(self.path)
            if self.info["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The run in {path} has format {self.info['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade invariscope."
                )
        self._opened: tuple[int, ...] | None = None
        with self._h5() as file:
            if not is_whole(self.path, "results.h5", self.info, _CHECKED_BYTES):
                raise ValueError("it has changed since it was written")
            self.ids: list[str] = file["ids"].asstr()[()].tolist()
            self.categories: list[str] = file["categories"].asstr()[()].tolist()
            self.codes: Integers = file["category_of_image"][()]
            self.models = [_model(file[f"models/{n}/info"][()]) for n in range(len(file["models"]))]
            self.table_names: list[str] = list(file["tables"])
            short = [name for name, node in file["tables"].items() if node.attrs.get("n_rows", 0) <= _ROWS_READ_AT_ONCE]
            self._exact_tables = {name: _read_table(name, file["tables"][name]) for name in short}
            self._tables: dict[str, pd.DataFrame] = {}
            columns, config = (json.loads(file[name][()] if name in file else "{}") for name in ("columns", "config"))
        with self._reading("config.yaml"):
            self.config: dict[str, Any] = config or yaml.safe_load((self.path / "config.yaml").read_bytes())
            self.measures: list[str] = self.config["models"] and self.config["measures"]
        if changed := [name for name in self.info.get("files", ()) if not is_whole(self.path, name, self.info, 0)]:
            notify(f"{some(changed)} in {self.path}: changed or missing. The run's own command writes them again.")
        self.stimuli = pd.DataFrame(
            {"id": self.ids, "category": np.array([*self.categories, None], object)[self.codes], **columns}
        )
        self._groups = {
            Key(model.label, kind, layer.name): f"models/{position}/{kind}/{model.layers.index(layer)}"
            for position, model in enumerate(self.models)
            for kind in model.kinds
            for layer in model.layers_with(kind)
        }

    def __repr__(self) -> str:
        """Name the run's models, its number of images and its folder."""
        labels = ", ".join(model.label for model in self.models)
        return f"<Results of {labels} on {len(self.ids):,} images, in {self.path}>"

    def keys(self) -> list[Key]:
        """List the `(model, features, layer)` of every layer that was measured. The other methods take these three."""
        return list(self._groups)

    def correlation(self, model: str, features: str, layer: str) -> Floats:
        """Read the (N, N) Pearson correlations between the images' features, in the order of `ids`.

        Args:
            model: the model's label.
            features: `pooled`, `raw` or `cls`.
            layer: the layer's name.

        Raises:
            InputError: if the run has no such layer, or was made without N×N matrices.
        """
        return self._read(Key(model, features, layer), "correlation")

    def category_correlation(self, model: str, features: str, layer: str) -> Floats:
        """Read the (K, K) mean correlations between the categories, in the order of `categories`.

        The diagonal has R_AA, the mean over the pairs of different images of one category.
        """
        return self._read(Key(model, features, layer), "category_correlation")

    def labelled(
        self, model: str, features: str, layer: str, level: Literal["image", "category"] = "image"
    ) -> pd.DataFrame:
        """Read a layer's correlations as a DataFrame labelled by ids, or for `level="category"` by categories."""
        if level not in ("image", "category"):
            raise InputError(f"level must be 'image' or 'category', not {level!r}.")
        read, labels = (
            (self.correlation, self.ids) if level == "image" else (self.category_correlation, self.categories)
        )
        return pd.DataFrame(read(model, features, layer), labels, labels)

    def gram(self, model: str, features: str, layer: str) -> Floats:
        """Compute the (N, N) inner products of the images' features, which are not centred."""
        return self.geometry(Key(model, features, layer)).gram()

    def coordinates(self, model: str, features: str, layer: str) -> Floats:
        """Compute the images' principal-component scores, as (N, at most N − 1).

        Their inner products are those of the features centred over images. So they lose nothing for a method that does
        not mind a rotation, such as ridge regression.
        """
        rows = self.geometry(Key(model, features, layer))
        if not rows.finite:
            raise InputError(f"{Key(model, features, layer)} has no coordinates, since some features are not finite.")
        return coordinates(rows)

    def features(self, model: str, features: str, layer: str) -> NDArray[np.float32]:
        """Read the (N, C) pooled features or class tokens, in the order of `ids`. The run needs `save_features`."""
        with self.group(Key(model, features, layer), "features") as group:
            return np.asarray(group["features"])

    @cached_property
    def dimension(self) -> pd.DataFrame:
        """The table of each layer's participation ratio. It is empty for a run without N×N matrices."""
        if len(saved := self.table("dimension")):
            return saved
        depths = {(model.label, layer.name): layer.depth for model in self.models for layer in model.layers}
        rows = []
        if self.has_matrices:
            for key in self._groups:
                plain, corrected = dimension(self.geometry(key), self.config["nan"] == "omit")
                rows.append(
                    key._asdict() | {"depth": depths[key.model, key.layer], "plain": plain, "corrected": corrected}
                )
        return numeric(table_of_rows(rows, [*Key._fields, "depth", *DIMENSION_COLUMNS]))

    @property
    def has_matrices(self) -> bool:
        """Whether the run saved the N×N correlations of each layer."""
        return "correlation" in self.measures

    @property
    def has_category_matrices(self) -> bool:
        """Whether the run saved the K×K means of each layer's correlations."""
        return bool(self.categories) and (self.has_matrices or "invariance" in self.measures)

    def geometry(self, key: tuple[str, str, str]) -> Geometry:
        """Read all that fixes the distances between the images in one layer."""
        with self.group(Key(*key), "correlation") as group:
            correlation, mean, norm = (group[name][()] for name in ("correlation", "image_mean", "image_norm"))
            return Geometry(correlation, mean, norm, int(group.attrs["n_features"]))

    def pairs(self, model: str, features: str, layer: str) -> pd.DataFrame:
        """List the invariance of every two categories in one layer, as pairs.csv does, for any number of categories."""
        key = Key(model, features, layer)
        values = pair_invariance(self._read(key, "category_correlation"))
        pairs = itertools.combinations(np.flatnonzero(self._read(key, "category_size") > 1).tolist(), 2)
        depth = next(
            each.depth for info in self.models if info.label == model for each in info.layers if each.name == layer
        )
        rows = ((*key, self.categories[a], self.categories[b], values[a, b], depth) for a, b in pairs)
        return pd.DataFrame(rows, columns=PAIR_COLUMNS)

    def __getattr__(self, name: str) -> pd.DataFrame:
        """Give a measure's table as an attribute, such as `results.invariance`."""
        is_table = name in vars(self).get("table_names", ()) or name in MEASURES
        if not is_table or hasattr(SavedRun, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.table(name)

    def table(self, name: str) -> pd.DataFrame:
        """Give one of the run's tables for computing. It is empty if the run did not measure that."""
        if name not in self._tables:
            self._tables[name] = numeric(self.exact_table(name))
        return self._tables[name]

    def exact_table(self, name: str) -> pd.DataFrame:
        """Give one of the run's tables for writing, with None in its empty cells."""
        if name not in self.table_names:
            return pd.DataFrame(columns=["model", "layer", "depth"])
        if name not in self._exact_tables:
            with self._h5() as file:
                self._exact_tables[name] = _read_table(name, file["tables"][name])
        if name == "invariance" and "relative" not in self._exact_tables[name]:
            self._exact_tables[name] = older.with_relative(self._exact_tables[name], self.group)
        return self._exact_tables[name]

    def _read(self, key: Key, name: str) -> Floats:
        """Read the array of that name from one layer's group."""
        with self.group(key, name) as group:
            return np.asarray(group[name])

    @contextmanager
    def group(self, key: Key, holding: str | None = None) -> Iterator[Any]:
        """Open one layer's group in results.h5.

        Refuse a layer that the run lacks, or one that is not `holding` an array.
        """
        if not self._groups:
            raise InputError(f"The run in {self.path} has no matrices. Make it with --measures correlation.")
        for depth, (name, value) in enumerate(key._asdict().items()):
            valid = dict.fromkeys(known[depth] for known in self._groups if known[:depth] == key[:depth])
            if value not in valid:
                raise InputError(f"This run has no {name} {value!r} there. {nearest(str(value), valid)}")
        with self._h5() as file:
            group = file[self._groups[key]]
            if holding == "category_correlation" and not self.categories:
                raise InputError(f"The stimuli of the run in {self.path} have no categories.")
            if holding == "features" and holding not in group:
                raise InputError(
                    f"The run in {self.path} did not keep these features. Make it with --save-features pooled or cls. "
                    "For raw features, take their coordinates."
                )
            if holding and holding not in group:
                raise InputError(f"The run in {self.path} has no N×N matrices. Make it with --measures correlation.")
            yield group

    def arrays_of(self, model: str, features: str, layer: str) -> dict[str, Any]:
        """Read every array that the run has of one layer and kind of features. "" stands for the layer's maps."""
        for position, info in enumerate(self.models):
            names = [each.name for each in info.all_layers]
            if info.label == model and layer in names:
                with self._h5() as file:
                    group = file.get(f"models/{position}/{features or 'maps'}/{names.index(layer)}", {})
                    return {name: array[()] for name, array in group.items()}
        return {}

    def gallery(self) -> Gallery:
        """Read the thumbnails that the figure of the stimuli shows, by their images' rows."""
        with self._h5() as file:
            return {row: file[f"thumbnails/{row}"][()] for row in sorted(map(int, file["thumbnails"]))}

    def icons(self) -> dict[int, bytes]:
        """Read the small JPEG files of the images, by their rows. A run of format 1 has none."""
        with self._h5() as file:
            if "icons" not in file:
                return {}
            files = np.split(file["icons/bytes"][()], file["icons/ends"][:-1])
            return {row: data.tobytes() for row, data in zip(file["icons/rows"][()].tolist(), files, strict=True)}

    def views(self, model: str) -> NDArray[np.uint8]:
        """Read the first image as that model saw it, and then under each view, as (1 + views, H, W, 3)."""
        with self._h5() as file:
            return np.asarray(file[f"models/{[info.label for info in self.models].index(model)}/views"])

    def _reading(self, name: str) -> AbstractContextManager[None]:
        """Report any failure within a `with` as damage to the run's file of that name."""
        advice = "It is damaged or missing. Copy the whole folder, or repeat the run's command."
        return as_input_error(f"Cannot read {self.path / name}", advice)

    @contextmanager
    def _h5(self) -> Iterator[Any]:
        """Open results.h5 for reading, within a `with`. Refuse it if it is no longer the one that was first opened."""
        path = self.path / "results.h5"
        with self._reading("results.h5"), h5py.File(path) as file:
            state = state_of(path)  # taken after opening, so that a file which is replaced in between is noticed
            is_new = self._opened not in (None, state)
            if is_new and not ("files" in self.info and is_whole(self.path, path.name, self.info)):
                raise InputError(
                    f"The run in {self.path} has changed since it was opened, as it does under --extend.\n"
                    "Open it again with invariscope.load, or repeat the command."
                )
            self._opened = state
            yield file


def _model(text: bytes) -> ModelInfo:
    """Read a model's record from its JSON."""
    fields = older.model_fields(json.loads(text))
    fields["control_for"] = tuple(fields["control_for"])
    for name in ("layers", "extra_layers"):
        fields[name] = tuple(LayerInfo(**layer) for layer in fields[name])
    return ModelInfo(**fields)


def _read_table(name: str, node: Any) -> pd.DataFrame:
    return read_table(node) if isinstance(node, h5py.Group) else older.json_table(name, node)
