"""The options of `run`, declared once for the command line, YAML and Python. Quick to import."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from invariscope.errors import InputError, nearest

MAX_SIDE = 4096
BUILT_IN = ("textures", "cifar10", "cifar100")
MeasureName = Literal["invariance", "correlation", "variance", "spectrum"]


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, int | float) else value


def _several(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    value = _text(value)
    return value.strip().lower() if isinstance(value, str) else value


def _distinct(values: list[Any]) -> list[Any]:
    if repeated := [value for position, value in enumerate(values) if values.index(value) != position]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return values


def _size(value: Any) -> Any:
    sides = re.split(r"\s*[xX×,]\s*", str(value).strip()) if isinstance(value, str | int) else list(_several(value))
    if len(sides) not in (1, 2) or not all(str(side).isdecimal() and int(side) for side in sides):
        raise ValueError("write the height and width, such as 64x264")
    if max(map(int, sides)) > MAX_SIDE:
        raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
    return int(sides[0]), int(sides[-1])


def _with_unit(value: Any) -> Any:
    """A bare 8 is more likely gigabytes than bytes. SLURM writes 8G for 8GB."""
    if isinstance(value, str) and not value.strip()[-1:].isalpha():
        raise ValueError("write an amount with its unit, such as 2GiB or 500MB")
    return value.strip().lower().removesuffix("b") + "b" if isinstance(value, str) else value


def _devices(value: Any) -> Any:
    value = _lower(value)
    if value in ("auto", "-1"):
        return "auto"
    if isinstance(value, str) and value.isdecimal() and int(value):
        return int(value)
    numbers = value.strip("[]").rstrip(",").split(",") if isinstance(value, str) and "," in value else value
    if isinstance(numbers, list | tuple) and numbers and all(str(number).strip().isdecimal() for number in numbers):
        return _distinct([int(number) for number in numbers])
    raise ValueError("give a number from 1 up, auto, or the GPUs' indices, such as 0,2")


def _triple(value: Any) -> Any:
    values = _several(value)
    return values * 3 if len(values) == 1 else values


def _rising(values: tuple[float, float]) -> tuple[float, float]:
    if not values[0] < values[1]:
        raise ValueError("give the value of black, then the greater value of white")
    return values


T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(_several), Field(min_length=1)]
Distinct = Annotated[Several[T], AfterValidator(_distinct)]
Word = Annotated[T, BeforeValidator(_lower)]
Text = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Size = Annotated[tuple[int, int], BeforeValidator(_size)]
Triple = Annotated[tuple[T, T, T], BeforeValidator(_triple)]
Band = Word[Literal["ci", "sem"]]


def option(default: Any, metavar: str, description: str, nargs: str | int | None = None) -> Any:
    """A field that is also a flag."""
    return Field(default, description=description, json_schema_extra={"metavar": metavar, "nargs": nargs})


class Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ModelOptions(Checked):
    """What can be set for the whole run, or for one entry of `models`."""

    model: Several[Any] = option(
        ["vit"],
        "M",
        "alexnet, vgg16, resnet50, vit, dinov1, dinov1-b8, dinov3, vit-ti-cifar, resnet50-cifar, pixels, "
        "torchvision/NAME, timm/NAME, hf/ID_OR_FOLDER or FILE.py:FUNCTION (default: vit)",
        "+",
    )
    weights: Distinct[Text] = option(
        ["pretrained"], "W", "pretrained (default), random, a file or a URL; several run in turn", "+"
    )
    label: Several[Text] | None = option(None, "NAME", "what outputs call each model", "+")
    features: Distinct[Word[Literal["pooled", "raw", "cls"]]] | None = option(
        None, "F", "pooled, raw, cls (default: all that the model has)", "+"
    )
    granularity: Word[Literal["block", "subblock", "layer"]] = option(
        "block", "G", "block (default), subblock or layer"
    )
    layers: Several[Text] | None = option(None, "NAME", "layer names or module paths, with wildcards", "+")
    size: Size | None = option(None, "HxW", "of the images (default: the model's own)")
    fit: Word[Literal["stretch", "crop"]] = option(
        "stretch", "HOW", "stretch (default) the whole picture, or crop its centre"
    )
    no_token_norm: bool = option(False, "", "do not standardise each token across its channels")
    layout: str | dict[str, str] | None = option(None, "AXES", "where they are in doubt: NHWC, NTC, NTC+cls, NTC+cls+4")
    state_key: Text | None = option(None, "KEY", "the part of a checkpoint that holds the weights")
    args: dict[str, Any] = Field(default_factory=dict)
    mean: Triple[float] | None = None
    std: Triple[Annotated[float, Field(gt=0)]] | None = None


class RunOptions(Checked):
    """What holds for the whole run."""

    stimuli: Any = option(
        "textures", "S", "textures (default), a folder of category folders, a table, an array file, cifar10 or cifar100"
    )
    categories: Distinct[Text] | None = option(
        None, "NAME", "which categories, in which order; for an array, names for its equal groups", "+"
    )
    labels: Any = option(None, "FILE", "each image's category, for an array")
    key: Text | None = option(None, "NAME", "the variable of an array file")
    image_axes: Annotated[str, AfterValidator(str.upper)] | None = option(None, "NHWC", "the order of an array's axes")
    pixel_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = option(
        None, "VALUE", "an array's values for black and for white", 2
    )
    per_category: Count | None = option(None, "N", "images per category (default: 4 textures; otherwise all)")
    measures: Distinct[Word[MeasureName]] | None = option(
        None, "M", f"{', '.join(get_args(MeasureName))} (default: the first three, as far as the stimuli allow)", "+"
    )
    nan: Word[Literal["propagate", "omit"]] = option(
        "propagate", "omit", "leave an image that has no correlation out of that layer"
    )
    controls: bool = option(False, "", "also run each model untrained, and pixels")
    band: Band = option("ci", "B", "what figures shade: ci (default) or sem")
    devices: Annotated[Any, BeforeValidator(_devices)] | None = option(None, "N", "processes on each node (default: 1)")
    accelerator: Word[Literal["auto", "cpu", "gpu", "cuda"]] = option("auto", "A", "auto (default), cpu or gpu")
    num_nodes: Count | None = option(None, "N", "under torchrun or SLURM (default: 1, or the launcher's)")
    precision: Word[Literal["32", "tf32", "bf16-mixed", "16-mixed"]] = option(
        "32", "P", "of the backbone: 32 (default), tf32, bf16-mixed or 16-mixed"
    )
    batch_size: Count | None = option(None, "N", "per device (default: chosen from the memory)")
    memory: Annotated[ByteSize, BeforeValidator(_with_unit), Field(gt=0)] | None = option(
        None, "SIZE", "per device, such as 2GiB or 500MB (default: most of what is free)"
    )
    no_figures: bool = option(False, "", "skip the figures and the page; `invariscope report` makes them later")
    dry_run: bool = option(False, "", "print the plan and stop")
    config: Text | None = option(None, "FILE", "a YAML file, or a preset such as study")
    seed: Seed = option(0, "N", "for textures and untrained weights (default: 0)")
    out: Path | None = option(None, "DIR", "default: a new folder in runs/")


class Options(RunOptions, ModelOptions):
    """All that a call, a command line or a config's top level can set."""

    models: Annotated[list[Any], Field(min_length=1)] | None = None


class CompareOptions(Checked):
    brain: Distinct[Text] | None = option(
        None, "FILE", ".npy, .npz, .mat, a table or rsatoolbox's .h5; several are one subject each", "+"
    )
    key: Text | None = option(None, "NAME", "the array, or the struct's field")
    kind: Word[Literal["responses", "similarity", "distance"]] | None = option(
        None, "K", "responses, similarity or distance"
    )
    axes: Several[Text] | None = option(None, "NAME", "the leading axes: subject, repeat, or such as area=V1,LM", "+")
    ids: Path | None = option(None, "FILE", "one stimulus id, file stem or category a row of the brain data")
    level: Word[Literal["image", "category"]] = option("image", "L", "image (default) or category")
    method: Word[Literal["spearman", "pearson", "kendall", "cka"]] = option(
        "spearman", "M", "spearman (default), pearson, kendall; cka between layers"
    )
    against: Text | None = option(None, "MODEL", "paired differences from this model")
    leave_out: Word[Literal["categories", "images"]] | None = option(
        None, "UNIT", "what intervals generalise to: categories (default where there are 4) or images"
    )
    permutations: Annotated[int, Field(ge=1, le=10**6)] = option(9999, "N", "shuffles in each test (default: 9999)")
    seed: Seed = option(0, "N", "default: 0")
    out: Path | None = option(None, "DIR", "default: a new folder in comparisons/")


Model = TypeVar("Model", bound=Checked)


def check(kind: type[Model], values: Mapping[str, Any], where: str = "") -> Model:
    """Values of None count as not given. `where` names the file; without it, messages name flags."""
    for key in values:
        if key not in kind.model_fields:
            raise InputError(f"{where or 'Options'}: unknown key {key!r}. {nearest(str(key), kind.model_fields)}")
    try:
        return kind.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        name = f"{where}: {key}" if where else f"--{key.replace('_', '-')}"
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} cannot be {repr(values[key])[:80]}: {reason[0].lower()}{reason[1:]}.") from None


def given(options: Checked, kind: type[Checked]) -> dict[str, Any]:
    """The fields of `kind` that were set, as opposed to left at their default."""
    return {key: getattr(options, key) for key in kind.model_fields if key in options.model_fields_set}
