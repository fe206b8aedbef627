"""The options of `run` and of `report`, declared once for the command line, for YAML and for Python."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, Field, create_model

from invariscope.config.fields import Checked, option
from invariscope.config.measures import MEASURES, named_measures
from invariscope.config.sources import PRESET_NAMES
from invariscope.config.transforms import TRANSFORMS
from invariscope.config.values import (
    Band,
    Count,
    Devices,
    Distinct,
    Fill,
    Interval,
    LabelCase,
    LoggerChoice,
    Memory,
    Name,
    Seed,
    Several,
    Size,
    Text,
    ThreeOf,
    Word,
)
from invariscope.errors import series

BUILT_IN = ("textures", "cifar10", "cifar100")
BUILT_IN_MARK = "builtin:"
"""Put before the name of a built-in set of stimuli, this says that no folder of that name is meant."""
DEBUG_HELP = "show the whole chain of an error's causes, and Lightning's own warnings"
LABEL_CASE_HELP = "for typed labels that differ only in letter case: keep them apart, or ignore the case"
MATRIX_RANGE_HELP = "fix the matrices' colours, such as -1 1 (default: each matrix's own range)"


class ModelOptions(Checked):
    """The options that can be set for the whole run, or for one entry of `models`."""

    model: Several[Any] = option(
        ["vit"],
        "M",
        f"{', '.join(PRESET_NAMES)}, torchvision/NAME, timm/NAME, hf/ID_OR_FOLDER, FILE.py:FUNCTION, or a folder from "
        "`encode --save-model` (default: vit)",
        "+",
    )
    weights: Distinct[Text] = option(
        ["pretrained"], "W", "pretrained (default), random, a file or a URL; several run in turn", "+"
    )
    label: Several[Name] | None = option(
        None, "NAME", "what outputs call each model, with each of its weights (default: the name as typed)", "+"
    )
    features: Distinct[Word[Literal["pooled", "raw", "cls"]]] | None = option(
        None, "F", "pooled, raw, cls (default: all that the model has)", "+"
    )
    granularity: Word[Literal["block", "subblock", "layer"]] = option(
        "block", "G", "how finely a network is divided: block (default), subblock or layer"
    )
    layers: Several[Text] | None = option(
        None, "NAME", "layer names or module paths, with wildcards (default: all at the granularity)", "+"
    )
    size: Size | None = option(
        None, "HxW", "of the images, at most 4096 a side (default: the model's own, or else 224x224)"
    )
    fit: Word[Literal["stretch", "crop"]] = option(
        "stretch", "HOW", "stretch (default) the whole picture, or crop its centre"
    )
    no_token_norm: bool = option(False, "", "do not standardise each token across its channels")
    layout: str | dict[str, str] | None = option(
        None, "AXES", "a layer's axes, where they are in doubt: NHWC, NTC, NTC+cls, NTC+cls+4"
    )
    state_key: Text | None = option(None, "KEY", "the part of a checkpoint that holds the weights")
    args: dict[str, Any] = Field(default_factory=dict)
    mean: ThreeOf[float] | None = option(
        None, "VALUE", "to normalise by, for each channel or one for all (default: the model's own)", "+"
    )
    std: ThreeOf[Annotated[float, Field(gt=0)]] | None = option(None, "VALUE", "as for --mean", "+")


class StimulusOptions(Checked):
    """The options that say which images are meant, and how they are read."""

    stimuli: Any = option(
        "textures",
        "S",
        "textures (default), a folder or .zip of category folders, a table, an array file, cifar10 or cifar100",
    )
    categories: Distinct[Name] | None = option(
        None, "NAME", "which categories, in which order; for an array, names for its equal groups", "+"
    )
    labels: Any = option(None, "FILE", "each image's category, for an array")
    label_case: LabelCase | None = option(None, "HOW", LABEL_CASE_HELP)
    key: Name | None = option(None, "NAME", "the variable of an array file, or the sheet of a workbook")
    image_axes: Annotated[str, AfterValidator(str.upper)] | None = option(None, "NHWC", "the order of an array's axes")
    pixel_range: Interval | None = option(
        None, "VALUE", "black and white, in an array or in files of more than 8 bits", 2
    )
    normalised: bool = option(False, "", "a Dataset from Python is already normalised for its model")
    per_category: Count | None = option(
        None, "N", "the first N images of each category (default: all; of the built-in textures, 4)"
    )


class JobOptions(Checked):
    """Where a job on the networks runs and is saved. None of these, except the precision, changes its numbers."""

    devices: Devices | None = option(None, "N", "processes on each node, or GPUs such as 0,2 (default: 1)")
    accelerator: Word[Literal["auto", "cpu", "gpu", "cuda"]] = option("auto", "A", "auto (default), cpu or gpu")
    num_nodes: Count | None = option(None, "N", "under torchrun or SLURM (default: 1, or the launcher's)")
    precision: Word[Literal["32", "tf32", "bf16-mixed", "16-mixed"]] = option(
        "32", "P", "of the backbone: 32 (default), tf32, bf16-mixed or 16-mixed"
    )
    batch_size: Count | None = option(None, "N", "images at once on each device (default: chosen from the memory)")
    memory: Memory | None = option(None, "SIZE", "per device, such as 2GiB or 500MB (default: 80% of what is free)")
    dry_run: bool = option(False, "", "print the plan and stop")
    debug: bool = option(False, "", DEBUG_HELP)
    out: Path | None = option(None, "DIR", "the folder for the results (default: a new one in runs/)")


def _measure_name(name: str) -> str:
    """Refuse a name that is no measure's."""
    if name not in named_measures():
        raise ValueError(f"the measures are {series(named_measures())}")
    return name


class RunOptions(JobOptions, StimulusOptions):
    """The options that hold for the whole run."""

    measures: Distinct[Word[Annotated[str, AfterValidator(_measure_name)]]] | None = option(
        None,
        "M",
        f"{', '.join(named_measures())} (default: invariance, correlation and variance, as far as the stimuli allow; "
        "past 2,000 images, correlation only on request)",
        "+",
    )
    transforms: Several[Any] | None = option(
        None,
        "T",
        f"measure tolerance to NAME, NAME:LEVEL,LEVEL, all or FILE.py:FUNCTION; of {', '.join(TRANSFORMS)}",
        "+",
    )
    fill: Fill = option("mirror", "F", "what a warp shows past the edge: mirror (default), wrap or grey")
    nan: Word[Literal["propagate", "omit"]] = option(
        "propagate", "omit", "leave an image that has no correlation out of that layer, whose mean is otherwise NaN"
    )
    controls: bool = option(False, "", "also run each model untrained, and pixels")
    untrained: Annotated[int, Field(ge=1, le=100)] | None = option(
        None, "N", "with --controls, so many untrained copies, with successive seeds (default: 1)"
    )
    band: Band = option("ci", "B", "what figures shade: ci (default) or sem")
    matrix_range: Interval | None = option(None, "VALUE", MATRIX_RANGE_HELP, 2)
    no_figures: bool = option(
        False, "", "skip the figures, the page and any logs; `invariscope report` draws the first two later"
    )
    logger: Several[LoggerChoice] | None = option(
        None, "NAME", "also send the numbers and figures to wandb or mlflow", "+"
    )
    extend: bool = option(False, "", "add models, measures or transforms to the finished run in --out")
    config: Text | None = option(None, "FILE", "a YAML file, or a preset such as study")
    seed: Seed = option(0, "N", "for textures, untrained weights and views (default: 0)")


class Options(RunOptions, ModelOptions):
    """What a call, a command line or a config's top level can set, apart from the measures' own options."""

    models: Annotated[list[Any], Field(min_length=1)] | None = None


def all_run_options() -> type[Options]:
    """Join `Options` and the options of every listed measure into one class."""
    of_measures = (listing.options for listing in MEASURES.values() if listing.options.model_fields)
    return _joined(tuple(dict.fromkeys(of_measures)))


@functools.cache
def _joined(others: tuple[type[Checked], ...]) -> type[Options]:
    """Make the class that has the fields of `Options` and then those of the others."""
    joined: Any = create_model("AllOptions", __base__=(*reversed(others), Options))
    return cast(type[Options], joined)


class SelectionOptions(Checked):
    """The options that narrow a report or an analysis to some of what its runs hold."""

    model: Several[Name] | None = option(None, "LABEL", "only the models with these labels, with wildcards", "+")
    features: Distinct[Word[Literal["pooled", "raw", "cls"]]] | None = option(
        None, "F", "only these of pooled, raw and cls", "+"
    )
    layers: Several[Text] | None = option(None, "NAME", "only these layers, with wildcards", "+")

    @property
    def narrows(self) -> bool:
        """Whether any of these options was given."""
        return bool(self.model or self.features or self.layers)


class ReportOptions(SelectionOptions):
    """The options of `report`."""

    out: Path | None = option(
        None, "DIR", "default: the run's folder; for several or a selection, a new one in reports/"
    )
    band: Band | None = option(None, "B", "what figures shade: ci or sem (default: as in the run)")
    matrix_range: Interval | None = option(None, "VALUE", MATRIX_RANGE_HELP, 2)
