"""The arithmetic on a batch, as tensor functions. None reads a value back to the host.

Sums are short in float32 and go on in float64: a float32 `vector_norm` over three million values is wrong in the
third digit. Each function launches few operations, and leaves what it can to the end of the pass.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch.linalg import vector_norm

from invariscope import cpu
from invariscope.stats.geometry import NARROW

_SHORT = 256
_SAMPLE = 1024


class Moments(NamedTuple):
    """The mean and the length of each row of a batch, and what corrects its rough centring.

    Each is (B,), in float64.
    """

    mean: torch.Tensor
    norm: torch.Tensor
    """The length after centring; NaN for a row that is constant or not finite."""
    gain: torch.Tensor
    """The factor that brings a row of `centred` to length 1."""
    offset: torch.Tensor
    """What centring in float32 has left in each value of the row, once it is scaled by `gain`."""


def centred(rows: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Centre (B, D) float32 rows, and scale them to within a few decades of 1.

    The scaling is needed because untrained networks reach values whose squares leave the range of float32.

    Returns:
        The rows, and a list of (B, 1) numbers from which `moments` finds their exact means and lengths.
    """
    width = rows.shape[1]
    if width <= NARROW:
        exact = rows.double()
        std, mean = torch.std_mean(exact, 1, correction=0, keepdim=True)
        return exact.sub_(mean).div_(std).float(), [mean, std]
    stride = next(step for step in itertools.count(width // _SAMPLE) if math.gcd(step, width) == 1)  # all channels
    low, high = rows[:, ::stride].aminmax(dim=1, keepdim=True)
    mean = rows.mean(1, keepdim=True)
    centre = mean.clamp(low, high)  # a constant row's mean may be off by rounding: this makes the row exactly 0
    scale = _inverse(torch.hypot(high - low, mean))
    values = (rows - centre).mul_(scale)
    return values, [centre, scale, values.sum(1, keepdim=True), _length(values)]


def moments(numbers: torch.Tensor, width: int) -> Moments:
    """Compute each row's exact mean and length from the (B, k) numbers of `centred`, for rows of `width` values."""
    if width <= NARROW:
        mean, std = numbers.unbind(1)
        residual = torch.zeros_like(mean)
        scale = 1 / std
        length = torch.full_like(mean, width**0.5)
    else:
        centre, scale, total, length = numbers.unbind(1)
        residual = total / width
        mean = centre + residual / scale
        length = (length.square() - total * residual).sqrt()
    norm = length / scale
    length = length.where((norm > 0) & (norm < math.inf), torch.nan)
    return Moments(mean, length / scale, 1 / length, residual / length)


def to_one_length(values: torch.Tensor, numbers: list[torch.Tensor]) -> torch.Tensor:
    """Scale the rows of `centred` to the length √D, in place. Return a (B, 1) mask of the rows that have a length."""
    width = values.shape[1]
    if width <= NARROW:
        return numbers[1] > 0
    *_, total, length = numbers
    gain = torch.addcmul(length * length, total, total, value=-1 / width).div_(width).rsqrt_().float()
    values.mul_(gain)
    return gain < math.inf


def standardise(tokens: torch.Tensor) -> torch.Tensor:
    """Give each token a mean of 0 and a standard deviation of 1 across its channels, which are the last axis."""
    values = tokens - tokens.mean(-1, keepdim=True)
    std = vector_norm(values, dim=-1, keepdim=True) / tokens.shape[-1] ** 0.5 + 1e-6
    return values.div(std) if values.requires_grad else values.div_(std)


def spread(values: torch.Tensor) -> list[torch.Tensor]:
    """Reduce (B, positions, C) float32 values to a list of (B, 1) numbers, from which `variance` follows."""
    centre = values.mean(1, keepdim=True)
    scale = _inverse(vector_norm(centre, math.inf, 2))
    rest = (values - centre).flatten(1).mul_(scale)
    sums = rest.view_as(values).sum(1)
    return [scale, _length(rest), vector_norm(sums, dim=1, keepdim=True, dtype=torch.float64)]


def variance(numbers: torch.Tensor, positions: int, channels: int) -> torch.Tensor:
    """Compute each image's unbiased variance over positions, averaged over channels, from the numbers of `spread`."""
    scale, length, sums = numbers.unbind(1)
    return (length.square() - sums.square() / positions).clamp(min=0) / scale.square() / ((positions - 1) * channels)


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Allocate a tensor for a state. It can be changed both in and out of inference mode."""
    with torch.inference_mode(False):
        if device.type == "cpu":
            return cpu.empty_in_huge_pages(shape, dtype)
        return torch.empty(shape, dtype=dtype, device=device)


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return empty(shape, dtype, device).zero_()


def _inverse(size: torch.Tensor) -> torch.Tensor:
    """Replace each size by its reciprocal, in place. Where that is not finite, use 1."""
    return size.reciprocal_().nan_to_num_(1, 1)


def _length(rows: torch.Tensor) -> torch.Tensor:
    """Compute the length of each of (B, D) rows as (B, 1) float64, from short stretches in float32."""
    width = rows.shape[1]
    if width >= _SHORT:
        short = vector_norm(rows.unfold(1, _SHORT, _SHORT), dim=2)
        rows = torch.cat([short, rows[:, width - width % _SHORT :]], 1) if width % _SHORT else short
    return torch.as_tensor(vector_norm(rows, dim=1, keepdim=True, dtype=torch.float64))
