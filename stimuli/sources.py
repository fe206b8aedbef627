"""Opens whatever `--stimuli` names, with the reader for its kind."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from invariscope.config.options import BUILT_IN, StimulusOptions
from invariscope.errors import InputError, nearest
from invariscope.io.arrays import ARRAY_SUFFIXES
from invariscope.io.names import composed, with_one_case
from invariscope.io.tables import TABLE_SUFFIXES, check_no_failed_formulas
from invariscope.stimuli.arrays import read_array
from invariscope.stimuli.datasets import Norms, as_array, read_cifar, read_dataset
from invariscope.stimuli.folders import read_folder, read_zip
from invariscope.stimuli.images import PixelRange
from invariscope.stimuli.labels import with_labels
from invariscope.stimuli.stimulus_list import Stimuli, select
from invariscope.stimuli.stimulus_table import read_stimulus_table
from invariscope.stimuli.textures import textures


def open_stimuli(
    source: Any,
    *,
    categories: Sequence[str] | None = None,
    labels: Path | Sequence[str] | None = None,
    label_case: str | None = None,
    key: str | None = None,
    image_axes: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    per_category: int | None = None,
    seed: int = 0,
    normalised: bool = False,
    norms: Norms = lambda: (),
) -> Stimuli:
    """Open stimuli of any kind, and select their categories.

    The arguments are the options of `run` of the same names.
    """
    categories = [composed(name) for name in categories] if categories else None
    if isinstance(source, str) and source not in BUILT_IN:
        source = Path(source)
    if normalised and (isinstance(source, str | Path) or hasattr(source, "ndim")):
        raise InputError("--normalised is for a Dataset. Wrap a tensor in a TensorDataset, or leave it out.")
    if isinstance(source, Path) and not source.exists():
        raise InputError(
            f"--stimuli: there is no file or folder {source}. Built in are {', '.join(BUILT_IN)}.\n"
            + _neighbours(source)
        )
    if isinstance(source, Path) and source.suffix.lower() in ARRAY_SUFFIXES and source.is_file():
        groups = len(categories) if categories and labels is None else 1
        stimuli = with_labels(read_array(source, key, image_axes, pixel_range, groups), labels, categories)
    elif isinstance(source, str | Path):
        for_arrays: dict[str, object] = {"labels": labels, "image-axes": image_axes}
        for_arrays |= {} if str(source).lower().endswith(".xlsx") else {"key": key}
        for_arrays |= {"pixel-range": pixel_range} if isinstance(source, str) else {}
        for flag, value in for_arrays.items():
            if value is not None:
                raise InputError(f"--{flag} is for arrays, and {source} is none. Leave it out.")
        if isinstance(source, Path):
            stimuli = _open_listed(source, categories, key, pixel_range)
        else:
            stimuli = textures(categories, per_category or 4, seed) if source == "textures" else read_cifar(source)
    elif hasattr(source, "ndim"):
        stimuli = with_labels(read_array(as_array(source), None, image_axes, pixel_range), labels, categories)
    else:
        stimuli = with_labels(read_dataset(source, image_axes, pixel_range, normalised, norms), labels, categories)
    typed = [path for path in (labels, source) if isinstance(path, Path) and path.suffix.lower() in TABLE_SUFFIXES]
    if typed or label_case:  # the names of folders and of a Dataset's classes are no slips
        check_no_failed_formulas(stimuli.labels, next(iter(typed), "--labels"))
        stimuli = replace(stimuli, labels=with_one_case(stimuli.labels, label_case, next(iter(typed), None)))
    return select(stimuli, categories, per_category)


def open_stimuli_of(options: StimulusOptions, seed: int, norms: Norms) -> Stimuli:
    """Open the stimuli that the options name."""
    others = {name: getattr(options, name) for name in StimulusOptions.model_fields if name != "stimuli"}
    return open_stimuli(options.stimuli, **others, seed=seed, norms=norms)


def _open_listed(source: Path, categories: Sequence[str] | None, key: str | None, pixel_range: PixelRange) -> Stimuli:
    """Open image files that are listed by a folder, a .zip or a table."""
    if source.is_dir():
        return read_folder(source, categories, pixel_range)
    if source.suffix.lower() == ".zip":
        return read_zip(source, categories, pixel_range)
    if source.suffix.lower() in TABLE_SUFFIXES:
        return read_stimulus_table(source, key, pixel_range)
    raise InputError(
        f"--stimuli: {source} is no folder, .zip, table ({', '.join(TABLE_SUFFIXES)}) or array file "
        f"({', '.join(ARRAY_SUFFIXES)})."
    )


def _neighbours(path: Path) -> str:
    """Suggest the names nearest to a path that does not exist, among the files beside it and the built-in sets."""
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return nearest(path.name, [*BUILT_IN, *beside])
