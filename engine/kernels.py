"""The arithmetic, as tensor functions. None reads a value back to the host.

Wide rows are walked in chunks, so that no temporary is as large as a row. Sums are short in float32 and go on
in float64: a float32 `vector_norm` over three million values is wrong in the third digit.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from invariscope.engine.sizes import CHUNK, DEPTH, STRIP

_RUN = 256


class Moments(NamedTuple):
    """What it takes to centre each row and scale it to length 1. Each field is (B, 1)."""

    centre: torch.Tensor
    """The mean, as near as float32 gets."""
    residual: torch.Tensor
    """The true mean less `centre`, in float64."""
    norm: torch.Tensor
    """The length after centring, in float64; NaN for a row that is constant or not finite."""


def zeros(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """State that can be changed in and out of inference mode. NumPy asks the system for huge pages."""
    with torch.inference_mode(False):
        if device.type == "cpu":
            return torch.from_numpy(np.zeros(count, np.float64 if dtype == torch.float64 else np.float32))
        return torch.zeros(count, dtype=dtype, device=device)


def standardise(tokens: torch.Tensor) -> torch.Tensor:
    """Each token across its channels, the last axis."""
    centred = tokens - tokens.mean(-1, keepdim=True)
    std = torch.linalg.vector_norm(centred, dim=-1, keepdim=True) / tokens.shape[-1] ** 0.5
    return centred.div_(std + 1e-6)


def row_moments(rows: torch.Tensor) -> Moments:
    """Of (B, D) float32 rows."""
    width = rows.shape[1]
    centre, spread = rows.mean(1, keepdim=True), _spread(rows)
    scale = _power_of_two(spread)
    scratch = rows.new_empty(len(rows) * min(width, CHUNK))
    sums, squares = [], []
    for chunk in rows.split(CHUNK, 1):
        centred = torch.sub(chunk, centre, out=scratch[: chunk.numel()].view(chunk.shape)).mul_(scale)
        sums.append(centred.sum(1, keepdim=True))
        squares += _short_norms(centred)
    total = torch.cat(sums, 1).double().sum(1, keepdim=True)
    square = torch.cat(squares, 1).double().square_().sum(1, keepdim=True) - total.square() / width
    norm = square.sqrt() / scale
    return Moments(
        centre, total / scale / width, norm.where((spread > 0) & (norm > 1e-37) & norm.isfinite(), torch.nan)
    )


def position_variance(values: torch.Tensor) -> torch.Tensor:
    """(B, P, C) float32 to (B,) float64: the unbiased variance over positions, averaged over channels."""
    batch, positions, channels = values.shape
    centre = values.mean(1, keepdim=True)
    scale = _power_of_two(_spread(values.flatten(1)))
    sums, squares = values.new_zeros(batch, channels, dtype=torch.float64), []
    for chunk in values.split(max(1, CHUNK // channels), 1):
        centred = (chunk - centre).mul_(scale[:, :, None])
        sums += centred.sum(1)
        squares += _short_norms(centred.flatten(1))
    square = torch.cat(squares, 1).double().square_().sum(1) - sums.square().sum(1) / positions
    return square.clamp(min=0) / scale[:, 0].double().square() / ((positions - 1) * channels)


def inner_products(blocks: Iterable[torch.Tensor], size: int, exact: bool, device: torch.device) -> torch.Tensor:
    """The upper triangle of the sum of `block @ block.T`, in float64; see `mirror` for the rest.

    Unless `exact`, each product is float32 and DEPTH columns long. With few rows, float32 products are up to
    8e-5 off, and float64 costs little.
    """
    total = zeros(size * size, torch.float64, device).view(size, size)
    strip = min(STRIP, max(64, -(-size // 4)))
    with matmul_precision("highest"), torch.autocast(device.type, enabled=False):
        for block in blocks:
            if exact or size <= 16:
                _add_products(total, (part.double()[None] for part in block.split(DEPTH, 1)), strip)
            else:
                _add_products(total, _stacked(block, max(1, 2 * STRIP // size)), strip)
    return total


def mirror(matrix: torch.Tensor) -> torch.Tensor:
    """Copy the upper triangle into the lower, in place."""
    for start in range(0, len(matrix), STRIP):
        rows = slice(start, start + STRIP)
        matrix[rows, :start] = matrix[:start, rows].T
        corner = matrix[rows, rows]
        corner.copy_(corner.triu() + corner.triu(1).T)
    return matrix


@contextmanager
def matmul_precision(precision: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def _stacked(block: torch.Tensor, most: int) -> Iterator[torch.Tensor]:
    """(rows, width) as views of (at most `most`, rows, DEPTH): small products keep cores busier as a batch."""
    whole = block.shape[1] // DEPTH * DEPTH
    if whole:
        yield from block[:, :whole].unflatten(1, (-1, DEPTH)).transpose(0, 1).split(most)
    if whole < block.shape[1]:
        yield block[None, :, whole:]


def _add_products(total: torch.Tensor, parts: Iterator[torch.Tensor], strip: int) -> None:
    for part in parts:
        for start in range(0, len(total), strip):
            products = torch.bmm(part[:, start : start + strip], part[:, start:].mT)
            total[start : start + strip, start:] += products.sum(0, dtype=torch.float64)


def _spread(rows: torch.Tensor) -> torch.Tensor:
    # Two reductions, since `aminmax` along an axis is ten times slower on CPUs.
    return rows.amax(1, keepdim=True) - rows.amin(1, keepdim=True)


def _power_of_two(spread: torch.Tensor) -> torch.Tensor:
    """About 1 / spread, and exact to multiply by. Untrained networks reach values whose squares leave float32."""
    return spread.log2().floor_().clamp_(-120, 120).neg_().exp2_()


def _short_norms(rows: torch.Tensor) -> list[torch.Tensor]:
    whole = rows.shape[1] // _RUN * _RUN
    runs = [rows[:, :whole].unflatten(1, (-1, _RUN))] if whole else []
    runs += [rows[:, None, whole:]] if whole < rows.shape[1] else []
    return [torch.linalg.vector_norm(run, dim=2) for run in runs]
