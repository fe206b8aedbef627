"""What `--stimuli` names, opened."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from invariscope.config.options import BUILT_IN, StimulusOptions
from invariscope.errors import InputError, nearest, notify
from invariscope.io.arrays import ARRAY_SUFFIXES, read_names
from invariscope.io.names import composed
from invariscope.io.tables import TABLE_SUFFIXES, as_name, read_list
from invariscope.stimuli.arrays import read_array
from invariscope.stimuli.datasets import Norms, as_array, read_cifar, read_dataset
from invariscope.stimuli.folders import read_folder, read_zip
from invariscope.stimuli.images import Range
from invariscope.stimuli.records import Stimuli, select
from invariscope.stimuli.tables import CATEGORY_NAMES, read_stimulus_table
from invariscope.stimuli.textures import textures


def open_stimuli(
    source: Any,
    *,
    categories: Sequence[str] | None = None,
    labels: Path | Sequence[str] | None = None,
    key: str | None = None,
    image_axes: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    per_category: int | None = None,
    seed: int = 0,
    normalised: bool = False,
    norms: Norms = lambda: (),
) -> Stimuli:
    """The arguments are the options of `run` with the same names."""
    categories = [composed(name) for name in categories] if categories else None
    if isinstance(source, str) and source not in BUILT_IN:
        source = Path(source)
    if isinstance(source, str) and Path(source).is_dir():
        notify(f"These stimuli are the built-in {source}, not the folder here. For that, pass --stimuli ./{source}")
    if normalised and (isinstance(source, str | Path) or hasattr(source, "ndim")):
        raise InputError("--normalised is for a Dataset. Wrap a tensor in a TensorDataset, or leave it out.")
    if isinstance(source, Path) and not source.exists():
        raise InputError(
            f"--stimuli: there is no file or folder {source}. Built in are {', '.join(BUILT_IN)}.\n"
            + _neighbours(source)
        )
    if isinstance(source, Path) and source.suffix.lower() in ARRAY_SUFFIXES and source.is_file():
        stimuli = _label(read_array(source, key, image_axes, pixel_range), labels, categories)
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
        stimuli = _label(read_array(as_array(source), None, image_axes, pixel_range), labels, categories)
    else:
        stimuli = _label(read_dataset(source, image_axes, pixel_range, normalised, norms), labels, categories)
    return select(stimuli, categories, per_category)


def open_stimuli_of(options: StimulusOptions, seed: int, norms: Norms) -> Stimuli:
    """Open the stimuli that the options name."""
    others = {name: getattr(options, name) for name in StimulusOptions.model_fields if name != "stimuli"}
    return open_stimuli(options.stimuli, **others, seed=seed, norms=norms)


def _open_listed(source: Path, categories: Sequence[str] | None, key: str | None, pixel_range: Range) -> Stimuli:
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


def _label(stimuli: Stimuli, labels: Path | Sequence[str] | None, categories: Sequence[str] | None) -> Stimuli:
    """Give an array's images their labels, or split them into equal, consecutive groups."""
    count = len(stimuli.ids)
    if labels is not None:
        names = labels
        if isinstance(names, Path):
            names = read_names(names, [count]) if names.suffix.lower() in ARRAY_SUFFIXES else read_list(names, CATEGORY_NAMES)
        if len(names) != count:
            raise InputError(
                f"--labels gives {len(names):,} labels for {count:,} images. Give one a line, or under the "
                "header 'category'. If the number of images is wrong, pass --image-axes."
            )
        return replace(stimuli, labels=[composed(as_name(name)) for name in names])
    if not categories or stimuli.labels:
        return stimuli
    if count % len(categories):
        raise InputError(
            f"{count:,} images do not split into {len(categories)} equal groups for --categories.\n"
            "For unequal groups pass --labels. If the number of images is wrong, pass --image-axes."
        )
    return replace(stimuli, labels=[name for name in categories for _ in range(count // len(categories))])


def _neighbours(path: Path) -> str:
    beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return nearest(path.name, [*BUILT_IN, *beside])
