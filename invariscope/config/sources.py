"""What can be said of a model from its name alone, before anything is loaded."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from invariscope.config import fitted_record as fitted
from invariscope.errors import InputError

KINDS = ("pooled", "raw", "cls")
"""The kinds of features, in the order in which tables list them."""
PIXELS = "pixels"
PRESET_NAMES = (
    *("alexnet", "vgg16", "resnet50", "vit", "dinov1", "dinov1-b8", "dinov3", "vit-ti-cifar", "resnet50-cifar"),
    PIXELS,
)


class Source(NamedTuple):
    """What a kind of model offers. The defaults describe an ordinary network."""

    features: tuple[str, ...] = KINDS
    """The kinds of features that it can have. A layer may lack some of them, as a CNN's lacks a class token."""
    has_untrained_twin: bool = True
    """Whether it can be built with random weights, as its own control."""
    is_pixel_baseline: bool = False
    """Whether it is the image itself, with no weights and no normalisation."""
    builder: str = ""
    """The `MODULE:NAME` of the function that builds it, if that is no preset's and no library's."""
    defaults: Mapping[str, Any] = {}
    """The options that it has unless the user sets them."""


_SOURCES = {PIXELS: Source(features=("raw",), has_untrained_twin=False, is_pixel_baseline=True)}


def source_of(model: Any) -> Source:
    """Describe what `--model` names, which may also be a torch module. A folder must be given by its absolute path."""
    if not isinstance(model, str):
        return Source()
    if Path(model).is_absolute() and fitted.holds_model(Path(model)):
        return Source(has_untrained_twin=False, builder=fitted.BUILDER, defaults=fitted.default_options(Path(model)))
    return _SOURCES.get(model, Source())


def folder_of(model: Any, base: Path) -> Path | None:
    """Find the folder that `--model` names, if that holds a model. Refuse a name that is also a preset's."""
    if not isinstance(model, str | os.PathLike) or not fitted.holds_model(folder := base / os.path.expanduser(model)):  # noqa: PTH111
        return None
    if isinstance(model, str) and (model in PRESET_NAMES or model.startswith(("timm/", "torchvision/", "hf/"))):
        raise InputError(
            f"{model} names a network, and also a folder here that holds a model.\n"
            f"For the folder, pass --model ./{model}. For the network, rename the folder."
        )
    return folder
