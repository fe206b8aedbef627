"""The records that describe a backbone, whichever library it comes from."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from invariscope.config.preprocessing import Preprocessing
from invariscope.errors import InputError

Triple = tuple[float, ...]


class Point(NamedTuple):
    """A place in the forward pass: what goes into, or comes out of, one call of a module."""

    path: str
    side: Literal["input", "output"] = "output"
    call: int = 0


@dataclass(frozen=True)
class Layout:
    """What each axis of an activation is."""

    axes: str
    """N for the batch, C for channels, and H, W or T for positions."""
    leading: int = 0
    """How many class, register or distillation tokens come before the patches."""
    cls: int | None = None
    """The class token's position among them."""
    tokens: bool = False
    """Whether positions are tokens, to be standardised, and not the cells of a feature map."""
    grid: tuple[int, int] | None = None
    """The height and width that the positions fill, row by row, where that is known."""

    def __str__(self) -> str:
        """Spell the layout as `--layout` takes it, such as `NTC+cls+4`."""
        others = self.leading - (self.cls is not None)
        return self.axes + ("" if self.cls is None else "+cls") + (f"+{others}" if others else "")

    def arrange(self, activation: torch.Tensor) -> torch.Tensor:
        """Reshape an activation to (B, positions, C), with any leading tokens among the positions.

        For tokens and for `channels_last` maps this is a view. The order of the values does not depend on the memory
        format, so slices from any pass fit together.
        """
        if activation.ndim == 1:  # a network's `squeeze()` took the batch axis of one image
            activation = activation[None]
        moved = activation.movedim((self.axes.index("N"), self.axes.index("C")), (0, -1))
        return moved.reshape(moved.shape[0], -1, moved.shape[-1])

    def patches(self, shape: Sequence[int]) -> int:
        """Count the positions in an activation of this shape, without the leading tokens."""
        return math.prod(n for n, axis in zip(shape, self.axes, strict=True) if axis not in "NC") - self.leading


class NamedChannels(NamedTuple):
    """The names of a layer's channels, where they stand for something such as recorded neurons."""

    names: Sequence[str]
    scores: Sequence[float]
    """How well each channel matches what it stands for."""


@dataclass(frozen=True)
class Layer:
    """One place in a network whose output is measured.

    Attributes:
        name: what tables and figures call it.
        depth: its position among the layers of the granularity, from 0 for the first to 1 for the last.
    """

    name: str
    point: Point
    layout: Layout
    shape: tuple[int, ...]
    """The shape of its activation for a batch of one image."""
    depth: float = 0.0
    step: Literal["", "attends", "subsamples"] = ""
    """What the network does between the layer before and this one."""
    step_from: float = 0.0
    """The depth of the layer before, chosen or not."""
    channels: NamedChannels | None = field(default=None, compare=False, repr=False)
    is_embedding: bool = field(default=False, compare=False, repr=False)
    """Whether this is the output of a network that has no classifier, such as CLIP's image tower."""

    def check_batch(self, activation: torch.Tensor, n_images: int) -> None:
        """Refuse an activation that is not of the whole batch, each image once.

        `squeeze()` may have taken that axis.
        """
        if activation.ndim == len(self.shape) and (found := activation.shape[self.layout.axes.index("N")]) != n_images:
            raise InputError(
                f"The layer {self.name} got {found} images for a batch of {n_images}. The network must run once on the "
                "whole batch, without splitting it or stacking views of it.\nFor a network that splits its batch, pass "
                "a --batch-size that it does not split. For stacked views, run the plain images through it first."
            )

    @property
    def positions(self) -> int:
        """The number of patches, or of cells in its feature map."""
        return self.layout.patches(self.shape)

    @property
    def widths(self) -> dict[str, int]:
        """The kinds of features that this layer has, and how many values each holds."""
        channels = self.shape[self.layout.axes.index("C")]
        kinds = {"pooled": channels, "raw": channels * self.positions}
        return kinds if self.layout.cls is None else kinds | {"cls": channels}


@dataclass(frozen=True)
class ModelSpec:
    """What it takes to build a backbone. The fields are those of a config's entry."""

    model: Any
    weights: str = "pretrained"
    args: Mapping[str, Any] = field(default_factory=dict)
    state_key: str | None = None
    size: tuple[int, int] | None = None
    fit: str = "stretch"
    mean: Triple | None = None
    std: Triple | None = None
    granularity: str = "block"
    layers: Sequence[str] | None = None
    layout: str | Mapping[str, str] | None = None
    seed: int = 0
    asked_layers: Sequence[str] = ()
    """The names of layers that measures need besides the chosen ones, such as `logits`."""


@dataclass(frozen=True)
class Backbone:
    """A module with its weights, before anything is known of its layers."""

    module: torch.nn.Module
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    keywords: Mapping[str, Any] = field(default_factory=dict)
    """Passed to every forward call."""
    missing: frozenset[str] = frozenset()
    """Weights that the checkpoint lacked, or held in another shape."""
    surplus: frozenset[str] = frozenset()
    """Weights of the checkpoint that have no place in the module."""
    named: Callable[[str], dict[str, Point]] | None = None
    """A granularity's layers, where a study names them; otherwise the probe finds them."""
    channels_last: bool = True
    source: str = ""
    """The library's name for the network and its pretrained weights."""
    layers: Sequence[Layer] = ()
    """Its only layers, if it states them itself. No probe then looks inside it."""
    description: str = ""
    """What a reader must know of it, in sentences for the page and the methods."""

    def __call__(self, images: torch.Tensor) -> Any:
        """Run the module on normalised (B, 3, H, W) images, in the memory format that its weights have."""
        memory_format = torch.channels_last if self.channels_last else torch.contiguous_format
        return self.module(images.contiguous(memory_format=memory_format), **self.keywords)
