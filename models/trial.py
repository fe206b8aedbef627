"""A trial of the chosen layers on noise: what they cost, and whether an image's values are its own."""

import itertools
import math
import pickle
import random
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from invariscope.errors import InputError
from invariscope.models.descriptions import Backbone, Layer
from invariscope.models.discovery.axes import tensors_in
from invariscope.models.discovery.probe import noise
from invariscope.models.fusion import Fusion, can_fuse, fast_linear, is_slow_linear
from invariscope.models.taps import run_to, tap

_MOST_COMPARED_BYTES = 2**28
"""The most that one image's layers may take. A larger network is not fused, since the check holds them all."""


@dataclass(frozen=True)
class Trial:
    """What running a backbone on noise has shown."""

    peak_bytes: int
    """The most memory that one image's activations take at one time."""
    reach: dict[str, float]
    """The arithmetic that it takes to reach each layer, as a share of that to reach the last."""
    fingerprint: dict[str, float]
    """A number from each layer's response, which shows an edit to the network's code."""
    flops: int = 0
    """The arithmetic for one image, up to the last layer."""
    fused: Sequence[str] = ()
    """The paths of the convolutions that may run fused on a CPU, and of the linear layers that may use oneDNN."""
    repeats: Sequence[str] = ()
    """The layers whose values are those of the layer before."""
    largest_bytes: int = 1
    """The size of the largest activation of one image."""
    fused_bytes: int = 0
    """The memory of the fused convolutions' own copies of their weights."""


class _LiveBytes(TorchDispatchMode):
    """Counts, within a `with`, the bytes of the tensors that operations make and that are still alive."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.counted = {value.untyped_storage().data_ptr() for value in tensors_in(module.state_dict())}
        self.live = self.peak = self.largest = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        """Run one operation, and count the memory of each new tensor until it is freed."""
        result = func(*args, **(kwargs or {}))
        for storage in (tensor.untyped_storage() for tensor in tensors_in(result)):
            if storage.data_ptr() not in self.counted:
                self.counted.add(storage.data_ptr())
                self.live += storage.nbytes()
                self.largest = max(self.largest, storage.nbytes())
                weakref.finalize(storage, self._free, storage.data_ptr(), storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result

    def _free(self, address: int, size: int) -> None:
        """Stop counting a tensor's memory, which has just been freed."""
        self.counted.discard(address)
        self.live -= size


@torch.no_grad()
def try_out(backbone: Backbone, layers: Sequence[Layer]) -> Trial:
    """Run a backbone on noise to measure its layers' cost. Refuse one whose answer to an image can vary."""
    images = noise(3, backbone.preprocessing.size, backbone.module)
    state = _random_state(images.device)
    # The same batch size and place, so that only the company differs, and not the rounding.
    first, second = (_samples(backbone, layers, images[[other, 2]]) for other in (0, 1))
    unsteady = [
        f"The layer {name} answers differently" for name in first if not _agree(first[name], second[name], 1e-4)
    ]
    if unsteady or _random_state(images.device) != state:
        raise InputError(
            f"{[*unsteady, 'The network draws random numbers, and so may answer differently'][0]} to the same image, "
            "by chance or by what else is in the batch.\nTurn off what does so in eval mode: dropout, stochastic "
            "depth, masking, or norms with batch statistics."
        )
    flops: dict[str, int] = {}
    with FlopCounterMode(display=False) as counter, _LiveBytes(backbone.module) as memory:
        alone = _samples(backbone, layers, images[2:], lambda name: flops.update({name: counter.get_total_flops()}))
    total = max(flops.values())
    fused, fused_bytes = _checked_fusion(backbone, layers, images[2:])
    fused += _checked_linears(backbone, layers[-1], images[2:])
    return Trial(
        memory.peak,
        {name: count / total if total else 1.0 for name, count in flops.items()},
        {name: float(values.nan_to_num(0, 0, 0).abs().mean()) for name, values in alone.items()},
        total,
        fused,
        [b for a, b in itertools.pairwise(alone) if torch.equal(alone[a], alone[b])],
        max(1, memory.largest),
        fused_bytes,
    )


def _checked_fusion(backbone: Backbone, layers: Sequence[Layer], image: torch.Tensor) -> tuple[list[str], int]:
    """List the convolutions that may run fused, and give the memory that this takes.

    The list is empty unless every layer's values then stay the same.
    This is a second guard, against a library whose code has changed, and against PyTorch's private operators.
    """
    too_large = sum(4 * math.prod(layer.shape) for layer in layers) > _MOST_COMPARED_BYTES
    if too_large or not image.is_cpu or not can_fuse(backbone.module):
        return [], 0
    plain: dict[str, torch.Tensor] = {}
    agrees: dict[str, bool] = {}

    def keep(name: str, activation: torch.Tensor) -> None:
        """Keep a copy of one layer's output from the plain forward pass."""
        plain[name] = activation.clone()

    def compare(name: str, activation: torch.Tensor) -> None:
        """Note whether one layer's output in the fused pass agrees with the plain one."""
        agrees[name] = _agree(plain.pop(name), activation, 1e-5)

    def run(listener: Callable[[str, torch.Tensor], None]) -> None:
        """Run the image through the network, and give each layer's output to the listener."""
        with tap(backbone.module, [(layer.point, partial(listener, layer.name)) for layer in layers]):
            run_to(backbone, image, layers[-1].point)

    run(keep)
    fusion = Fusion(backbone.module)
    with suppress(Exception), fusion.applied():
        run(compare)
        return (fusion.used, fusion.weight_bytes) if not plain and all(agrees.values()) else ([], 0)
    return [], 0


def _checked_linears(backbone: Backbone, last: Layer, image: torch.Tensor) -> list[str]:
    """List the linear layers that may go through oneDNN. The list is empty unless each then gives the same values.

    Each is checked on its own input. A whole transformer amplifies any rounding, also float32's own, past the limit.
    """
    paths = {module: path for path, module in backbone.module.named_modules() if is_slow_linear(module)}
    if not (paths and image.is_cpu and can_fuse(backbone.module)):
        return []
    agreements: list[tuple[str, bool]] = []

    def compare(module: torch.nn.Module, arguments: Any, keywords: Any, output: torch.Tensor) -> None:
        agreements.append((paths[module], _agree(output, fast_linear(module, *arguments, **keywords), 1e-5)))

    with suppress(Exception), ExitStack() as hooks:
        for module in paths:
            hooks.enter_context(module.register_forward_hook(compare, with_kwargs=True))
        run_to(backbone, image, last.point)
        return list(dict(agreements)) if all(agrees for _, agrees in agreements) else []
    return []


def _agree(values: torch.Tensor, others: torch.Tensor, share: float) -> bool:
    """Say whether two tensors differ nowhere by more than a share of the first one's largest value."""
    tolerance = share * float(values.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(values, others, rtol=0, atol=tolerance, equal_nan=True)


def _random_state(device: torch.device) -> bytes:
    """Gather the states of all global random generators, to see later whether the network has drawn from any."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps([random.getstate(), np.random.get_state(), *(state.numpy() for state in states)])


def _samples(
    backbone: Backbone, layers: Sequence[Layer], images: torch.Tensor, reached: Callable[[str], object] = str
) -> dict[str, torch.Tensor]:
    """Run the images, and keep about a thousand of the last one's values in each layer.

    `reached` hears of each layer.
    """
    samples = {}

    def keep(layer: Layer, activation: torch.Tensor) -> None:
        """Keep evenly spaced values of the last image's output in one layer."""
        values = layer.layout.arrange(activation)[-1].flatten()
        samples[layer.name] = values[:: len(values) // 1000 | 1].double()
        reached(layer.name)

    with tap(backbone.module, [(layer.point, partial(keep, layer)) for layer in layers]):
        run_to(backbone, images, layers[-1].point)
    return samples
