"""1 − R with its labels, for rsatoolbox and for MATLAB."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from invariscope.analysis.scores import upper
from invariscope.errors import InputError
from invariscope.io.files import filling
from invariscope.store.records import Floats, Key
from invariscope.store.saved import SavedRun

MAX_MAT_BYTES = 2**31 - 2**20
Labels = dict[str, list[str]]


def export(run: SavedRun, target: Path, level: str, overwrite: bool) -> None:
    writer = {".h5": _for_rsatoolbox, ".hdf5": _for_rsatoolbox, ".mat": _for_matlab}.get(target.suffix.lower())
    if writer is None:
        raise InputError(f"--to: {target} must end in .h5, for rsatoolbox, or in .mat, for MATLAB.")
    if target.resolve() == (run.path / "results.h5").resolve() or (target.exists() and not overwrite):
        raise InputError(f"--to: {target} exists. Choose another name, or for an earlier export pass --overwrite.")
    keys = run.keys()
    if not keys:
        raise InputError(f"The run in {run.path} measured variance alone, and has no matrices.")
    read = run.correlation if level == "image" else run.category_correlation
    read(*keys[0])  # a run without these matrices is refused before anything is written
    patterns = {"category": run.categories}
    if level == "image":
        patterns = {"id": run.ids} | ({"category": run.stimuli["category"].tolist()} if run.categories else {})
    layers = {field: [getattr(key, field) for key in keys] for field in Key._fields}
    with filling(target.absolute().parent) as staging:
        writer(staging / target.name, (1 - read(*key) for key in keys), layers, patterns)


def _for_rsatoolbox(path: Path, distances: Iterator[Floats], layers: Labels, patterns: Labels) -> None:
    count, side = len(layers["layer"]), len(next(iter(patterns.values())))
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["dissimilarity_measure"] = "correlation"
        table = file.create_dataset("dissimilarities", (count, side * (side - 1) // 2), float)
        for row, matrix in enumerate(distances):
            table[row] = upper(matrix)
        file.create_group("descriptors").attrs["source"] = "invariscope"
        for name, labels, length in (("rdm_descriptors", layers, count), ("pattern_descriptors", patterns, side)):
            # rsatoolbox decodes a dataset's text as ASCII, and takes an attribute's as it is. Tracking the order
            # lets an attribute pass 64 kB.
            group = file.create_group(name, track_order=True)
            group["index"] = np.arange(length)
            for field, texts in labels.items():
                if all(text.isascii() for text in texts):
                    group[field] = np.array(texts, "S")
                else:
                    group.attrs.create(field, texts, dtype=h5py.string_dtype())


def _for_matlab(path: Path, distances: Iterator[Floats], layers: Labels, patterns: Labels) -> None:
    count, side = len(layers["layer"]), len(next(iter(patterns.values())))
    if 8 * count * side**2 > MAX_MAT_BYTES:
        raise InputError("These matrices pass a .mat file's limit of 2 GB. Export to .h5, which MATLAB's h5read opens.")
    cells = {name: np.array(texts, object) for name, texts in (layers | patterns).items()}
    scipy.io.savemat(
        path, {"dissimilarities": np.stack(list(distances), -1), **cells}, oned_as="column", appendmat=False
    )
