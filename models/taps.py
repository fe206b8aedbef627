"""Hooks on the points of a forward pass."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

import torch

from invariscope.errors import InputError
from invariscope.models.descriptions import Backbone, Point

Listener = Callable[[torch.Tensor], None]


class _LastTap(BaseException):
    """Leaves a forward pass. StopIteration would end Lightning's whole loop, as a success."""


def first_tensor(value: Any) -> torch.Tensor | None:
    """Pick a module's main result out of a tuple or a dict. A list of several branches has none, and gives None."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple) or (isinstance(value, list) and len(value) == 1):
        return next((item for item in value if isinstance(item, torch.Tensor)), None)
    return None


def tap(module: torch.nn.Module, listeners: Iterable[tuple[Point, Listener]]) -> ExitStack:
    """Hook the points for one forward pass, until the stack is closed.

    A listener must be done with its tensor when it returns: an in-place ReLU may overwrite it next.
    """
    stack = ExitStack()
    for point, listener in listeners:
        hook = _hook(point, listener)
        target = module.get_submodule(point.path)
        if point.side == "input":
            stack.callback(target.register_forward_pre_hook(hook, with_kwargs=True).remove)
        else:
            stack.callback(target.register_forward_hook(hook, with_kwargs=True).remove)
    return stack


def _hook(point: Point, listener: Listener) -> Callable[..., None]:
    """Make the forward hook, or pre-hook, that gives a listener the tensor at one point."""
    calls = itertools.count()

    def hook(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], *output: Any) -> None:
        """Count the module's calls, and at the point's own call hand its input or output to the listener."""
        if next(calls) == point.call:
            tensor = first_tensor(output[0] if output else (*args, *kwargs.values()))
            if tensor is None:
                raise InputError(f"The module {point.path!r} gives a tensor for some images only.")
            _call_listener(listener, tensor)

    return hook


def _call_listener(listener: Listener, tensor: torch.Tensor) -> None:
    """Call a listener. This is a function of its own so that a traceback shows where the network's code ends."""
    listener(tensor)


def is_listener_frame(frame: FrameType) -> bool:
    """Say whether a traceback leaves the network's code at this frame, and enters a listener's."""
    return frame.f_code is _call_listener.__code__


def run_to(backbone: Backbone, images: torch.Tensor, last: Point) -> None:
    """Run a forward pass that ends at the point `last`, after the listeners that are already hooked there."""

    def stop(activation: torch.Tensor) -> None:
        """End the forward pass here, so that no later layer runs."""
        raise _LastTap

    with tap(backbone.module, [(last, stop)]), suppress(_LastTap):
        backbone(images)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """Give the module that `torch.compile` has wrapped, or the module itself if it is not compiled."""
    return getattr(module, "_orig_mod", module)


def eager() -> AbstractContextManager[Any]:
    """Make compiled code run uncompiled within a `with`, since it does not see hooks that were added later."""
    stance: AbstractContextManager[Any] = torch.compiler.set_stance("force_eager")
    return stance


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Put a module into evaluation mode within a `with`, and afterwards give each part its own mode again."""
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training
