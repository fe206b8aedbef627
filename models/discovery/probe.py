"""Traces two forward passes on noise, which show which modules run, in which order, and with which axes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from invariscope.models.descriptions import Backbone, Point
from invariscope.models.discovery.axes import AxisTracker, Mark, TokenSequence
from invariscope.models.taps import first_tensor


@dataclass
class Seen:
    """Describes the tensor that was seen at one point of the forward pass."""

    point: Point
    shape: tuple[int, ...]
    mark: Mark
    clock: int
    """The number of PyTorch operations that had run by then."""
    order: int
    """Its position among all the tensors that were seen."""
    batch: int | None = None
    """The axis that grows with the batch, one for one."""


@dataclass
class Call:
    """One call of a module, with its input, its output and the calls that it made in turn."""

    path: str
    module: torch.nn.Module
    input: Seen | None
    output: Seen | None = None
    children: list["Call"] = field(default_factory=list)

    def walk(self) -> Iterator["Call"]:
        """Yield the calls inside this one and then this call itself, which is the order in which they finish."""
        for child in self.children:
            yield from child.walk()
        yield self


@dataclass(frozen=True)
class Trace:
    """All that a probe learnt about a network's forward pass. `AxisTracker` describes the fields that it fills."""

    root: Call
    points: dict[Point, Seen]
    size: tuple[int, int]
    grids: set[int]
    maps: list[tuple[int, ...]]
    sequences: dict[int, TokenSequence]
    patch: tuple[int, ...] | None
    first_use: dict[str, int]

    def weights_until(self, point: Point) -> list[str]:
        """List the names of the weights that the forward pass has read by the time it reaches a point."""
        return [name for name, clock in self.first_use.items() if clock <= self.points[point].clock]


def noise(count: int, size: tuple[int, int], module: torch.nn.Module) -> torch.Tensor:
    """Make `count` images of noise on the module's device.

    They are the same each time, and differ in brightness too.
    """
    images = torch.randn(count, 3, *size, generator=torch.Generator().manual_seed(0))
    images += torch.arange(count).view(-1, 1, 1, 1) / 4
    return images.to(next(module.parameters(), images).device)


def probe(backbone: Backbone, size: tuple[int, int]) -> Trace:
    """Trace a network's forward pass on noise images of this size.

    It runs on a batch of 2 and on one of 3, which tells the batch axis from another axis of the same length. The last
    two images of the second batch differ only in their top right quarter, which shows the order of tokens.
    """
    images = noise(3, size, backbone.module)
    images[2] = images[1]
    images[2, :, : size[0] // 2, size[1] // 2 :] *= -1
    trace = _trace(backbone, images[:2].clone())
    larger = _trace(backbone, images)
    for point, seen in trace.points.items():
        other = larger.points[point].shape if point in larger.points else ()
        if len(other) == len(seen.shape):
            changed = [(axis, a, b) for axis, (a, b) in enumerate(zip(seen.shape, other, strict=True)) if a != b]
            if len(changed) == 1 and changed[0][1:] == (2, 3):
                seen.batch = changed[0][0]
                seen.mark = seen.mark._replace(change=larger.points[point].mark.change)
    trace.sequences.update(larger.sequences | trace.sequences)
    return trace


def _trace(backbone: Backbone, images: torch.Tensor) -> Trace:
    """Run one forward pass with hooks on every module, and record all the calls and their tensors."""
    tracker = AxisTracker(backbone.module, images)
    points: dict[Point, Seen] = {}
    counts: Counter[str] = Counter()
    outside = Call("", backbone.module, None)
    running = [(outside, 0)]

    def see(point: Point, value: Any) -> Seen | None:
        """Record the first floating-point tensor in a module's input or output, if there is one."""
        tensor = first_tensor(value)
        if tensor is None or not tensor.is_floating_point():
            return None
        mark = tracker.marks.get(tensor, Mark(None, -1))
        points[point] = Seen(point, tuple(tensor.shape), mark, tracker.clock, len(points))
        return points[point]

    def enter(path: str, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record that a module's call begins, inside the call that is running."""
        call = Call(path, module, see(Point(path, "input", counts[path]), (*args, *kwargs.values())))
        running[-1][0].children.append(call)
        running.append((call, counts[path]))
        counts[path] += 1

    def leave(path: str, module: torch.nn.Module, args: tuple[Any, ...], output: Any) -> None:
        """Record the output of the call that has just ended."""
        call, count = running.pop()
        call.output = see(Point(path, "output", count), output)

    with ExitStack() as hooks, torch.no_grad():
        for path, module in backbone.module.named_modules():
            hooks.callback(module.register_forward_pre_hook(partial(enter, path), with_kwargs=True).remove)
            hooks.callback(module.register_forward_hook(partial(leave, path)).remove)
        with tracker:
            backbone(images)
    for seen in points.values():
        if seen.mark.channel is None and seen.mark.serial in tracker.convolved and len(seen.shape) == 4:
            seen.mark = seen.mark._replace(channel=1)
    state = backbone.module.state_dict(keep_vars=True)
    first_use = {name: tracker.first_use[id(value)] for name, value in state.items() if id(value) in tracker.first_use}
    size = images.shape[2], images.shape[3]
    return Trace(
        outside.children[0], points, size, tracker.grids, tracker.maps, tracker.sequences, tracker.patch, first_use
    )
