"""Chooses how a network's feature maps lie in a GPU's memory, by timing both ways.

With the channels last, convolutions are faster on a CPU, and on a GPU in half precision. In float32 that depends on the
card and on the network. The choice changes the numbers only by rounding.
"""

import time

import torch

from invariscope.engine.module import FrozenBackbone

LEAST_IMAGES = 4000
"""A device must run so many images to repay the timing."""
_MOST_TIMED_IMAGES = 64
_HALF_PRECISIONS = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def use_faster_format(module: FrozenBackbone, device: torch.device, batch_size: int, precision: str) -> None:
    """Move a backbone to its GPU, and leave it in the faster format.

    One that takes only the plain format keeps that.
    """
    if module.profile.channels_last:
        seconds = seconds_by_format(module, device, min(batch_size, _MOST_TIMED_IMAGES), precision)
        module.use_format(channels_last=seconds[True] <= seconds[False])


@torch.no_grad()
def seconds_by_format(
    module: FrozenBackbone, device: torch.device, batch_size: int, precision: str
) -> dict[bool, float]:
    """Time one batch with the channels last (True) and without (False), after a first that loads the kernels."""
    module.to(device)
    images = torch.full((batch_size, 3, *module.preprocessing.size), 0.5, device=device)
    seconds = {}
    for channels_last in (False, True):
        module.use_format(channels_last)
        times = []
        for _ in range(3):
            started = time.perf_counter()
            with torch.autocast(device.type, _HALF_PRECISIONS.get(precision), enabled=precision in _HALF_PRECISIONS):
                module.stream(images, module.layers[-1])
            torch.cuda.synchronize(device)
            times.append(time.perf_counter() - started)
        seconds[channels_last] = min(times[1:])
    return seconds
