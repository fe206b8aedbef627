"""On a CPU, a convolution runs as one operation with the batch norm, the shortcut and the ReLU that follow it.

Linear layers go through oneDNN too, on the processors where that is faster.

Nothing here is inferred from watching the network run. These rules make it safe by construction:

- Only a network that is made wholly of the libraries' own modules is fused. A user's code could change any weight
  or call any layer, so a network that holds some runs exactly as it is.
- Only blocks whose `forward` is written out below are fused.
- A module with a hook on it is always called itself. That includes every measured layer.
- The fused ReLU would turn NaN into 0. So a bound on the values goes along a block, and the plain modules run
  wherever a value could be NaN or overflow.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as torch_module

from invariscope import cpu

_LIBRARIES = ("torch.nn.modules.", "torchvision.models.", "torchvision.ops.", "timm.", "transformers.", "invariscope.")
_SAFE_SIZE = 1e32
"""No float32 sum overflows while the sum of its terms' sizes stays below this, even on Winograd's way to it."""

# The submodules that each block calls, in order. At `+` it adds its input, after passing that through `downsample`.
_BLOCKS = {
    "torchvision.models.resnet.BasicBlock": "conv1 bn1 relu conv2 bn2 + relu",
    "torchvision.models.resnet.Bottleneck": "conv1 bn1 relu conv2 bn2 relu conv3 bn3 + relu",
    "timm.models.resnet.BasicBlock": "conv1 bn1 drop_block act1 aa conv2 bn2 se drop_path + act2",
    "timm.models.resnet.Bottleneck": "conv1 bn1 act1 conv2 bn2 drop_block act2 aa conv3 bn3 se drop_path + act3",
    "transformers.models.resnet.modeling_resnet.ResNetConvLayer": "convolution normalization activation",
    "transformers.models.resnet.modeling_resnet.ResNetShortCut": "convolution normalization",
}


class _Shortcut(NamedTuple):
    """The place in a block where its input is added."""

    downsample: nn.Module | None

    def of(self, block_input: torch.Tensor) -> torch.Tensor:
        """Compute what is added at this place: the block's input, downsampled if the block does that."""
        return block_input if self.downsample is None else self.downsample(block_input)


_Part = nn.Module | _Shortcut
_Operation = cpu.FusedConvolution | cpu.WinogradConvolution


def can_fuse(network: nn.Module) -> bool:
    """Say whether a network may be fused: it has layers that gain, no hooks, and only the libraries' own code."""
    modules = list(network.modules())
    is_library_code = all(
        type(module).__module__.startswith(_LIBRARIES)
        and getattr(module.forward, "__module__", "").startswith(_LIBRARIES)
        and not _is_hooked(module)
        for module in modules
    )
    has_onednn = bool(torch.backends.mkldnn.is_available())
    gains = any(type(module) is nn.Conv2d or is_slow_linear(module) for module in modules)
    return has_onednn and is_library_code and gains


def is_slow_linear(module: nn.Module) -> bool:
    """Say whether this is a linear layer that oneDNN would run faster than PyTorch does."""
    return type(module) is nn.Linear and cpu.onednn_outruns_blas()


class Fusion:
    """Holds a fused `forward` for each known block of a network. The weights must not change while it is in use.

    `allowed` lists the paths of the convolutions that may be fused, and of the linear layers that may go through
    oneDNN. By default those are all convolutions, and no linear layer.

    Attributes:
        used: the paths of the convolutions that have run fused so far.
    """

    def __init__(self, network: nn.Module, allowed: Collection[str] | None = None) -> None:
        paths = {module: path for path, module in network.named_modules() if allowed is None or path in allowed}
        self.used: list[str] = []
        self._forwards: dict[nn.Module, Callable[..., Any]] = {}
        if paths and can_fuse(network):
            for block in network.modules():
                if "forward" in vars(block):
                    continue
                steps = list(_steps(_parts_of(block), paths))
                if any(isinstance(step, _FusedStep) for step in steps):
                    self._forwards[block] = _FusedBlock(steps, self.used)
                elif allowed is not None and block in paths and is_slow_linear(block):
                    self._forwards[block] = partial(fast_linear, block)

    @property
    def weight_bytes(self) -> int:
        """The memory of the copies of the weights that have been made so far. Winograd's are four times as large."""
        blocks = [block for block in self._forwards.values() if isinstance(block, _FusedBlock)]
        steps = [step for block in blocks for step in block.steps if isinstance(step, _FusedStep)]
        copies = {cpu.FusedConvolution: 1, cpu.WinogradConvolution: 4}
        return sum(copies[type(step.operation)] * step.convolution.weight.nbytes for step in steps if step.operation)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Run the blocks fused inside the `with`, and give them back their own `forward` afterwards."""
        with ExitStack() as undo:
            for block, forward in self._forwards.items():
                vars(block)["forward"] = forward
                undo.callback(vars(block).pop, "forward")
            yield


def _parts_of(block: Any) -> list[_Part]:
    """List what a block's `forward` calls, in order. The list is empty for a block whose code is not known."""
    kind = type(block)
    if kind.forward is nn.Sequential.forward:
        return list(block)
    names = _BLOCKS.get(f"{kind.__module__}.{kind.__qualname__}", "").split()
    parts = [_Shortcut(block.downsample) if name == "+" else getattr(block, name, None) for name in names]
    return [part for part in parts if part is not None]


def _is_hooked(module: nn.Module) -> bool:
    """Say whether any forward hook would run when this module is called."""
    everywhere = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks  # noqa: SLF001
    return bool(everywhere or module._forward_hooks or module._forward_pre_hooks)  # noqa: SLF001


def _steps(parts: Sequence[_Part], paths: dict[nn.Module, str]) -> Iterator["_Part | _FusedStep"]:
    """Join each convolution with the batch norm, shortcut and ReLU that follow it, as far as they do."""
    rest = list(parts)
    while rest:
        first = rest.pop(0)
        is_plain = type(first) is nn.Conv2d and first.padding_mode == "zeros" and not isinstance(first.padding, str)
        if not is_plain or isinstance(first, _Shortcut) or first not in paths:
            yield first
            continue
        joined: list[_Part] = [first]
        for kind in (nn.BatchNorm2d, _Shortcut, nn.ReLU):
            following = next((n for n, part in enumerate(rest) if type(part) is not nn.Identity), None)
            if following is not None and type(rest[following]) is kind:
                joined += rest[: following + 1]
                del rest[: following + 1]
        yield _FusedStep(paths[first], joined)


def _call(part: _Part, maps: Any, block_input: Any) -> Any:
    """Apply one part of a block in the ordinary way: call a module, or add the shortcut."""
    return maps + part.of(block_input) if isinstance(part, _Shortcut) else part(maps)


def _size_bound(maps: torch.Tensor) -> float:
    """Compute an upper bound on the absolute values of (B, C, H, W) maps. It is NaN or infinite if any value is."""
    values = maps.permute(0, 2, 3, 1).flatten()
    return math.sqrt(values @ values)


def _is_plain_float32(values: Any) -> bool:
    """Say whether this is an ordinary float32 tensor on the CPU, which no gradient or autocast is to follow."""
    return (
        type(values) in (torch.Tensor, nn.Parameter)
        and (values.is_cpu, values.dtype, values.layout) == (True, torch.float32, torch.strided)
        and not (values.is_nested or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    )


def fast_linear(layer: Any, input: Any) -> torch.Tensor:
    """Stand in for a linear layer's `forward`, whose argument is called `input` too. The weights are not copied."""
    is_suited = _is_plain_float32(input) and _is_plain_float32(layer.weight) and input.ndim > 1 and input.numel() > 0
    linear = cpu.onednn_linear if is_suited else nn.functional.linear
    return linear(input, layer.weight, layer.bias)


class _FusedStep:
    """A convolution and the parts that were joined to it. The weights are folded when they are first needed."""

    def __init__(self, path: str, parts: Sequence[Any]) -> None:
        self.path = path
        self.parts = parts
        self.convolution = parts[0]
        by_kind = {type(part): part for part in parts}
        self.norm = by_kind.get(nn.BatchNorm2d)
        self.shortcut = by_kind.get(_Shortcut)
        self.relu = nn.ReLU in by_kind
        self.operation: _Operation | None = None
        self.gain = self.offset = math.nan
        """No output is larger than `gain` times the largest input, plus `offset`."""

    def takes(self, maps: Any) -> bool:
        """Say whether the fused operation may run on these maps, with the modules as they are now."""
        modules = [part for part in self.parts if isinstance(part, nn.Module)]
        return (
            _is_plain_float32(maps)
            and maps.ndim == 4
            and maps.is_contiguous(memory_format=torch.channels_last)
            and maps.shape[1] == self.convolution.in_channels
            and min(self.output_shape(maps)) > 0
            and not any(module.training or _is_hooked(module) for module in modules)
            and (self.norm is None or self.norm.running_var is not None)
        )

    def output_shape(self, maps: torch.Tensor) -> tuple[int, ...]:
        """Compute the shape (B, C, H, W) that the convolution gives for these input maps."""
        convolution = self.convolution
        axes = zip(
            maps.shape[2:],
            convolution.padding,
            convolution.dilation,
            convolution.kernel_size,
            convolution.stride,
            strict=True,
        )
        sides = [(side + 2 * pad - gap * (kernel - 1) - 1) // stride + 1 for side, pad, gap, kernel, stride in axes]
        return len(maps), convolution.out_channels, *sides

    def folded(self, input_shape: torch.Size) -> _Operation:
        """Return the fused operation. The first call folds the batch norm into the convolution's weights."""
        if self.operation is None:
            weight = self.convolution.weight
            bias = self.convolution.bias
            norm = self.norm
            if norm is not None:
                statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                weight, bias = nn.utils.fuse_conv_bn_weights(weight, bias, *statistics)
            self.gain = float(weight.abs().sum((1, 2, 3)).max())
            self.offset = 0.0 if bias is None else float(bias.abs().max())
            if cpu.WinogradConvolution.suits(self.convolution, input_shape):
                self.operation = cpu.WinogradConvolution(weight, bias)
            else:
                self.operation = cpu.FusedConvolution(self.convolution, weight, bias, input_shape)
        return self.operation


class _FusedBlock:
    """Stands in for the `forward` of one block, and runs each step fused where a bound on the values shows it safe."""

    def __init__(self, steps: Sequence[_Part | _FusedStep], used: list[str]) -> None:
        self.steps = steps
        self._used = used

    def __call__(self, block_input: Any) -> Any:
        maps = block_input
        bound: float | None = None
        input_bound: float | None = None
        for position, step in enumerate(self.steps):
            if isinstance(step, _FusedStep) and step.takes(maps):
                if bound is None or not bound < math.sqrt(_SAFE_SIZE):  # it grows much faster than the values do
                    bound = _size_bound(maps)
                input_bound = input_bound if position else bound
                maps, bound = self._run(step, maps, bound, block_input, input_bound)
            else:
                for part in step.parts if isinstance(step, _FusedStep) else [step]:
                    maps = _call(part, maps, block_input)
                    bound = None
        return maps

    def _run(
        self, step: _FusedStep, maps: torch.Tensor, bound: float, block_input: Any, input_bound: float | None
    ) -> tuple[torch.Tensor, float | None]:
        """Run one step, fused unless its values could overflow. Return the new maps, and a bound on them or None."""
        operation = step.folded(maps.shape)
        shortcut = None
        bound = step.gain * bound + step.offset
        if step.shortcut is not None:
            shortcut = step.shortcut.of(block_input)
            if shortcut.shape != step.output_shape(maps):
                bound = math.nan
            else:
                bound += input_bound if shortcut is block_input and input_bound is not None else _size_bound(shortcut)
        if not bound < _SAFE_SIZE:
            for part in step.parts:
                maps = part(maps) if shortcut is None or part is not step.shortcut else maps + shortcut
            return maps, None
        if step.path not in self._used:
            self._used.append(step.path)
        return operation(maps, shortcut, step.relu), bound
