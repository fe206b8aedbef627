"""The inner products of kept rows. Only the upper triangle is computed.

Rows are kept in blocks of (panels, rows, columns), and the result is the sum of `panel @ panel.T`.
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from functools import cache

import torch

from invariscope import cpu
from invariscope.engine.kernels import zeros
from invariscope.engine.precision import float32_precision
from invariscope.engine.sizes import RUN, exact_depth, tiling

_STRIP = 512
_TIMED_SIDE = 1024
_MOST_SLOWDOWN = 1.5


def inner_products(blocks: Iterable[torch.Tensor], size: int, exact: bool, device: torch.device) -> torch.Tensor:
    """Add up `panel @ panel.T` over all panels, as a (size, size) float64 matrix of which the upper triangle is set.

    Unless `exact` is set, each panel's own product is computed in float32. `mirror` fills the lower triangle.
    """
    total = zeros((size, size), torch.float64, device)
    on_gpu = device.type == "cuda"
    side, most = tiling(size, on_gpu)
    tiles = list(itertools.combinations_with_replacement([slice(n, n + side) for n in range(0, size, side)], 2))
    with float32_precision("ieee"), torch.autocast(device.type, enabled=False):
        if exact or (on_gpu and has_fast_float64(device)):
            for part in in_float64(blocks):
                for start in range(0, size, _STRIP):
                    total[start : start + _STRIP, start:].addmm_(part[start : start + _STRIP], part[start:].T)
        elif on_gpu or most > 1:
            for part, (rows, columns) in itertools.product((p for block in blocks for p in block.split(most)), tiles):
                total[rows, columns] += torch.bmm(part[:, rows], part[:, columns].mT).sum(0)
        else:
            for block, (rows, columns) in itertools.product(blocks, tiles):
                cpu.add_panel_products(total.numpy()[rows, columns], block.numpy(), rows, columns, RUN)
    return total


@cache
def has_fast_float64(device: torch.device) -> bool:
    """Time a small product, to see whether a GPU multiplies float64 about as fast as float32, as an A100 or H100 does.

    Its compute capability does not tell, since the H20 has the H100's.
    """
    return _seconds_of_product(device, torch.float64) < _MOST_SLOWDOWN * _seconds_of_product(device, torch.float32)


def _seconds_of_product(device: torch.device, dtype: torch.dtype) -> float:
    """Give the least time of a few products on a GPU. The first also loads the kernel."""
    factor = torch.ones(_TIMED_SIDE, _TIMED_SIDE, dtype=dtype, device=device)
    times = []
    for _ in range(4):
        torch.cuda.synchronize(device)
        start = time.perf_counter()
        torch.mm(factor, factor)
        torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def in_float64(blocks: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Yield the blocks as (rows, columns) copies in float64, a few columns at a time."""
    for block in blocks:
        depth = exact_depth(block.shape[1])
        for panels in block.split(max(1, depth // block.shape[2])):
            for part in panels.transpose(0, 1).split(depth, 2):
                yield part.to(torch.float64, memory_format=torch.contiguous_format, copy=True).flatten(1)


def mirror(matrix: torch.Tensor) -> torch.Tensor:
    """Copy the upper triangle into the lower, in place."""
    for start in range(0, len(matrix), _STRIP):
        rows = slice(start, start + _STRIP)
        matrix[rows, :start] = matrix[:start, rows].T
        corner = matrix[rows, rows]
        corner.copy_(corner.triu() + corner.triu(1).T)
    return matrix
