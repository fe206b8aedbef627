"""Brain data of any form, as one matrix for each group and subject, in the order of the run's stimuli."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from invariscope.analysis.brain_files import BrainFile, read_brain_file, read_ids
from invariscope.analysis.matching import Rows, match_by_order, match_ids
from invariscope.config.options import CompareOptions
from invariscope.errors import InputError, notify, some
from invariscope.store.records import Floats, Integers
from invariscope.store.saved import SavedRun

WHOLE = "all"
"""The group's name where the data have no axis of groups."""


@dataclass(frozen=True)
class Brain:
    kind: str
    unit: str
    """`image` or `category`: what the matrices' rows are."""
    positions: Integers
    """Their places among the run's images or categories, ascending."""
    groups: list[str]
    subjects: list[str]
    matrices: Floats
    """(groups, subjects, n, n): distances if that is the kind, else similarities. NaN where there are none."""
    by_order: bool
    """Whether some rows had no ids, and were taken to follow stimuli.csv."""

    def distances(self) -> Floats:
        return self.matrices if self.kind == "distance" else 1 - self.matrices


def load_brain(options: CompareOptions, run: SavedRun) -> Brain:
    paths = [Path(name).expanduser() for name in options.brain or ()]
    names, groups = _parse_axes(options.axes)
    ids = read_ids(options.ids) if options.ids else None
    parts = [_load(path, options, run, ids, names, groups, several=len(paths) > 1) for path in paths]
    if len({(part.kind, part.unit) for part in parts}) > 1:
        raise InputError("--brain: the files must all be of one kind, and all by image or all by category.")
    positions = np.unique(np.concatenate([part.positions for part in parts]))
    placed = []
    for part in parts:
        where = np.searchsorted(positions, part.positions)
        matrices = np.full((*part.matrices.shape[:2], len(positions), len(positions)), np.nan)
        matrices[..., where[:, None], where] = part.matrices
        placed.append(matrices)
    subjects = [name for part in parts for name in part.subjects]
    if len(set(subjects)) < len(subjects):
        subjects = [f"{number} {name}" for number, name in enumerate(subjects, 1)]
    brain = replace(
        parts[0],
        positions=positions,
        subjects=subjects,
        matrices=np.concatenate(placed, 1),
        by_order=any(part.by_order for part in parts),
    )
    labels = run.ids if brain.unit == "image" else run.categories
    if brain.unit == "category" and options.level == "image":
        raise InputError("The brain data's rows are categories. Pass --level category.")
    if brain.by_order:
        notify(f"The brain data have no ids: their rows are taken to follow stimuli.csv ({some(labels, 3)}).")
    if len(positions) < len(labels):
        absent = (labels[i] for i in np.setdiff1d(np.arange(len(labels)), positions))
        notify(
            f"Compared on the {len(positions):,} of {len(labels):,} that the brain data have. Left out: {some(absent)}."
        )
    return brain


def _parse_axes(axes: Sequence[str] | None) -> tuple[list[str] | None, list[str]]:
    """Each axis as `subject`, `repeat` or `group`, and the groups' names."""
    if axes is None:
        return None, [WHOLE]
    names = ["group" if "=" in axis else axis.lower() for axis in axes]
    groups = next(
        ([name.strip() for name in axis.partition("=")[2].split(",")] for axis in axes if "=" in axis), [WHOLE]
    )
    plain = {axis.lower() for axis in axes if "=" not in axis}
    if plain - {"subject", "repeat"} or len(set(names)) < len(names) or len(set(groups) - {""}) < len(groups):
        raise InputError(
            f"--axes {' '.join(axes)}: name each leading axis once, as subject, as repeat, or with its groups' "
            "distinct names, such as area=V1,LM."
        )
    return names, groups


def _load(
    path: Path,
    options: CompareOptions,
    run: SavedRun,
    ids: list[str] | None,
    names: list[str] | None,
    groups: list[str],
    several: bool,
) -> Brain:
    file = read_brain_file(path, options.key, options.kind)
    kind = options.kind or file.kind
    if kind is None:
        raise InputError(
            f"Say what {path} holds: --kind responses, similarity or distance. A guess could flip the sign."
        )
    if file.kind not in (None, kind):
        raise InputError(f"{path} says that it holds {file.kind} data, and --kind says {kind}. Leave --kind out.")
    values = _arranged(path, file, kind, names, groups, several)
    if np.isinf(values).any():
        raise InputError(f"{path} holds infinite values. Write NaN where there is no value.")
    if kind != "responses":
        values = _square(path, values, file)
    rows = _rows(path, file, ids, values.shape[3], run, options)
    positions = np.unique(rows.positions)
    if kind == "responses":
        matrices = np.array(
            [[_correlation(path, trials, rows.positions, positions) for trials in group] for group in values]
        )
    elif len(positions) < len(rows.positions):
        raise InputError(f"{path}: an id names several rows of a matrix. Only responses can have repeats as rows.")
    else:
        order = np.argsort(rows.positions)
        matrices = _mean(values, 2)[..., order[:, None], order]
    count = values.shape[1]
    subjects = [
        f"{path.stem} {n + 1}" if several and count > 1 else path.stem if several else str(n + 1) for n in range(count)
    ]
    by_order = not (ids or file.ids or file.descriptors or (kind != "responses" and file.column_ids))
    return Brain(kind, rows.unit, positions, groups, subjects, matrices, by_order)


def _arranged(
    path: Path, file: BrainFile, kind: str, names: list[str] | None, groups: list[str], several: bool
) -> NDArray[Any]:
    """(groups, subjects, repeats, …), with one axis of data for a condensed matrix, and else two."""
    values = file.values
    square = values.ndim > 1 and values.shape[-1] == values.shape[-2]
    leading = file.leading
    if leading is None:
        leading = values.ndim - (2 if kind == "responses" or square else 1)
        if names is not None and kind != "responses" and square and len(names) == values.ndim - 1:
            leading += 1  # as many subjects as pairs
    if leading < 0:
        raise InputError(f"{path} has the shape {values.shape}. Responses must be stimuli × units.")
    lengths = values.shape[:leading]
    if len(names or ()) != leading:
        lengths = tuple(length for length in lengths if length > 1)
    if names is None and len(lengths) <= 1 - several:
        names = ["subject"] * len(lengths)
    if names is None or len(names) != len(lengths):
        example = " ".join(["area=V1,LM", "subject", "repeat"][-max(1, len(lengths)) :])
        raise InputError(
            f"{path} has the shape {values.shape}, with {len(lengths)} leading axes before the stimuli.\n"
            f"Name each with --axes, in order, such as: --axes {example}"
        )
    values = values.reshape(*lengths, *values.shape[leading:])
    order = ("group", "subject", "repeat")
    values = values.transpose(*(names.index(name) for name in order if name in names), *range(len(names), values.ndim))
    values = np.expand_dims(values, [axis for axis, name in enumerate(order) if name not in names])
    if len(values) != len(groups):
        raise InputError(f"--axes names {len(groups)} groups, and that axis of {path} has {len(values)}.")
    return values


def _square(path: Path, values: NDArray[Any], file: BrainFile) -> Floats:
    """Symmetric matrices, from square or condensed ones. NaN on one side of the diagonal takes the other's value."""
    shape = file.values.shape
    if values.ndim == 4:
        side = (1 + math.isqrt(1 + 8 * values.shape[3])) // 2
        if side * (side - 1) // 2 != values.shape[3]:
            raise InputError(f"{path} has the shape {shape}: neither square, nor N(N−1)/2 pairs. Check --kind.")
        return np.where(np.eye(side), np.nan, np.apply_along_axis(squareform, 3, values.astype(float)))
    if values.shape[3] != values.shape[4]:
        raise InputError(f"{path} has the shape {shape}, and a matrix of pairs must be square. Check --kind.")
    values = values.astype(float)
    rows, columns = ([name.casefold() for name in names or ()] for names in (file.ids, file.column_ids))
    if rows and sorted(rows) == sorted(columns):
        values = values[..., [columns.index(name) for name in rows]]
    mirrored = values.swapaxes(3, 4)
    if (abs(values - mirrored) > 1e-4 * np.nanmax(abs(values), initial=0)).any():
        raise InputError(
            f"{path} holds a matrix that is not symmetric. Check --kind; fill both triangles, or write NaN in one; "
            "for condensed matrices, name the leading axis with --axes."
        )
    return _mean(np.stack([values, mirrored]), 0)


def _rows(
    path: Path, file: BrainFile, ids: list[str] | None, count: int, run: SavedRun, options: CompareOptions
) -> Rows:
    if ids is not None and len(ids) != count:
        raise InputError(f"{options.ids} has {len(ids):,} ids, and {path} has {count:,} rows. Give one id a row.")
    header = (
        file.column_ids if (options.kind or file.kind) != "responses" and len(file.column_ids or ()) == count else None
    )
    candidates = [ids] if ids else [file.ids or header] if file.ids or header else list(file.descriptors.values())
    failures = []
    # Of rsatoolbox's descriptors, the one that tells most rows apart.
    for names in sorted((names for names in candidates if names), key=lambda names: -len(set(names))):
        try:
            return match_ids(names, run, options.level, options.ids or path)
        except InputError as error:
            failures.append(error)
    if failures:
        raise InputError(f"{failures[0]}" + ("" if ids else "\nOr name the rows with --ids."))
    return match_by_order(count, run, options.level, path)


def _correlation(path: Path, trials: NDArray[Any], rows: Integers, positions: Integers) -> Floats:
    """(repeats, rows, units) responses to the correlations of their means. Units with gaps are left out."""
    means = np.array([_mean(trials[:, rows == position].reshape(-1, trials.shape[2]), 0) for position in positions])
    present = ~np.isnan(means).all(1)
    whole = ~np.isnan(means[present]).any(0)
    if whole.sum() < 3:
        raise InputError(f"{path} has {whole.sum()} units with a response to every stimulus. A correlation needs 3.")
    if gappy := int((~whole & ~np.isnan(means).all(0)).sum()):
        notify(f"{path}: left out {gappy:,} unit(s) that lack a response to some stimulus.")
    means = means[:, whole]
    flat = np.ptp(means, axis=1) == 0
    if flat.any():
        notify(f"{path}: {flat.sum()} stimuli have the same response in every unit, and so no correlation.")
    means[flat] = np.nan
    return np.asarray(np.corrcoef(means))


def _mean(values: NDArray[Any], axis: int) -> Floats:
    """Over the values that are there; NaN where there is none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, axis, dtype=np.float64))
