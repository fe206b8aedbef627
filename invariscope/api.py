"""The commands, for Python. Each imports what it needs when it is called, so that `import invariscope` is quick."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, overload

from invariscope.analysis import load_analysis
from invariscope.config.fields import check
from invariscope.config.keywords import (
    BehaviourKeywords,
    CompareKeywords,
    DecodeKeywords,
    EncodeKeywords,
    MetamersKeywords,
    RunKeywords,
)
from invariscope.errors import InputError, errors_for_python, scratch_folder

if TYPE_CHECKING:
    from invariscope.analysis.saved import Tables
    from invariscope.results import Results

Run: TypeAlias = "str | os.PathLike[str] | Results"
"""A finished run: its folder, or its `Results`."""


@overload
def run(*, dry_run: Literal[False] = False, **options: Unpack[RunKeywords]) -> Results: ...
@overload
def run(*, dry_run: Literal[True], **options: Unpack[RunKeywords]) -> None: ...
def run(*, dry_run: bool | None = None, **options: Unpack[RunKeywords]) -> Results | None:
    """Measure one or more models, save the run in a folder, and return its results.

    Your module, your random state and your logging are left as they were.

    Args:
        dry_run: whether to print the plan and stop, without measuring anything.
        **options: the options of the command `invariscope run`, with `_` for `-`, and a config's `models` and `args`.
            `model` may also be a `torch.nn.Module`, `stimuli` a `Dataset`, an array or a tensor, and `labels` a
            sequence.

    Returns:
        The finished run, or None after a dry run.

    Raises:
        InputError: for bad input, with a message that says what to do.

    Examples:
        >>> run(model="pixels", size=16, no_figures=True, out="a").invariance[["layer", "n_images"]]
            layer  n_images
        0  pixels        32
    """
    from invariscope.config.settings import resolve
    from invariscope.pipeline.start import start_run

    with errors_for_python(keep_flags=True):
        folder = start_run(resolve({"dry_run": dry_run, **options}))
    return open_run(folder) if folder else None


@overload
def metamers(*, dry_run: Literal[False] = False, **options: Unpack[MetamersKeywords]) -> Tables: ...
@overload
def metamers(*, dry_run: Literal[True], **options: Unpack[MetamersKeywords]) -> None: ...
def metamers(*, dry_run: bool | None = None, **options: Unpack[MetamersKeywords]) -> Tables | None:
    """Grow, from noise, pictures that a layer cannot tell from the stimuli, and save them in a folder.

    Args:
        dry_run: whether to print the plan and stop, without growing anything.
        **options: the options of the command `invariscope metamers`, with `_` for `-`. `model` and `stimuli` may be
            objects, as for `run`.

    Returns:
        The tables `metamers`, `transfer` and `originals` as DataFrames, beside the folder's `path` and the `answer`.
        A dry run gives None.

    Examples:
        >>> grown = metamers(model="pixels", size=16, per_category=1, steps=100, no_figures=True, out="a")
        >>> bool(grown.metamers["matched"].all())
        True
    """
    from invariscope.synthesis.start import start_metamers

    with errors_for_python(keep_flags=True):
        folder = start_metamers({"dry_run": dry_run, **options})
    return load(folder) if folder else None


def load(path: str | os.PathLike[str]) -> Any:
    """Open a finished run or analysis, which any release may have saved. This needs no PyTorch.

    Args:
        path: its folder, which was its `--out`.

    Returns:
        The `Results` of a run, or the `Tables` of an analysis or of metamers.

    Examples:
        >>> _ = run(model="pixels", size=16, no_figures=True, out="a")
        >>> load("a").correlation("pixels", "raw", "pixels").shape
        (32, 32)
    """
    from invariscope.analysis.saved import Tables, record_in

    record = record_in(Path(path).expanduser())
    return Tables.saved_with(record) if record else open_run(path)


def open_run(path: str | os.PathLike[str]) -> Results:
    """Open a finished run, and refuse the folder of an analysis."""
    from invariscope.analysis.saved import record_in
    from invariscope.results import Results

    if record_in(Path(path).expanduser()):
        raise InputError(
            f"{path} holds an analysis or metamers, and this needs a run. Name the folder that `run` printed."
        )
    return Results(path)


@errors_for_python(keep_flags=True)
def data(name: str, to: str | os.PathLike[str] | None = None) -> Path:
    """Download a public data set, and return its folder, which has a `stimuli.csv` and a `README.md`.

    Every file is checked against its published digest. What the cache already holds is not downloaded again.

    Args:
        name: `it92`, `v4`, `it-positions`, `silhouettes` or `cue-conflict`.
        to: the folder to unpack it in. By default that is in the cache, which `INVARISCOPE_DATA` moves.

    Raises:
        InputError: if a download fails or is damaged, or if the set would replace a file of yours.

    Examples:
        >>> (data("it92") / "92_brainRDMs.mat").exists()  # doctest: +SKIP
        True
    """
    from invariscope.datasets.folder import fetch_set

    return fetch_set(str(name), None if to is None else Path(to))


def compare(*runs: Run | Sequence[Run], **options: Unpack[CompareKeywords]) -> Tables:
    """Compare saved runs with brain data, with controls or with each other, and save the result in a folder.

    Args:
        *runs: one or more runs of the same stimuli, each as its folder or as its `Results`. Without any, the
            recording in `brain` is measured alone, and `labels` lists its stimuli.
        **options: the options of the command `invariscope compare`, with `_` for `-`. `brain` may also be an array, a
            DataFrame, an xarray DataArray with named dimensions, MNE's `Epochs`, or a list of each subject's `Epochs`.

    Returns:
        The saved tables as DataFrames, by name and as attributes, beside the folder's `path` and the `answer`.

    Examples:
        >>> results = run(model="pixels", size=16, no_figures=True, out="a")
        >>> brain = results.correlation("pixels", "raw", "pixels")
        >>> compare(results, brain=brain, kind="similarity", no_figures=True).comparison["score"].round(6).tolist()
        [1.0]
    """
    return analyse("compare", *runs, **options)


def encode(*runs: Run | Sequence[Run], **options: Unpack[EncodeKeywords]) -> Tables:
    """Predict each recorded unit's responses from each layer by ridge regression, and score it on held-out images.

    Args:
        *runs: one or more runs of the same stimuli, each as its folder or as its `Results`.
        **options: the options of the command `invariscope encode`, with `_` for `-`. `brain` may also be an array of
            (stimuli, units) responses, or a DataFrame.

    Returns:
        The saved tables, as `compare` returns them. The main one is `encoding`.

    Examples:
        >>> results = run(model="pixels", size=16, no_figures=True, out="a")
        >>> responses = results.coordinates("pixels", "raw", "pixels")[:, :5]
        >>> encode(results, brain=responses, no_figures=True).encoding[["layer", "n_units"]]
            layer  n_units
        0  pixels        5
    """
    return analyse("encode", *runs, **options)


def decode(*runs: Run | Sequence[Run], **options: Unpack[DecodeKeywords]) -> Tables:
    """Predict the images' labels from each layer with a linear classifier, and score it on held-out images.

    Args:
        *runs: one or more runs of the same stimuli, each as its folder or as its `Results`. Without any, the
            recording in `brain` is decoded alone, and `labels` lists its stimuli.
        **options: the options of the command `invariscope decode`, with `_` for `-`. `brain` is as for `compare`.

    Returns:
        The saved tables, as `compare` returns them. The main one is `decoding`.

    Examples:
        >>> results = run(model="pixels", size=16, no_figures=True, out="a")
        >>> decode(results, folds=4, no_figures=True).decoding[["by", "chance"]]
                 by  chance
        0  category   0.125
    """
    return analyse("decode", *runs, **options)


def behaviour(*runs: Run | Sequence[Run], **options: Unpack[BehaviourKeywords]) -> Tables:
    """Score each network's decisions, and each layer's read-out, for accuracy, for errors like people's, and for bias.

    `behavior` is the same function.

    Args:
        *runs: one or more runs of the same stimuli, each as its folder or as its `Results`.
        **options: the options of the command `invariscope behaviour`, with `_` for `-`. `trials` may also be a
            DataFrame.

    Returns:
        The saved tables, as `compare` returns them. The main one is `behaviour`.

    Examples:
        >>> results = run(model="pixels", size=16, no_figures=True, out="a")
        >>> trials = results.stimuli.rename(columns={"id": "image", "category": "response"})
        >>> behaviour(results, trials=trials, folds=4, no_figures=True).behaviour["statistic"].tolist()
        ['accuracy', 'kappa']
    """
    return analyse("behaviour", *runs, **options)


behavior = behaviour


@errors_for_python(keep_flags=True)
def analyse(name: str, /, *runs: Any, **options: Any) -> Tables:
    """Run any analysis that `ANALYSES` lists. The arguments after its name are as for `compare`."""
    from invariscope.pipeline.analysing import start_analysis

    given = [*runs, options.pop("runs", [])]
    listed = [run for some in given for run in (some if isinstance(some, list | tuple) else [some])]
    takes_brain_alone = load_analysis(name).takes_brain_alone
    if not listed and not (takes_brain_alone and options.get("brain") is not None):
        alone = " To measure a recording alone, name it with --brain." if takes_brain_alone else ""
        raise InputError(f"Name at least one run: its folder, or its Results.{alone}")
    if others := [run for run in listed if not isinstance(run, str | os.PathLike) and not hasattr(run, "path")]:
        raise InputError(f"A run is given as its folder or as its Results, and not as {type(others[0]).__name__}.")
    brain = options.get("brain")
    if hasattr(brain, "data_vars"):
        raise InputError("brain: pick one variable of this xarray Dataset, as in dataset['name'].")
    if isinstance(brain, list | tuple) and any(hasattr(part, "__array__") for part in brain):
        raise InputError("brain: join these arrays into one, with an axis of subjects, or save each in a file.")
    with scratch_folder() as scratch:
        if hasattr(brain, "__array__"):
            options["brain"] = _as_file(options["brain"], scratch)
        elif brain is not None:
            # A read-out of one unit at a time does not mind that the units are on different scales.
            options["brain"] = _with_saved_epochs(brain, scratch, name == "encode" or bool(options.get("zscore")))
        if hasattr(options.get("trials"), "to_csv"):
            options["trials"].to_csv(path := scratch / "trials.csv", index=any(options["trials"].index.names))
            options["trials"] = path
        checked = check(load_analysis(name).options, options)
        opened = [open_run(run) if isinstance(run, str | os.PathLike) else run for run in listed]
        return start_analysis(name, opened, checked)


def _as_file(brain: Any, folder: Path) -> Path:
    """Save brain data from Python, with what they know of themselves: pandas' labels, xarray's, or NumPy's mask."""
    import numpy as np

    from invariscope.io.arrays import write_labelled_array

    if hasattr(brain, "to_csv"):
        brain.to_csv(folder / "table.csv")
        return folder / "table.csv"
    if hasattr(brain, "coords"):
        write_labelled_array(brain, folder / "array.nc")
        return folder / "array.nc"
    np.save(folder / "array.npy", np.ma.filled(brain.astype(float), np.nan) if np.ma.isMaskedArray(brain) else brain)
    return folder / "array.npy"


def _with_saved_epochs(brain: Any, folder: Path, may_mix_types: bool) -> Any:
    """Save MNE's epochs, or a list with those of each subject, and give their paths. Anything else stays as it is."""
    from invariscope.io.arrays import write_labelled_array
    from invariscope.io.epochs import are_epochs, labelled_epochs

    parts = brain if isinstance(brain, list | tuple) else [brain]
    if not parts or not all(map(are_epochs, parts)):
        if others := [part for part in parts if not isinstance(part, str | os.PathLike | int | float | list | tuple)]:
            raise InputError(
                f"brain takes files, an array, a DataFrame, a DataArray or MNE's Epochs, and no "
                f"{type(others[0]).__name__}. Save it in a file, or pass its array."
            )
        return brain
    paths = [folder / f"epochs{number if len(parts) > 1 else ''}.nc" for number in range(1, len(parts) + 1)]
    for epochs, path in zip(parts, paths, strict=True):
        write_labelled_array(labelled_epochs(epochs, may_mix_types), path)
    return paths
