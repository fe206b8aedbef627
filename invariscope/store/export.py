"""Distances, features or coordinates with their labels, for rsatoolbox, MATLAB and NumPy."""

import itertools
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.io.safe_writing import as_write_error, atomic_directory
from invariscope.stats.similarity import upper
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun

MAX_MAT_BYTES = 2**31 - 2**20
_LONGEST_NAME = 63
"""The most characters that the name of a variable may have in MATLAB."""

Labels = dict[str, list[str]]
Matrices = Iterator[NDArray[Any]]
Writer = Callable[[Path, str, Matrices, Labels, Labels], None]


def export(run: SavedRun, target: Path, level: str = "image", overwrite: bool = False, what: str = "rdms") -> None:
    """Write every layer of a run into one file, whose suffix chooses the format.

    Args:
        run: the saved run.
        target: a path that ends in .h5 for rsatoolbox, .mat for MATLAB, or .npz for NumPy.
        level: whether distances are between each two images or each two categories.
        overwrite: whether an existing file may be replaced.
        what: `rdms` for the distances 1 − R, `features` or `coordinates`.
    """
    writers: dict[str, Writer] = {
        ".h5": _for_rsatoolbox,
        ".hdf5": _for_rsatoolbox,
        ".mat": _for_matlab,
        ".npz": _for_numpy,
    }
    if target.suffix.lower() not in writers:
        raise InputError(f"--to: {target} must end in .h5 for rsatoolbox, .mat for MATLAB, or .npz for NumPy.")
    with as_write_error(target):
        if target.resolve() == (run.path / "results.h5").resolve() or (target.exists() and not overwrite):
            raise InputError(f"--to: {target} exists. Choose another name, or for an earlier export pass --overwrite.")
    if what != "rdms" and level != "image":
        raise InputError(f"--what {what} has a row for each image. Leave --level out.")
    keys = run.keys()
    if what == "features":
        keys = [key for key in keys if key.features in run.config.get("save_features", ())]
    if not keys:
        raise InputError(
            f"The run in {run.path} kept no {what}. Make it with "
            f"{'--save-features pooled' if what == 'features' else '--measures correlation'}."
        )
    between = run.correlation if level == "image" else run.category_correlation
    read: Any = {"rdms": lambda *key: 1 - between(*key), "features": run.features, "coordinates": run.coordinates}[what]
    read(*keys[0])  # a run without these is refused before anything is written
    patterns = _columns(run, target.suffix.lower() == ".mat") if level == "image" else {"category": run.categories}
    layers = {field: [getattr(key, field) for key in keys] for field in Key._fields}
    with atomic_directory(
        target.absolute().parent, lambda path: "replace" if overwrite else "refuse", flag="--to"
    ) as staging:
        writers[target.suffix.lower()](staging / target.name, what, (read(*key) for key in keys), layers, patterns)


def _columns(run: SavedRun, for_matlab: bool) -> Labels:
    """Give the stimuli's columns under names that suit the format.

    Names that would clash end in their column's number.
    """
    table = run.stimuli.dropna(axis=1, how="all").fillna("")
    names = [re.sub(r"\W", "_", str(name), flags=re.ASCII if for_matlab else 0) for name in table]
    names = [name if name in ("id", "category") else f"stimulus_{name}"[:_LONGEST_NAME] for name in names]
    while len(set(names)) < len(names):
        places = zip(names, run.stimuli.columns.get_indexer(table.columns) + 1, strict=True)
        names = [f"{name[: _LONGEST_NAME - 6]}_{place}" if names.count(name) > 1 else name for name, place in places]
    return {name: table[column].astype(str).tolist() for name, column in zip(names, table, strict=True)}


def _for_rsatoolbox(path: Path, what: str, matrices: Matrices, layers: Labels, patterns: Labels) -> None:
    """Write distances as rsatoolbox's RDMs, or features as one Dataset with all layers' channels side by side."""
    count = len(layers["layer"])
    side = len(next(iter(patterns.values())))
    with path.open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.create_group("descriptors").attrs["source"] = "invariscope"
        if what == "rdms":
            file.attrs["dissimilarity_measure"] = "correlation"
            table = file.create_dataset("dissimilarities", (count, side * (side - 1) // 2), float)
            for row, matrix in enumerate(matrices):
                table[row] = upper(matrix)
            descriptors = {"rdm_descriptors": layers, "pattern_descriptors": patterns}
        else:
            parts = list(matrices)
            file.attrs["type"] = "Dataset"
            file["measurements"] = np.hstack(parts)
            names = {**layers, "name": [str(Key(*key)) for key in zip(*layers.values(), strict=True)]}
            channels = {
                name: np.repeat(texts, [part.shape[1] for part in parts]).tolist() for name, texts in names.items()
            }
            descriptors = {"obs_descriptors": patterns, "channel_descriptors": channels}
        for name, labels in descriptors.items():
            # rsatoolbox decodes a dataset's text as ASCII, and takes an attribute's as it is. Tracking the order
            # lets an attribute pass 64 kB.
            group = file.create_group(name, track_order=True)
            group["index"] = np.arange(len(next(iter(labels.values()))))
            for field, texts in labels.items():
                if all(text.isascii() for text in texts):
                    group[field] = np.array(texts, "S")
                else:
                    group.attrs.create(field, texts, dtype=h5py.string_dtype())


def _for_matlab(path: Path, what: str, matrices: Matrices, layers: Labels, patterns: Labels) -> None:
    """Write a .mat file with the distances stacked in one array, or with a cell of features for each layer."""
    cells = np.empty(len(layers["layer"]), object)
    size = 0
    for position, matrix in enumerate(matrices):
        cells[position] = matrix
        size = size + matrix.nbytes
        if size > MAX_MAT_BYTES:
            raise InputError(
                "These arrays pass a .mat file's limit of 2 GB. Export to .h5, which MATLAB's h5read opens."
            )
    values = {"dissimilarities": np.stack(cells.tolist(), -1)} if what == "rdms" else {"values": cells}
    texts = {name: np.array(texts, object) for name, texts in (layers | patterns).items()}
    scipy.io.savemat(path, values | texts, oned_as="column", appendmat=False, long_field_names=True)


def _for_numpy(path: Path, what: str, matrices: Matrices, layers: Labels, patterns: Labels) -> None:
    """Write an .npz file with an array for each layer, holding only one in memory at a time.

    `name` lists their keys.
    """
    names = [re.sub(r"[^\w+-]+", "_", " ".join(key)) for key in zip(*layers.values(), strict=True)]
    names = names if len(set(names)) == len(names) else [f"{name}_{n}" for n, name in enumerate(names)]
    texts = {name: np.array(texts) for name, texts in (layers | patterns | {"name": names}).items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in itertools.chain(zip(names, matrices, strict=True), texts.items()):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
