"""The accumulators of correlations between images.

With u an image's features, centred and of length 1, a correlation is ⟨u, u'⟩. It is a sum over features, so it
can be split over devices and over passes.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from invariscope.distributed import collectives
from invariscope.engine import kernels, products
from invariscope.engine.accumulators import Accumulator, State, to_device
from invariscope.engine.sizes import CHUNK, DEPTH
from invariscope.errors import InputError
from invariscope.stats import invariance
from invariscope.stats.geometry import NARROW
from invariscope.store.merging import Merge

_SAMPLED = 64
_NEARLY_ONE = 0.999


class Partial(NamedTuple):
    """One range of features' share of a result, summed over the ranks."""

    products: torch.Tensor
    """Inner products of the images' unit rows, or of their sums by category."""
    mean: torch.Tensor
    norm: torch.Tensor
    """The length of each image's whole row after centring. It is NaN where the image has no correlation."""


class _CentredRows(Accumulator):
    """Keeps a range of columns of centred rows, in slots. One more slot takes what must not count."""

    store: torch.Tensor

    def __init__(
        self, n_images: int, slots: int, span: tuple[int, int] | None, sliced: bool, dtype: torch.dtype
    ) -> None:
        super().__init__(n_images)
        self.slots = slots
        self.span = span
        self.sliced = sliced
        self.store_dtype = dtype
        self.add_state("store", torch.empty(0), dist_reduce_fx=None)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def partial(self) -> Partial:
        """Compute this range of features' share of the result, summed over the ranks."""
        raise NotImplementedError

    def states(self) -> dict[str, State]:
        """Return the inner products over this range of features, and each image's mean and norm over all features."""
        products, mean, norm = self.partial()
        return {
            "products": State(products, over_ranks=Merge.ALIKE, over_passes=Merge.SUM),
            "mean": State.whole(mean),
            "norm": State.whole(norm),
        }

    def undefined(self) -> list[int]:
        """List the images that have no correlation, because their features are all equal or not finite."""
        return self._moments().norm.isnan().nonzero().flatten().tolist()

    def _moments(self) -> kernels.Moments:
        """Compute each image's mean and length from the numbers that were recorded for it."""
        return kernels.moments(self._numbers(), self.width)

    def _exact(self) -> bool:
        """Say whether the inner products are computed in float64."""
        return True

    def _parts(self) -> int:
        """Count the ranks among which the columns are shared out. It is 1 if each rank keeps them all."""
        return collectives.world_size() if self.sliced else 1

    def _blocks(self, device: torch.device) -> list[tuple[int, int, torch.Tensor]]:
        """Split the features into blocks, and give each block's start, its stop, and a view of its memory.

        A view has the shape (slots, panels, columns), and holds this rank's part. For float32 products, a panel is
        DEPTH columns of all rows, in one shard of memory.
        """
        start, stop = self.span or (0, self.width)
        parts = self._parts()
        rows = self.slots + 1
        unit = parts * (1 if self._exact() else DEPTH)
        whole = stop - (stop - start) % unit
        step = self.width if parts == 1 and self.store_dtype == torch.float32 else max(1, CHUNK // unit) * unit
        if not self.store.numel():
            self.store = self._zeros(rows * math.ceil((stop - start) / parts), self.store_dtype, device)
        blocks = []
        offset = self.store.storage_offset()
        for left, right in pairwise(dict.fromkeys([*range(start, whole, step), whole, stop])):
            columns = math.ceil((right - left) / parts)
            depth = columns if self._exact() or right > whole else DEPTH
            view = self.store.as_strided((rows, columns // depth, depth), (depth, rows * depth, 1), offset)
            blocks.append((left, right, view))
            offset += rows * columns
        return blocks

    def _add(self, values: torch.Tensor, slots: torch.Tensor) -> None:
        """Add each row to its slot, on the rank that keeps those columns.

        With 32-bit slots a CPU adds whole rows, twice as fast as it scatters or copies single values.
        """
        parts = self._parts()
        slots = collectives.all_gather(slots) if parts > 1 else slots
        for left, right, block in self._blocks(values.device):
            in_block = values if right - left == self.width else values[:, left:right]
            if parts > 1:
                in_block = collectives.all_to_all(torch.nn.functional.pad(in_block, (0, (left - right) % parts)))
            rows = to_device(in_block.device, in_block, block.dtype).reshape(-1, *block.shape[1:])
            # By panel the block is contiguous. In deterministic mode, CUDA would copy all of one that is not.
            block.transpose(0, 1).index_add_(1, slots, rows.transpose(0, 1))

    def _products(self, offset: torch.Tensor, gain: torch.Tensor, exact: bool) -> torch.Tensor:
        """Compute the (slots, slots) inner products of the stored rows, over all ranks.

        The rows were centred and scaled only roughly, in float32. `gain` brings each slot to its true length, and
        `offset` is what is then left in each of its columns. Both are corrected for here, in float64.
        """
        blocks: Iterable[torch.Tensor] = [block[:-1].transpose(0, 1) for *_, block in self._blocks(offset.device)]
        rank = collectives.rank()
        world = collectives.world_size()
        if self._parts() < world:  # each rank has sums of its own images: add them up, and share the multiplying
            sums = map(collectives.all_reduce, products.in_float64(blocks))
            blocks = (part[None] for position, part in enumerate(sums) if position % world == rank)
        total = collectives.all_reduce(products.inner_products(blocks, self.slots, exact, offset.device))
        total.mul_(gain).mul_(gain[:, None])
        start, stop = self.span or (0, self.width)
        return products.mirror(total.addr_(offset, offset, alpha=start - stop))


class PearsonMatrix(_CentredRows):
    """Accumulates the correlation between every two images' features. Each rank keeps N × D / W values.

    Args:
        n_images: how many images will come, over all ranks.
        span: the range of features to keep, for `partial`; by default all.

    Examples:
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
        features, rows = self._taken(features.flatten(1), index)
        values, numbers = kernels.centred(features)
        self._add(values, rows)
        self._record(rows, *numbers)

    def _exact(self) -> bool:
        """Say whether the layer is narrow enough for all products to be float64."""
        return self.width <= NARROW

    def partial(self) -> Partial:
        """Compute this range of features' share of the matrix. If the images are nearly alike, do it in float64."""
        mean, norm, gain, offset = self._moments()
        sums = self._products(offset, gain, self._exact())
        if not self._exact() and _are_nearly_alike(sums):
            del sums
            sums = self._products(offset, gain, exact=True)
        return Partial(sums, mean, norm)

    def compute(self) -> torch.Tensor:
        """Give the (N, N) correlations in float64.

        An image whose features are all equal, or not finite, has NaN in its row and its column.
        """
        sums = self.partial().products.numpy(force=True)
        return torch.from_numpy(invariance.to_correlation(sums)).to(self.table.device)


def _are_nearly_alike(sums: torch.Tensor) -> bool:
    """Say whether most of a sample of images have a neighbour so near that float32 would blur their difference."""
    lengths = sums.diagonal().sqrt()
    step = len(sums) // _SAMPLED + 1
    sample = (sums[::step] / lengths[::step, None] / lengths).nan_to_num(-1, -1, -1)
    nearest = sample.topk(min(2, len(sums)), dim=1).values[:, -1]
    return bool((nearest > _NEARLY_ONE).sum() * 2 >= (lengths[::step] > 0).sum().clamp(min=1))


class PairInvariance(_CentredRows):
    """Accumulates the pair invariance (R_AA + R_BB) / 2 − R_AB of every two categories, in only K × D sums.

    Args:
        n_images: how many images will come, over all ranks.
        n_categories: categories are numbered from 0 to one less than this.
        span: the range of features to keep, for `partial`; by default all.
        sliced: whether each rank keeps a slice of the sums, at the price of an exchange in each step.
        dtype: of the sums. float32 serves for wide layers and a few hundred images a category.

    Examples:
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
        features, rows = self._taken(features.flatten(1), index)
        category = to_device(rows.device, category, torch.int32)
        values, numbers = kernels.centred(features)
        self._record(rows, *numbers, category[:, None])
        left_out = kernels.to_one_length(values, numbers)[:, 0] <= (rows == self.n_images)  # no length, or a filler
        self._add(values, category.clamp(0, self.slots).masked_fill_(left_out, self.slots))

    def _moments(self) -> kernels.Moments:
        """Compute each image's mean and length. The last recorded number, its category, is left aside."""
        return kernels.moments(self._numbers()[:, :-1], self.width)

    def partial(self) -> Partial:
        """Compute this range of features' share of the (K, K) block sums. Images without a correlation are left out."""
        (mean, norm, _, offset) = self._moments()
        category = self._numbers()[:, -1].long()
        if bool(((category < 0) | (category >= self.slots)).any()):
            raise InputError(f"With n_categories={self.slots}, categories must lie from 0 to {self.slots - 1}.")
        offsets = offset.new_zeros(self.slots).index_add_(0, category, offset.nan_to_num(0))
        return Partial(self._products(offsets, torch.full_like(offsets, self.width**-0.5), exact=True), mean, norm)

    def states(self) -> dict[str, State]:
        """Return the inner products of the categories' sums, and each image's mean, norm and category."""
        return super().states() | {"category": State.whole(self._numbers()[:, -1].long())}

    def compute(self) -> torch.Tensor:
        """Give the (K, K) pair invariances in float64.

        A category has NaN if it has fewer than two images, or an image that has no correlation.
        """
        sums, _, norm, codes = (state.values for state in self.on_host().values())
        means, _ = invariance.category_means(sums, codes, np.isfinite(norm), omit=False)
        return torch.from_numpy(invariance.pair_invariance(means)).to(self.table.device)
