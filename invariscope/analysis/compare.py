"""`invariscope compare`: from saved runs to a folder of tables, figures and a report."""

import json
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invariscope.analysis.brain import load_brain
from invariscope.analysis.brain_tables import with_brain
from invariscope.analysis.layer_tables import without_brain
from invariscope.analysis.layers import Layers
from invariscope.analysis.presentation import present
from invariscope.analysis.tables import COLUMNS, as_frames
from invariscope.config.options import CompareOptions
from invariscope.errors import InputError, blaming, keeping_notices, some
from invariscope.io.digests import file_digest
from invariscope.io.files import check_writable, filling, new_folder, write_json, write_table
from invariscope.store.saved import SavedRun

COMPARE_FORMAT_VERSION = 1


def compare_runs(runs: Sequence[SavedRun], options: CompareOptions) -> tuple[Path, dict[str, pd.DataFrame]]:
    _check_options(options, runs[0])
    folder = options.out.expanduser().absolute() if options.out else new_folder("comparisons")
    with keeping_notices() as notices:
        layers = Layers(runs)
        brain = load_brain(options, layers.run) if options.brain else None
        codes = layers.run.codes[brain.positions] if brain and brain.unit == "image" else layers.run.codes
        by_category = options.level == "category" or len(np.unique(codes)) >= 4 or not layers.has_matrices
        leave_out = options.leave_out or ("categories" if by_category else "images")
        files = [
            *(run.path / "results.h5" for run in runs),
            *map(Path, options.brain or ()),
            *filter(None, [options.ids]),
        ]
        record: dict[str, Any] = {
            "format_version": COMPARE_FORMAT_VERSION,
            "options": options.model_dump(mode="json", exclude={"out"})
            | {"leave_out": leave_out, "kind": brain and brain.kind},
            "inputs": {str(path.expanduser().absolute()): file_digest(path.expanduser()).hex() for path in files},
        }
        _check_folder(folder, record)
        rows = with_brain(layers, brain, options, leave_out) if brain else without_brain(layers, options, leave_out)
        frames = as_frames(rows)
        with filling(folder, last="compare.json") as staging:
            for name in frames:
                write_table(staging / f"{name}.csv", COLUMNS[name], rows[name])
            present(
                frames,
                layers,
                brain,
                options.model_copy(update={"leave_out": leave_out}),
                notices,
                staging,
                folder.name,
            )
            versions = {name: metadata.version(name) for name in ("invariscope", "numpy", "scipy")}
            write_json(staging / "compare.json", record | {"versions": versions, "notices": notices})
    return folder, frames


def _check_options(options: CompareOptions, run: SavedRun) -> None:
    if not options.brain and (idle := [name for name in ("key", "kind", "axes", "ids") if getattr(options, name)]):
        raise InputError(f"--{idle[0]} describes brain data. Name the files with --brain.")
    if options.method == "cka" and (options.brain or options.level == "category"):
        raise InputError("--method cka compares layers image by image. Use spearman, pearson or kendall here.")
    if not run.categories and (options.level == "category" or options.leave_out == "categories"):
        raise InputError(f"The stimuli of {run.path} have no categories. Compare, and leave out, images.")
    if options.level == "category" and options.leave_out == "images":
        raise InputError("At --level category, intervals leave out categories. Drop --leave-out images.")


def _check_folder(folder: Path, record: dict[str, Any]) -> None:
    """The same comparison may be written again; anything else that it would overwrite is kept."""
    check_writable(folder)
    if (folder / "compare.json").exists():
        with blaming(f"--out: {folder} holds a compare.json that is not a comparison's", "Choose another."):
            saved = json.loads((folder / "compare.json").read_bytes())
            changes = [
                f"--{name.replace('_', '-')}"
                for name, value in record["options"].items()
                if saved["options"].get(name) != value
            ]
            changes += ["the inputs"] if saved["inputs"] != record["inputs"] else []
        if changes:
            raise InputError(
                f"{folder} holds another comparison. It differs in: {some(changes)}.\nChoose another --out."
            )
        return
    ours = ["run.json", "unfinished", "report.html", "figures", *(f"{name}.csv" for name in COLUMNS)]
    if taken := [name for name in ours if (folder / name).exists()]:
        raise InputError(f"--out: {folder} holds {some(taken)}. Give the comparison a folder of its own.")
