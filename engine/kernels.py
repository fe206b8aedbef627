"""The arithmetic, as tensor functions. None reads a value back to the host.

Wide rows are walked in chunks, so that no temporary is as large as a row. Sums are short in float32 and go on
in float64: a float32 `vector_norm` over three million values is wrong in the third digit.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from invariscope.engine.sizes import CHUNK, DEPTH, exact_depth, tiling

_RUN = 256
_SAMPLE = 4096
_STRIP = 512


class Moments(NamedTuple):
    """Of each row, (B,) and float64."""

    mean: torch.Tensor
    norm: torch.Tensor
    """The length after centring; NaN for a row that is constant or not finite."""
    offset: torch.Tensor
    """What centring in float32 leaves in each value, once the row has length 1."""


class Scan:
    """Centres (B, D) float32 rows a chunk at a time, and finds their moments on the way."""

    def __init__(self, rows: torch.Tensor, padding: int = 0) -> None:
        self.rows = rows
        mean, first = rows.mean(1, keepdim=True), rows[:, :1]
        # A constant row's mean may be off by rounding. Centred on its own value, it becomes exactly 0.
        self.centre = first.where((mean - first).abs() <= 2e-6 * first.abs(), mean)
        self.scale = _scale(rows, self.centre)
        self._scratch = rows.new_empty(len(rows) * min(CHUNK, rows.shape[1] + padding))
        self._counted: list[tuple[int, int]] = []
        self._sums: list[torch.Tensor] = []
        self._norms: list[torch.Tensor] = []

    def centred(self, left: int, right: int, width: int, factor: torch.Tensor | None = None) -> torch.Tensor:
        """These columns times `factor`, padded with zeros to `width`; valid until the next call.

        Without a factor they are times `scale`, and count towards the moments. Such calls must be adjacent.
        """
        padded = self._scratch[: len(self.rows) * width].view(-1, width)
        chunk = torch.sub(self.rows[:, left:right], self.centre, out=padded[:, : right - left])
        chunk.mul_(self.scale if factor is None else factor)
        if width > right - left:
            padded[:, right - left :] = 0
        if factor is None:
            self._counted.append((left, right))
            self._sums.append(chunk.sum(1, keepdim=True))
            self._norms += _short_norms(chunk)
        return padded

    def moments(self) -> Moments:
        width = self.rows.shape[1]
        first, last = (self._counted[0][0], self._counted[-1][1]) if self._counted else (0, 0)
        for start, stop in ((0, first), (last, width)):
            for left in range(start, stop, CHUNK):
                self.centred(left, min(left + CHUNK, stop), min(CHUNK, stop - left))
        total = torch.cat(self._sums, 1).double().sum(1)
        square = torch.cat(self._norms, 1).double().square_().sum(1) - total.square() / width
        residual, norm = total / self.scale[:, 0] / width, square.sqrt() / self.scale[:, 0]
        norm = norm.where((norm > 1e-37) & norm.isfinite(), torch.nan)
        return Moments(self.centre[:, 0] + residual, norm, residual / norm)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """State that can be changed in and out of inference mode.

    NumPy asks the system for huge pages, and `zero_` has all threads fault them in.
    """
    with torch.inference_mode(False):
        if device.type == "cpu":
            return torch.from_numpy(np.empty(shape, np.float64 if dtype == torch.float64 else np.float32)).zero_()
        return torch.zeros(shape, dtype=dtype, device=device)


def standardise(tokens: torch.Tensor) -> torch.Tensor:
    """Each token across its channels, the last axis."""
    centred = tokens - tokens.mean(-1, keepdim=True)
    std = torch.linalg.vector_norm(centred, dim=-1, keepdim=True) / tokens.shape[-1] ** 0.5
    return centred.div_(std + 1e-6)


def position_variance(values: torch.Tensor) -> torch.Tensor:
    """(B, P, C) float32 to (B,) float64: the unbiased variance over positions, averaged over channels."""
    batch, positions, channels = values.shape
    centre = values.mean(1, keepdim=True)
    scale = _scale(values.flatten(1), centre[:, 0])
    sums, squares = values.new_zeros(batch, channels, dtype=torch.float64), []
    for chunk in values.split(max(1, CHUNK // channels), 1):
        centred = (chunk - centre).mul_(scale[:, :, None])
        sums += centred.sum(1)
        squares += _short_norms(centred.flatten(1))
    square = torch.cat(squares, 1).double().square_().sum(1) - sums.square().sum(1) / positions
    return square.clamp(min=0) / scale[:, 0].double().square() / ((positions - 1) * channels)


def inner_products(blocks: Iterable[torch.Tensor], size: int, exact: bool, device: torch.device) -> torch.Tensor:
    """The upper triangle of the sum of `block @ block.T`, in float64; see `mirror` for the rest.

    Unless `exact`, each product is float32 and DEPTH columns long.
    """
    total = zeros((size, size), torch.float64, device)
    side, most = tiling(size, device.type == "cuda")
    depth = exact_depth(size)
    strips = [slice(start, start + side) for start in range(0, size, side)]
    with matmul_precision("highest"), torch.autocast(device.type, enabled=False):
        for block in blocks:
            parts = (part.double()[None] for part in block.split(depth, 1)) if exact else _stacked(block, most)
            for part in parts:
                for rows, columns in itertools.combinations_with_replacement(strips, 2):
                    total[rows, columns] += torch.bmm(part[:, rows], part[:, columns].mT).sum(0)
    return total


def mirror(matrix: torch.Tensor) -> torch.Tensor:
    """Copy the upper triangle into the lower, in place."""
    for start in range(0, len(matrix), _STRIP):
        rows = slice(start, start + _STRIP)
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


def _scale(rows: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
    """A power of two, so exact to multiply by, that brings each row to within many decades of 1.

    Untrained networks reach values whose squares leave the range of float32.
    """
    size = torch.cat([centre, rows[:, :_SAMPLE]], 1).abs_().amax(1, keepdim=True)
    return size.where(size > 0, 1).log2_().floor_().clamp_(-120, 120).neg_().exp2_()


def _short_norms(rows: torch.Tensor) -> list[torch.Tensor]:
    whole = rows.shape[1] // _RUN * _RUN
    runs = [rows[:, :whole].unflatten(1, (-1, _RUN))] if whole else []
    runs += [rows[:, None, whole:]] if whole < rows.shape[1] else []
    return [torch.linalg.vector_norm(run, dim=2) for run in runs]
