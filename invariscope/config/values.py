"""The kinds of values that options take, and how each is read from a flag, from YAML or from Python."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from invariscope.errors import check_text
from invariscope.io.names import composed

MAX_SIDE = 4096


def _text(value: Any) -> Any:
    """Turn a path or a number into text, and leave anything else to pydantic."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, int | float) else value


def _several(value: Any) -> Any:
    """Wrap a single value in a list, and turn an array into one."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    """Turn a word into lower case, without spaces around it."""
    value = _text(value)
    return value.strip().lower() if isinstance(value, str) else value


def _distinct(values: list[Any]) -> list[Any]:
    """Refuse a list that has a value twice."""
    if repeated := [value for position, value in enumerate(values) if values.index(value) != position]:
        raise ValueError(f"{repeated[0]!r} is given twice")
    return values


def _size(value: Any) -> Any:
    """Read a size such as `224`, `64x264` or a pair of numbers as a height and a width."""
    sides = re.split(r"\s*[xX×,]\s*", str(value).strip()) if isinstance(value, str | int) else list(_several(value))
    if len(sides) not in (1, 2) or not all(str(side).isdecimal() and int(side) for side in sides):
        raise ValueError("write the height and width, such as 64x264")
    if max(map(int, sides)) > MAX_SIDE:
        raise ValueError(f"the limit is {MAX_SIDE} pixels a side")
    return int(sides[0]), int(sides[-1])


def _with_unit(value: Any) -> Any:
    """Respell an amount of memory for pydantic, which lacks SLURM's `8G`. Refuse a bare 8, which may mean 8GB."""
    if isinstance(value, str) and not value.strip()[-1:].isalpha():
        raise ValueError("write an amount with its unit, such as 2GiB or 500MB")
    return value.strip().lower().removesuffix("b") + "b" if isinstance(value, str) else value


def _devices(value: Any) -> Any:
    """Read `--devices` as `auto`, as a number of devices, or as a list of the GPUs' indices."""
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
    """Repeat a single value for each of the three colour channels."""
    values = _several(value)
    return values * 3 if len(values) == 1 else values


def _rising(values: tuple[float, float]) -> tuple[float, float]:
    """Refuse a range whose first value is not the lower one."""
    if not values[0] < values[1]:
        raise ValueError("give the lower value first")
    return values


def _not_falling(values: tuple[float, float]) -> tuple[float, float]:
    """Refuse a window that ends before it begins."""
    if not values[0] <= values[1]:
        raise ValueError("such a window is empty. Give the earlier time first")
    return values


def _narrow(value: Any) -> Any:
    """Check a kind of features for `--save-features`. Raw features are refused, with what to use instead."""
    if _lower(value) == "raw":
        raise ValueError(
            "raw features never leave the device. Their coordinates lose nothing for a linear method: see "
            "Results.coordinates, or export --what coordinates"
        )
    return _lower(value)


def _logger(value: Any) -> Any:
    """Accept `wandb`, `mlflow` or a Lightning logger, and refuse anything else."""
    if _lower(value) not in ("wandb", "mlflow") and not hasattr(value, "log_metrics"):
        raise ValueError("give wandb, mlflow or, from Python, a Lightning logger. TensorBoard and CSV are always on")
    return _lower(value)


def _pairs(value: Any) -> Any:
    """Read words of the form `NAME=VALUE` as a dict."""
    if isinstance(value, Mapping):
        return value
    if not all("=" in str(word) for word in _several(value)):
        raise ValueError("write each as two words with = between them, such as who=subject")
    pairs = [str(word).rsplit("=", 1) for word in _several(value)]
    _distinct([name for name, _ in pairs])
    return dict(pairs)


def _writable(text: str) -> str:
    """Refuse a text that no table or file could hold."""
    check_text("The text", [text])
    return text


T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(_several), Field(min_length=1)]
Distinct = Annotated[Several[T], AfterValidator(_distinct)]
Word = Annotated[T, BeforeValidator(_lower)]
Text = Annotated[str, BeforeValidator(_text), Field(min_length=1), AfterValidator(_writable)]
Name = Annotated[Text, AfterValidator(composed)]
Role = Word[Literal["stimulus", "subject", "area", "repeat", "time", "other"]]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Size = Annotated[tuple[int, int], BeforeValidator(_size)]
ThreeOf = Annotated[tuple[T, T, T], BeforeValidator(_triple)]
Band = Word[Literal["ci", "sem"]]
Fill = Word[Literal["mirror", "wrap", "grey"]]
LabelCase = Word[Literal["keep", "ignore"]]
Interval = Annotated[tuple[float, float], AfterValidator(_rising)]
Window = Annotated[tuple[float, float], AfterValidator(_not_falling)]
NarrowFeatures = Annotated[Literal["pooled", "cls"], BeforeValidator(_narrow)]
Devices = Annotated[Any, BeforeValidator(_devices)]
Memory = Annotated[ByteSize, BeforeValidator(_with_unit), Field(gt=0)]
LoggerChoice = Annotated[Any, AfterValidator(_logger)]
NamedValues = Annotated[dict[Name, T], BeforeValidator(_pairs)]
Roles = NamedValues[Role]
