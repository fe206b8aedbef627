"""A finished run, opened."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import h5py
import numpy as np
import pandas as pd
import yaml

from invariscope.config.options import MeasureName
from invariscope.errors import InputError, blaming, nearest
from invariscope.store.folder import UNFINISHED
from invariscope.store.records import FORMAT_VERSION, Floats, Gallery, Integers, Key, LayerInfo, ModelInfo
from invariscope.store.statistics import pair_invariance

PAIR_COLUMNS = [*Key._fields, "category_a", "category_b", "invariance"]
# Later formats save each table's columns with it.
_FORMAT_1_COLUMNS = {
    "invariance": [*Key._fields, "depth", "mean", "sem", "ci_low", "ci_high", "n_images", "n_categories"],
    "variance": ["model", "layer", "depth", "variance"],
}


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
        if not (self.path / "run.json").is_file():
            if (self.path / UNFINISHED).is_dir():
                raise InputError(
                    f"The run in {path} did not finish. Its command, with the same --out, goes on from there."
                )
            raise InputError(f"{path} holds no finished run: it has no run.json. Name the folder that `run` printed.")
        with blaming(f"Cannot open the run in {path}", "Its files are damaged or missing: copy the whole folder."):
            self.info: dict[str, Any] = json.loads((self.path / "run.json").read_bytes())
            if self.info["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The run in {path} has format {self.info['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade invariscope."
                )
            self.config: dict[str, Any] = yaml.safe_load((self.path / "config.yaml").read_bytes())
            with h5py.File(self.path / "results.h5") as file:
                self.ids: list[str] = file["ids"].asstr()[()].tolist()
                self.categories: list[str] = file["categories"].asstr()[()].tolist()
                self.codes: Integers = file["category_of_image"][()]
                self.models = [_model(file[f"models/{n}/info"][()]) for n in range(len(file["models"]))]
                self.tables = {name: _table(name, node) for name, node in file["tables"].items()}
        self.stimuli = pd.DataFrame(
            {"id": self.ids, "category": np.array([*self.categories, None], object)[self.codes]}
        )
        self._groups = {
            Key(model.label, kind, layer.name): f"models/{position}/{kind}/{model.layers.index(layer)}"
            for position, model in enumerate(self.models)
            for kind in model.kinds
            for layer in model.layers_with(kind)
        }

    def __repr__(self) -> str:
        labels = ", ".join(model.label for model in self.models)
        return f"<Results of {labels} on {len(self.ids):,} images, in {self.path}>"

    def keys(self) -> list[Key]:
        """The (model, features, layer) of every matrix."""
        return list(self._groups)

    def correlation(self, model: str, features: str, layer: str) -> Floats:
        """N×N, in the order of `ids`."""
        return self._read(Key(model, features, layer), "correlation")

    def category_correlation(self, model: str, features: str, layer: str) -> Floats:
        """K×K, in the order of `categories`, with R_AA on the diagonal."""
        return self._read(Key(model, features, layer), "category_correlation")

    def labelled(
        self, model: str, features: str, layer: str, level: Literal["image", "category"] = "image"
    ) -> pd.DataFrame:
        """Either matrix, with its labels as index and columns."""
        if level not in ("image", "category"):
            raise InputError(f"level must be 'image' or 'category', not {level!r}.")
        read, labels = (
            (self.correlation, self.ids) if level == "image" else (self.category_correlation, self.categories)
        )
        return pd.DataFrame(read(model, features, layer), labels, labels)

    def gram(self, model: str, features: str, layer: str) -> Floats:
        """The N×N inner products of the features themselves, not centred."""
        key = Key(model, features, layer)
        gram, mean, norm = (self._read(key, name) for name in ("correlation", "image_mean", "image_norm"))
        with self.group(key) as group:
            return gram * np.outer(norm, norm) + int(group.attrs["n_features"]) * np.outer(mean, mean)

    def pairs(self, model: str, features: str, layer: str) -> pd.DataFrame:
        """One layer's rows of pairs.csv, for any number of categories."""
        key = Key(model, features, layer)
        values = pair_invariance(self._read(key, "category_correlation"))
        pairs = itertools.combinations(np.flatnonzero(self._read(key, "category_size") > 1).tolist(), 2)
        rows = ((*key, self.categories[a], self.categories[b], values[a, b]) for a, b in pairs)
        return pd.DataFrame(rows, columns=PAIR_COLUMNS)

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in get_args(MeasureName) or hasattr(SavedRun, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self.tables.get(name, pd.DataFrame(columns=["model", "layer", "depth"]))

    def _read(self, key: Key, name: str) -> Floats:
        with self.group(key, name) as group:
            return np.asarray(group[name])

    @contextmanager
    def group(self, key: Key, holding: str | None = None) -> Iterator[Any]:
        if not self._groups:
            raise InputError(f"The run in {self.path} has no matrices. Make it with --measures correlation.")
        for depth, (name, value) in enumerate(key._asdict().items()):
            valid = dict.fromkeys(known[depth] for known in self._groups if known[:depth] == key[:depth])
            if value not in valid:
                raise InputError(f"This run has no {name} {value!r} there. {nearest(str(value), valid)}")
        with h5py.File(self.path / "results.h5") as file:
            group = file[self._groups[key]]
            if holding == "category_correlation" and holding not in group:
                raise InputError(f"The stimuli of the run in {self.path} have no categories.")
            if holding and holding not in group:
                raise InputError(f"The run in {self.path} has no N×N matrices. Make it with --measures correlation.")
            yield group

    def gallery(self) -> Gallery:
        with h5py.File(self.path / "results.h5") as file:
            return {row: file[f"thumbnails/{row}"][()] for row in sorted(map(int, file["thumbnails"]))}


def _model(text: bytes) -> ModelInfo:
    fields = json.loads(text)
    layers = tuple(LayerInfo(**{k: v for k, v in layer.items() if k != "has_variance"}) for layer in fields["layers"])
    return ModelInfo(**fields | {"layers": layers, "control_for": tuple(fields["control_for"])})


def _table(name: str, node: Any) -> pd.DataFrame:
    columns = json.loads(node.attrs["columns"]) if "columns" in node.attrs else _FORMAT_1_COLUMNS[name]
    table = pd.DataFrame(json.loads(node[()]), columns=columns)
    return table.astype({column: float for column in table if table[column].isna().all() and len(table)})
