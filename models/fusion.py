"""A frozen network's convolutions, made one operation with the batch norm, addition and ReLU that follow them.

Nothing is fused across a measured layer. The weights stay as they are: fused modules only get another `forward`.
"""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from invariscope.models.discovery.axes import tensors_in
from invariscope.models.records import Backbone, Layer
from invariscope.models.taps import run_to, tap

_ONEDNN = torch.ops.mkldnn
_SHAPE_QUERIES = {"dim", "size", "__len__", "is_contiguous", "numel"}
# oneDNN's ReLU turns NaN into 0, so it is fused only where nothing before it could have made one.
_NEVER_NAN = {"conv2d", "batch_norm", "relu", "relu_", "add", "add_", "cat", "max_pool2d", "avg_pool2d", "dropout"}


class Fusion(NamedTuple):
    """Module paths. The last two are empty where there is no such module to fuse."""

    convolution: str
    norm: str
    relu: str
    adds: bool = False
    """Whether a shortcut is added before the ReLU."""


class _Read(NamedTuple):
    operation: str
    module: str
    readers: list["_Read"]
    """Of its result."""
    tame: bool


class _Readers(TorchFunctionMode):
    """Finds, for each convolution's result, every operation that reads it."""

    def __init__(self) -> None:
        super().__init__()
        self.readers = WeakTensorKeyDictionary()
        self.convolutions: list[_Read] = []
        self.running, self.tame = [""], True

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, result = getattr(func, "__name__", ""), func(*args, **(kwargs or {}))
        outputs = list(tensors_in(result))
        if name not in _SHAPE_QUERIES and (outputs or name != "__get__"):
            self.tame &= name in _NEVER_NAN or name == "contiguous"
            read = self.note(name, (args, kwargs))
            self.readers.update((output, read.readers) for output in outputs)
            self.convolutions += [read] if name == "conv2d" else []
        return result

    def note(self, name: str, inputs: Any) -> _Read:
        read = _Read(name, self.running[-1], [], self.tame)
        for tensor in tensors_in(inputs):
            self.readers.get(tensor, []).append(read)
        return read


def find_fusions(backbone: Backbone, layers: Sequence[Layer], images: torch.Tensor) -> list[Fusion]:
    """The candidates, from a forward pass to the last layer."""
    modules, calls, mode = dict(backbone.module.named_modules()), Counter[str](), _Readers()

    def enter(path: str, *_: Any) -> None:
        mode.running.append(path)
        calls[path] += 1

    def leave(*_: Any) -> None:
        mode.running.pop()

    def tapped(activation: torch.Tensor) -> None:
        mode.note("tap", activation)

    with tap(backbone.module, [(layer.point, tapped) for layer in layers]) as hooks, torch.no_grad():
        for path, module in modules.items():
            hooks.callback(module.register_forward_pre_hook(functools.partial(enter, path)).remove)
            hooks.callback(module.register_forward_hook(leave).remove)
        with mode:
            run_to(backbone, images, layers[-1].point)

    def only_reader(read: _Read, operations: tuple[str, ...], kind: type[nn.Module]) -> _Read | None:
        (reader,) = read.readers if len(read.readers) == 1 else (None,)
        return reader if reader and reader.operation in operations and _is_plain(modules[reader.module], kind) else None

    fusions, sums = [], set()
    for convolution in mode.convolutions:
        module = modules[convolution.module]
        if _is_plain(module, nn.Conv2d) and calls[convolution.module] == 1 and module.padding_mode == "zeros":
            norm = only_reader(convolution, ("batch_norm",), nn.BatchNorm2d)
            norm = norm if norm and calls[norm.module] == 1 and modules[norm.module].running_var is not None else None
            last = norm or convolution
            adds = [read.operation for read in last.readers] in (["add"], ["add_"]) and id(last.readers[0]) not in sums
            if adds:
                last = last.readers[0]
                sums.add(id(last))
            relu = only_reader(last, ("relu", "relu_"), nn.ReLU) if last.tame else None
            if not isinstance(module.padding, str):
                fusions.append(
                    Fusion(convolution.module, norm.module if norm else "", relu.module if relu else "", adds)
                )
    return fusions


def fused(network: nn.Module, fusions: Sequence[Fusion]) -> ExitStack:
    """The network computes the same with fewer operations, until the stack is closed."""
    forwards: dict[nn.Module, Callable[[torch.Tensor], Any]] = {}
    for paths in fusions:
        convolution: Any = network.get_submodule(paths.convolution)
        norm, relu = (network.get_submodule(path) if path else None for path in paths[1:3])
        forwards[convolution] = _FusedConvolution(convolution, norm, relu is not None, paths.adds)
        if norm is not None:
            forwards[norm] = lambda maps: maps
        if relu is not None:
            forwards[relu] = functools.partial(_unless_rectified, relu.forward)
    stack = ExitStack()
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
        stack.callback(vars(module).pop, "forward")
    return stack


def _is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    return type(module) is kind and "forward" not in vars(module)


def _unless_rectified(forward: Callable[[torch.Tensor], torch.Tensor], maps: torch.Tensor) -> torch.Tensor:
    """One ReLU module may serve several places, of which only some are fused."""
    return maps if vars(maps).pop("rectified", False) else forward(maps)


class _Pending:
    """Stands for a convolution's result until the shortcut is added to it."""

    def __init__(self, finish: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._finish = finish

    def __add__(self, shortcut: torch.Tensor) -> torch.Tensor:
        return self._finish(shortcut)

    __radd__ = __add__


class _FusedConvolution:
    """Its weights are made at the first call, so a pass pays only for the layers that it reaches."""

    def __init__(self, convolution: Any, norm: Any, relu: bool, adds: bool) -> None:
        self.convolution, self.norm, self.relu, self.adds = convolution, norm, relu, adds
        self.how = convolution.padding, convolution.stride, convolution.dilation, convolution.groups
        self.weights: tuple[torch.Tensor, torch.Tensor | None] | None = None

    def __call__(self, maps: torch.Tensor) -> torch.Tensor | _Pending:
        if self.weights is None:
            weight, bias = self._folded()
            if maps.is_cpu and torch.backends.mkldnn.is_available() and maps.stride(1) == 1:
                weight = _ONEDNN._reorder_convolution_weight(weight, *self.how, maps.shape)  # noqa: SLF001
            self.weights = weight, bias
        if not self.weights[0].is_mkldnn:
            padding, stride, dilation, groups = self.how
            return torch.conv2d(maps, *self.weights, stride, padding, dilation, groups)
        return _Pending(functools.partial(self._in_onednn, maps)) if self.adds else self._in_onednn(maps)

    def _in_onednn(self, maps: torch.Tensor, shortcut: torch.Tensor | None = None) -> torch.Tensor:
        assert self.weights
        convolve, after = _ONEDNN._convolution_pointwise, "relu" if self.relu else None  # noqa: SLF001
        if shortcut is None:
            result: torch.Tensor = convolve(maps, *self.weights, *self.how, after or "none", [], "")
        else:
            result = convolve.binary(maps, shortcut, *self.weights, *self.how, "add", None, after, [], None)
        vars(result)["rectified"] = self.relu
        return result

    def _folded(self) -> tuple[torch.Tensor, torch.Tensor | None]:
        own, norm = self.convolution, self.norm
        if norm is None:
            return own.weight, own.bias
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        return nn.utils.fuse_conv_bn_weights(own.weight, own.bias, *statistics)
