"""From the names after `--baselines` to simple models: each is a column of the stimuli, or a file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from invariscope.config.analyses import BrainOptions
from invariscope.config.baselines import BaselineName
from invariscope.errors import InputError, counted, nearest
from invariscope.io.names import composed
from invariscope.io.tables import TABLE_SUFFIXES
from invariscope.readers.brain.reading import read_brain
from invariscope.representations.baselines import Baseline
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData, Recording
from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.store.records import BRAIN

_OF_FILES = (
    "Of the options for brain data, only --skip-unknown and --count-from apply to a baseline's file. Save it as a "
    "table with a column 'id', or as a .npz file with one array and a variable 'id'."
)


def with_baselines(layers: Representations, names: Sequence[str], flag: str) -> Representations:
    """Add a control for each name that is not among the baselines yet."""
    for name in names:
        if any(model.record.get("typed") == name for model in layers.models):
            continue
        baseline = _read(BaselineName.of(name), layers, flag)
        if composed(baseline.label) in (BRAIN, *(composed(model.label) for model in layers.models)):
            raise InputError(
                f"{flag} {name}: another model is called {baseline.label!r}. Rename the file or the column."
            )
        layers = layers.with_baseline(baseline, name)
    return layers


def _read(name: BaselineName, layers: Representations, flag: str) -> Baseline:
    """Make one baseline. Refuse a name that could be a column or a file, or is neither."""
    is_column = name.reading in ("", "labels", "numbers") and layers.labellings.has(name.source)
    if is_column and name.file:
        raise InputError(
            f"{flag} {name.source} is a column and also a file. Write {name.source}:labels or {name.source}:numbers "
            f"for the column, and {name.source}:features for the file."
        )
    if is_column:
        return _of_column(name, layers, flag)
    if not name.file:
        raise InputError(
            f"{flag}: {name.source!r} is no file, and no column of the stimuli or of --labels. "
            f"{nearest(name.source, layers.labellings.columns) if layers.labellings.columns else ''}".strip()
        )
    try:
        return _of_file(name.file, name.reading, layers)
    except InputError as error:
        advice = (
            "" if name.reading else f" For a matrix of pairs, write {name.source}:distance or {name.source}:similarity."
        )
        raise InputError(f"{flag}: {str(error).removeprefix('--brain: ')}\n{_OF_FILES}{advice}") from error


def _of_column(name: BaselineName, layers: Representations, flag: str) -> Baseline:
    """Make the baseline of a column, which holds labels or numbers."""
    column = name.source
    ids = layers.stimuli.ids
    values, codes = layers.labellings.get(flag, column, is_quiet=True)
    numbers = _as_numbers(values)
    if numbers is not None and not name.reading:
        raise InputError(
            f"{flag}: the column {column!r} holds numbers. If only equal ones are alike, write {column}:labels. If "
            f"near ones are, write {column}:numbers."
        )
    if name.reading != "numbers":
        features = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(values)))
        distances = np.where(np.minimum.outer(codes, codes) < 0, np.nan, codes[:, None] != codes)
        description = f"This baseline had a feature for each {column}, and the distance 0 within one, else 1."
        return Baseline(column, f"whether two images share a {column}", description, ids, features, distances)
    if numbers is None:
        raise InputError(f"{flag} {column}:numbers: that column holds other things than finite numbers.")
    features = np.r_[numbers, np.nan][codes, None]
    description = f"This baseline had {column} as its one feature, and the absolute difference as its distance."
    return Baseline(column, f"the difference in {column}", description, ids, features, abs(features - features.T))


def _as_numbers(texts: Sequence[str]) -> Floats | None:
    """Read a column's distinct values as numbers, with a point or a comma. Give None unless all are."""
    try:
        numbers = np.array([float(text.replace("−", "-").replace(",", ".")) for text in texts])
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _of_file(path: Path, reading: str, layers: Representations) -> Baseline:
    """Make the baseline of a file. Its rows may also be the categories, whose images then share their values."""
    is_stated = bool(reading)
    reading = reading or "features"
    how: dict[str, object] = {"kind": reading}
    if reading == "features":
        how = {"kind": "responses", "axes": ["stimulus", "unit"]}
        how |= {"units": ["*"]} if path.suffix.lower() in TABLE_SUFFIXES else {}
    options = BrainOptions.model_validate({"brain": [str(path)], **how})
    data = read_brain(options, layers.matcher("category"), is_baseline=True)
    if data.times or len(data.by_area) > 1 or (reading == "features" and len(data.recordings) > 1):
        raise InputError(
            f"{path} has labels for several areas, subjects or times, and a baseline has none. Rename them."
        )
    ids = layers.stimuli.ids
    rows = _rows_of_images(data, layers)
    if reading == "features":
        (recording,) = data.recordings
        _check_features(recording, is_stated)
        features = np.vstack([recording.means(slice(None)).mean, np.full(len(recording.units), np.nan)])[rows]
        description = f"This baseline was {counted(features.shape[1], 'feature')} from {path.name}."
        return Baseline(path.stem, path.stem, description, ids, features)
    matrices = [1 - RecordedArea(each, data.kind, data.positions, False).correlation() for each in data.recordings]
    mean = mean_of_present(matrices)
    np.fill_diagonal(mean, 0 if data.rows_are == "image" else np.nan_to_num(np.diagonal(mean)))
    distances = np.pad(mean, (0, 1), constant_values=np.nan)[np.ix_(rows, rows)]
    source = "the distances" if reading == "distance" else "1 less the similarities"
    averaged = f", averaged over {len(matrices)} matrices" if len(matrices) > 1 else ""
    return Baseline(path.stem, path.stem, f"This baseline was {source} in {path.name}{averaged}.", ids, None, distances)


def _check_features(recording: Recording, is_stated: bool) -> None:
    """Refuse features that give a stimulus several rows, or that may be a matrix of pairs."""
    path = recording.path
    if np.bincount(recording.trial_stimuli()).max() > 1:
        raise InputError(f"{path}: an id names several rows, and a baseline has one for each stimulus.")
    values = np.asarray(recording.repeats[0])
    if not is_stated and values.shape[0] == values.shape[1] and np.allclose(values, values.T, equal_nan=True):
        raise InputError(f"{path} is symmetric, as a matrix of pairs is. If it holds features, write {path}:features.")


def _rows_of_images(data: BrainData, layers: Representations) -> Integers:
    """Give each image of the run its place among the file's stimuli, or −1 if it has none."""
    wanted = layers.stimuli.codes if data.rows_are == "category" else np.arange(len(layers.stimuli.ids))
    return np.where(np.isin(wanted, data.positions), np.searchsorted(data.positions, wanted), -1)
