"""The options that several analyses share. Each analysis declares its own in its file."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from invariscope.config.fields import Checked, option
from invariscope.config.options import LABEL_CASE_HELP, SelectionOptions
from invariscope.config.values import (
    Devices,
    Distinct,
    LabelCase,
    Memory,
    Name,
    NamedValues,
    Roles,
    Seed,
    Several,
    Text,
    Window,
    Word,
)


def _is_table(path: Path) -> bool:
    """Say whether a file in a folder of trials is a table, and no hidden or temporary one."""
    return path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".json") and not path.name.startswith((".", "~$"))


def _tables_in(names: list[str]) -> list[str]:
    """List the files that some paths name, each once. A path may also be a folder of tables, or have wildcards."""
    files: dict[Path, str] = {}
    for path in (Path(name).expanduser() for name in names):
        found = [path] if path.exists() else sorted(path.parent.glob(path.name))
        if path.is_dir():
            found = sorted(filter(_is_table, path.iterdir()))
            if deeper := next(filter(_is_table, path.glob("[!._]*/*")), None):
                raise ValueError(
                    f"{path} has tables in its folders, such as {deeper}. Name each folder or file that has trials, as "
                    f"in --trials {deeper.parent}" + (f" or --trials '{path / '*'}{found[0].suffix}'" if found else "")
                )
        if not found:
            raise ValueError(f"there is no table at {path}")
        files |= {each.resolve(): str(each) for each in found}
    return list(files.values())


class AnalysisOptions(SelectionOptions):
    """The options that every analysis has."""

    labels: Path | None = option(None, "FILE", "a table of more columns for the stimuli, matched by id")
    na: Word[Literal["missing", "label"]] | None = option(
        None, "WHAT", "what NA, #N/A or NaN is in a column of labels: missing, or a label"
    )
    label_case: LabelCase | None = option(None, "HOW", LABEL_CASE_HELP)
    count_from: Annotated[int, Field(ge=0, le=1)] | None = option(
        None, "N", "the brain data or --labels number the images, from 0 or from 1"
    )
    skip_unknown: bool = option(False, "", "leave out the rows that name no image of the run, such as blank trials")
    against: Name | None = option(None, "MODEL", "each layer's paired difference from this model's layer of that name")
    against_layer: Text | None = option(
        None, "LAYER", "paired differences from this one layer, or from the best, of --against or of each model"
    )
    no_figures: bool = option(False, "", "skip the figures and the page")
    seed: Seed = option(0, "N", "for folds, shuffles and all else that is drawn at random (default: 0)")
    out: Path | None = option(None, "DIR", "the folder for the results (default: a new one)")


class DeviceOptions(Checked):
    """Where an analysis computes. None of these changes its numbers by more than rounding."""

    accelerator: Word[Literal["auto", "cpu", "gpu", "cuda"]] = option(
        "auto", "A", "auto (default: a GPU where the work is long), cpu or gpu"
    )
    devices: Devices | None = option(None, "N", "processes that share out the layers (default: 1)")
    memory: Memory | None = option(None, "SIZE", "per device, such as 6GiB (default: 80% of what is free)")


class BaselineOptions(Checked):
    """The simple models that an analysis sets beside the networks."""

    baselines: Distinct[Name] | None = option(
        None, "NAME", "simple models: a column, a file of features, FILE:distance or FILE:similarity", "+"
    )


class BrainOptions(Checked):
    """How brain data are read."""

    brain: Distinct[Text] | None = option(
        None, "FILE", "responses or RDMs: .npy, .npz, .mat, .h5, .nc or a table. Several are one subject each", "+"
    )
    subjects: Several[Name] | None = option(
        None, "NAME", "each file's subject. Files of one subject, such as two hemispheres, join their units", "+"
    )
    areas: Distinct[Name] | None = option(None, "NAME", "only these brain areas, in this order", "+")
    key: Name | None = option(None, "NAME", "which array, struct's field, HDF5 group or sheet to read")
    kind: Word[Literal["responses", "similarity", "distance"]] | None = option(
        None, "K", "what the values are: responses, similarity or distance"
    )
    axes: Several[Name] | None = option(
        None,
        "NAME",
        "the leading axes, or all: subject, repeat, time=-100..890ms, area=V1,LM, stimulus, unit, pair",
        "+",
    )
    window: Window | None = option(
        None,
        "TIME",
        "average from the first time to the second, ends included, in the unit of the recording's times",
        2,
    )
    ids: Path | None = option(
        None, "FILE", "one stimulus id, file stem or category a row of the brain data; or their order, such as sorted"
    )
    units: Several[Name] | None = option(
        None, "NAME", "the columns that are units: names, wildcards or FIRST:LAST", "+"
    )
    roles: Roles | None = option(
        None,
        "NAME=ROLE",
        "what a column or a variable tells apart: stimulus, subject, area, repeat, time or other",
        "+",
    )
    ignore_diagonal: bool = option(False, "", "a matrix's diagonal was overwritten, and means nothing")


class AreaOptions(BrainOptions):
    """The options of an analysis that measures brain areas as it measures layers."""

    zscore: bool = option(False, "", "scale each unit's responses over the stimuli first")
    across: Name | None = option(
        None, "COLUMN", "a way in which the stimuli vary, such as position, while --by stays the same"
    )


class ReadoutOptions(AnalysisOptions):
    """The options of every analysis that fits a read-out."""

    folds: Name = option("5", "N", "how many folds (default: 5), or a column whose values are the folds")
    test: Distinct[Name] | None = option(
        None, "COLUMN=VALUE", "score only the images with these values, and train on all the others", "+"
    )
    groups: Annotated[Distinct[Name], Field(max_length=2)] | None = option(
        None, "COLUMN", "one or two columns whose values, such as source photographs, are held out whole; or none", "+"
    )

    @property
    def sources(self) -> list[str]:
        """The columns whose values are held out whole. `--groups none` asks for random images, and names no column."""
        return [] if not self.groups or [name.lower() for name in self.groups] == ["none"] else self.groups


class TrialOptions(Checked):
    """How tables of people's trials are read."""

    trials: Annotated[Several[Text], AfterValidator(_tables_in)] | None = option(
        None, "FILE", "tables with a row for each trial, or a folder of them", "+"
    )
    roles: NamedValues[Word[Literal["stimulus", "response", "subject", "condition", "other"]]] | None = option(
        None, "COLUMN=ROLE", "what a column of the trials holds: stimulus, response, subject, condition or other", "+"
    )
    responses: NamedValues[Name] | None = option(
        None, "KEY=CLASS", "the class that each key or button stands for. SUBJECT:KEY is one subject's key", "+"
    )
    only: NamedValues[str] | None = option(None, "COLUMN=VALUE", "only the rows with these values are trials", "+")
    misses: Word[Literal["wrong", "drop"]] | None = option(
        None, "HOW", "rows without a response that is a class are real misses (wrong), or no trials (drop)"
    )
