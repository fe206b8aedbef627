"""A finished run, opened."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import h5py
import numpy as np
import pandas as pd
import yaml

from invariscope.errors import InputError, blaming, nearest
from invariscope.results.folder import UNFINISHED
from invariscope.results.records import FORMAT_VERSION, Floats, Gallery, Integers, Key, LayerInfo, ModelInfo
from invariscope.results.statistics import pair_invariance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = {
    "invariance": [*Key._fields, "depth", "mean", "sem", "ci_low", "ci_high", "n_images", "n_categories"],
    "pairs": [*Key._fields, "category_a", "category_b", "invariance"],
    "variance": ["model", "layer", "depth", "variance"],
    "stimuli": ["id", "category"],
}


class Results:
    """A run's tables, matrices and figures. Matrices are read from the folder when they are asked for.

    Attributes:
        path: the run's folder.
        info: the content of run.json.
        config: the content of config.yaml.
        invariance, variance, stimuli: the tables, as pandas DataFrames; empty if not measured.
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
                self._codes: Integers = file["category_of_image"][()]
                self._models = [_model(file[f"models/{n}/info"][()]) for n in range(len(file["models"]))]
                self.invariance, self.variance = (
                    _table(name, file[f"tables/{name}"][()]) for name in ("invariance", "variance")
                )
        self.stimuli = pd.DataFrame(
            {"id": self.ids, "category": np.array([*self.categories, None], object)[self._codes]}
        )
        self._groups = {
            Key(model.label, kind, layer.name): f"models/{position}/{kind}/{model.layers.index(layer)}"
            for position, model in enumerate(self._models)
            for kind in model.kinds
            for layer in model.layers_with(kind)
        }

    def __repr__(self) -> str:
        labels = ", ".join(model.label for model in self._models)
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
        with self._group(key) as group:
            return gram * np.outer(norm, norm) + int(group.attrs["n_features"]) * np.outer(mean, mean)

    def pairs(self, model: str, features: str, layer: str) -> pd.DataFrame:
        """One layer's rows of pairs.csv, for any number of categories."""
        key = Key(model, features, layer)
        with self._group(key, "category_correlation") as group:
            return pd.DataFrame(pair_rows(key, group, self.categories), columns=COLUMNS["pairs"])

    def figures(self, band: Literal["ci", "sem"] = "ci") -> dict[str, "Figure"]:
        """The run's figures, drawn anew, by the names of their files."""
        from invariscope.results.figures import run_figures

        return dict(run_figures([self], band))

    def _read(self, key: Key, name: str) -> Floats:
        with self._group(key, name) as group:
            return np.asarray(group[name])

    @contextmanager
    def _group(self, key: Key, holding: str | None = None) -> Iterator[Any]:
        if not self._groups:
            raise InputError(f"The run in {self.path} measured variance alone, and has no matrices.")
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

    def _gallery(self) -> Gallery:
        with h5py.File(self.path / "results.h5") as file:
            return {row: file[f"thumbnails/{row}"][()] for row in sorted(map(int, file["thumbnails"]))}


def pair_rows(key: Key, group: Any, categories: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    values = pair_invariance(group["category_correlation"][()])
    for a, b in itertools.combinations(np.flatnonzero(group["category_size"][()] > 1).tolist(), 2):
        yield *key, categories[a], categories[b], float(values[a, b])


def _model(text: bytes) -> ModelInfo:
    fields = json.loads(text)
    layers = tuple(LayerInfo(**layer) for layer in fields["layers"])
    return ModelInfo(**fields | {"layers": layers, "control_for": tuple(fields["control_for"])})


def _table(name: str, text: bytes) -> pd.DataFrame:
    table = pd.DataFrame(json.loads(text), columns=COLUMNS[name])
    return table.astype({column: float for column in ("ci_low", "ci_high") if column in table})
