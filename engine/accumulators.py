"""Streaming measures. Their state stays on the device, and `update` reads nothing back from it.

With u an image's features, centred and of length 1, a correlation is ⟨u, u'⟩. It is a sum over features, so it
can be split over devices and over passes. On several ranks, each must call `update` equally often, with
batches of the same size, and each must call `compute`.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torchmetrics import Metric

from invariscope.distributed import collectives
from invariscope.engine import kernels
from invariscope.engine.sizes import CHUNK, NARROW, exact_depth
from invariscope.errors import InputError, some
from invariscope.store import statistics


class Partial(NamedTuple):
    """One range of features' share of a result, summed over the ranks."""

    products: torch.Tensor
    """Inner products of the images' unit rows, or of their sums by category."""
    mean: torch.Tensor
    norm: torch.Tensor
    """Of each image's whole row after centring; NaN where it has no correlation."""


class Accumulator(Metric):
    """The base of all accumulators. It keeps a few numbers an image, and knows whether each came exactly once."""

    full_state_update = False
    is_differentiable = False
    table: torch.Tensor
    """A row an image and one for fillers: how often it came, then the subclass's numbers."""

    def __init__(self, n_images: int) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.n_images = n_images
        self.counted = 0
        # An empty default: torchmetrics keeps a copy of it.
        self.add_state("table", torch.empty(0), dist_reduce_fx=None)

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """The same as `update`: one batch has no value of its own."""
        self.update(*args, **kwargs)

    def sums(self) -> dict[str, torch.Tensor]:
        """The partial sums, all-reduced. `products` add up over ranges of features; the rest are the same in each."""
        return {"mean": self.compute()}

    def reset(self) -> None:
        super().reset()
        self.counted = 0

    def _rows(self, index: torch.Tensor | None, batch: torch.Tensor) -> torch.Tensor:
        """Each image's row, which for a filler is `n_images`."""
        if index is None:  # the order of a DistributedSampler that does not shuffle; its repeats become fillers
            rank, world = collectives.rank(), collectives.world_size()
            if (self.counted + len(batch) - 1) * world >= self.n_images:
                raise InputError(f"More than the {self.n_images} images that n_images names have come.")
            index = torch.arange(self.counted, self.counted + len(batch), device=batch.device) * world + rank
            self.counted += len(batch)
        return index.where((index >= 0) & (index < self.n_images), self.n_images).long()

    def _record(self, rows: torch.Tensor, *columns: torch.Tensor) -> None:
        if not self.table.numel():
            self.table = kernels.zeros((self.n_images + 1, len(columns) + 1), torch.float64, rows.device)
        self.table.index_add_(0, rows, torch.stack([numbers.double() for numbers in (rows >= 0, *columns)], 1))

    def _numbers(self) -> tuple[torch.Tensor, ...]:
        """Each column, for all images of all ranks."""
        if not self.table.numel():
            raise InputError("No image has come: the layer did not run, or `update` was not called.")
        seen, *columns = collectives.all_reduce(self.table[:-1].clone()).unbind(1)
        if wrong := (seen != 1).nonzero().flatten().tolist():
            raise InputError(
                f"Each of the {self.n_images} images must come exactly once; these did not: {some(wrong)}."
            )
        return tuple(columns)


class _CentredRows(Accumulator):
    """Keeps a range of columns of centred rows, in slots. One more slot takes what must not count."""

    store: torch.Tensor

    def __init__(
        self, n_images: int, slots: int, span: tuple[int, int] | None, sliced: bool, dtype: torch.dtype
    ) -> None:
        super().__init__(n_images)
        self.slots, self.span, self.sliced, self.store_dtype = slots, span, sliced, dtype
        self.width = 0
        self.add_state("store", torch.empty(0), dist_reduce_fx=None)

    def partial(self) -> Partial:
        raise NotImplementedError

    def sums(self) -> dict[str, torch.Tensor]:
        return self.partial()._asdict()

    def undefined(self) -> list[int]:
        """The images that have no correlation: their features are all equal, or not finite."""
        return self._numbers()[1].isnan().nonzero().flatten().tolist()

    def _scan(self, features: torch.Tensor) -> kernels.Scan:
        rows = features.flatten(1).float()
        if self.store.numel() and rows.shape[1] != self.width:
            raise InputError(f"A batch has {rows.shape[1]} features an image, and those before had {self.width}.")
        self.width = rows.shape[1]
        return kernels.Scan(rows, padding=self._parts())

    def _chunks(self, device: torch.device) -> list[tuple[int, int, torch.Tensor]]:
        """Each chunk's columns in the features, and the block that holds this rank's part of them."""
        start, stop = self.span or (0, self.width)
        parts = self._parts()
        step = CHUNK // parts * parts
        ranges = [(left, min(left + step, stop)) for left in range(start, stop, step)]
        sizes = [(self.slots + 1) * math.ceil((right - left) / parts) for left, right in ranges]
        if not self.store.numel():
            self.store = kernels.zeros((sum(sizes),), self.store_dtype, device)
        blocks = (block.view(self.slots + 1, -1) for block in self.store.split_with_sizes(sizes))
        return [(left, right, block) for (left, right), block in zip(ranges, blocks, strict=True)]

    def _parts(self) -> int:
        return collectives.world_size() if self.sliced else 1

    def _add(self, scan: kernels.Scan, slots: torch.Tensor, factor: torch.Tensor | None = None) -> None:
        """Add each centred row to its slot, on the rank that keeps those columns."""
        parts = self._parts()
        # With 32-bit indices a CPU adds whole rows, several times faster than it scatters or copies single values.
        slots = (collectives.all_gather(slots) if parts > 1 else slots).int()
        for left, right, block in self._chunks(slots.device):
            values = scan.centred(left, right, block.shape[1] * parts, factor)
            block.index_add_(0, slots, (collectives.all_to_all(values) if parts > 1 else values).to(block.dtype))

    def _products(self, offset: torch.Tensor, exact: bool, gain: torch.Tensor | None = None) -> torch.Tensor:
        """`gain` brings a slot to its true length, and `offset` is then what is left in each of its columns."""
        blocks: Iterable[torch.Tensor] = [block[:-1] for _, _, block in self._chunks(offset.device)]
        rank, world = collectives.rank(), collectives.world_size()
        if self._parts() < world:  # each rank has sums of its own images: add them up, and share the multiplying
            parts = (part for block in blocks for part in block.split(exact_depth(self.slots), 1))
            sums = (collectives.all_reduce(part.to(torch.float64, copy=True).contiguous()) for part in parts)
            blocks = (part for position, part in enumerate(sums) if position % world == rank)
        total = collectives.all_reduce(kernels.inner_products(blocks, self.slots, exact, offset.device))
        if gain is not None:
            total.mul_(gain).mul_(gain[:, None])
        start, stop = self.span or (0, self.width)
        return kernels.mirror(total.addr_(offset, offset, alpha=start - stop))


class PearsonMatrix(_CentredRows):
    """The correlation between every two images' features. Each rank keeps N × D / W values.

    Args:
        n_images: how many images will come, over all ranks.
        span: the range of features to keep, for `partial`; by default all.

    >>> metric = PearsonMatrix(n_images=2)
    >>> metric.update(torch.tensor([[0.0, 1, 2], [0, 2, 1]]))
    >>> round(float(metric.compute()[0, 1]), 6)
    0.5
    """

    def __init__(self, n_images: int, *, span: tuple[int, int] | None = None) -> None:
        super().__init__(n_images, n_images, span, sliced=True, dtype=torch.float32)

    @torch.no_grad()
    def update(self, features: torch.Tensor, index: torch.Tensor | None = None) -> None:
        """Add (B, …) features. `index` is each image's row, or −1 for a filler; by default they come in order."""
        scan, rows = self._scan(features), self._rows(index, features)
        self._add(scan, rows)
        moments = scan.moments()
        self._record(rows, *moments, 1 / (scan.scale[:, 0] * moments.norm))

    def partial(self) -> Partial:
        mean, norm, offset, gain = self._numbers()
        return Partial(self._products(offset, self.width <= NARROW, gain), mean, norm)

    def compute(self) -> torch.Tensor:
        """(N, N), float64. An image whose features are all equal, or not finite, has NaN in its row and column."""
        products = self.partial().products.numpy(force=True)
        return torch.from_numpy(statistics.to_correlation(products)).to(self.table.device)


class PairInvariance(_CentredRows):
    """(R_AA + R_BB) / 2 − R_AB for every two categories, from K × D sums, whatever the number of images.

    Args:
        n_images: how many images will come, over all ranks.
        n_categories: categories are numbered from 0 to one less than this.
        span: the range of features to keep, for `partial`; by default all.
        sliced: whether each rank keeps a slice of the sums, at the price of an exchange in each step.
        dtype: of the sums. float32 serves for wide layers and a few hundred images a category.

    >>> metric = PairInvariance(n_images=4, n_categories=2)
    >>> metric.update(torch.tensor([[0.0, 1], [0, 2], [1, 0], [3, 0]]), torch.tensor([0, 0, 1, 1]))
    >>> round(float(metric.compute()[0, 1]), 6)
    2.0
    """

    def __init__(
        self,
        n_images: int,
        n_categories: int,
        *,
        span: tuple[int, int] | None = None,
        sliced: bool = False,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__(n_images, n_categories, span, sliced, dtype)

    @torch.no_grad()
    def update(self, features: torch.Tensor, category: torch.Tensor, index: torch.Tensor | None = None) -> None:
        """Add (B, …) features and their (B,) categories. `index` is as for `PearsonMatrix`."""
        scan, rows = self._scan(features), self._rows(index, features)
        moments = scan.moments()
        self._record(rows, *moments, category)
        counts = (rows < self.n_images) & ~moments.norm.isnan() & (category >= 0) & (category < self.slots)
        self._add(scan, category.long().where(counts, self.slots), moments.norm.reciprocal().float()[:, None])

    def partial(self) -> Partial:
        """The sums leave out the images that have no correlation."""
        mean, norm, offset, category = self._numbers()
        if bool(((category < 0) | (category >= self.slots)).any()):
            raise InputError(f"With n_categories={self.slots}, categories must lie from 0 to {self.slots - 1}.")
        offsets = offset.new_zeros(self.slots).index_add_(0, category.long(), offset.nan_to_num(0))
        return Partial(self._products(offsets, exact=True), mean, norm)

    def sums(self) -> dict[str, torch.Tensor]:
        return super().sums() | {"category": self._numbers()[-1].long()}

    def compute(self) -> torch.Tensor:
        """(K, K), float64. NaN for a category of fewer than two images, or with one that has no correlation."""
        products, _, norm, codes = (values.numpy(force=True) for values in self.sums().values())
        means, _ = statistics.category_means(products, codes, np.isfinite(norm), omit=False)
        return torch.from_numpy(statistics.pair_invariance(means)).to(self.table.device)


class FeatureMapVariance(Accumulator):
    """The unbiased variance over positions, averaged over channels and images.

    Args:
        n_images: how many images will come, over all ranks.

    >>> metric = FeatureMapVariance(n_images=1)
    >>> metric.update(torch.tensor([[[1.0], [3.0]]]))
    >>> round(float(metric.compute()), 6)
    2.0
    """

    @torch.no_grad()
    def update(self, values: torch.Tensor, index: torch.Tensor | None = None) -> None:
        """Add (B, positions, channels) values. `index` is as for `PearsonMatrix`."""
        if values.ndim != 3 or values.shape[1] < 2:
            raise InputError(f"Variance takes (batch, at least 2 positions, channels), not {tuple(values.shape)}.")
        self._record(self._rows(index, values), kernels.position_variance(values.float()))

    def compute(self) -> torch.Tensor:
        return self._numbers()[0].mean()
