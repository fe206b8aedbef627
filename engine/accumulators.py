"""Streaming measures. Their state stays on the device, and `update` reads nothing back from it.

On several ranks, each must call `update` equally often, with batches of the same size, and each must call `compute`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torchmetrics import Metric

from invariscope.distributed import collectives
from invariscope.engine import kernels
from invariscope.engine.memory import with_float64
from invariscope.errors import InputError, some
from invariscope.store.merging import Merge, PassState

_MERGE_OVER_RANKS: dict[Merge, Callable[[torch.Tensor], torch.Tensor]] = {
    Merge.SUM: collectives.all_reduce,
    Merge.CONCATENATE: collectives.concatenate,
    Merge.ALIKE: lambda values: values,
}


class State(NamedTuple):
    """One rank's part of an array in one pass, and the rules by which it merges with the other parts.

    A sum over ranks is taken in place. An accumulator that has already combined the ranks' parts says `Merge.ALIKE`.
    """

    values: torch.Tensor
    over_ranks: Merge
    over_passes: Merge

    @classmethod
    def whole(cls, values: torch.Tensor) -> Self:
        """Describe an array that is already complete, and so the same on every rank and in every pass."""
        return cls(values, Merge.ALIKE, Merge.ALIKE)


class Accumulator(Metric):
    """The base of all accumulators. It keeps a few numbers an image, and knows whether each came exactly once."""

    full_state_update = False
    is_differentiable = False
    table: torch.Tensor
    """A row for each image and a last one for fillers. It counts how often the image came, then has its numbers."""

    def __init__(self, n_images: int) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.n_images = n_images
        self.counted = 0
        self.shape: tuple[int, ...] = ()
        """The shape of one image's values, which every batch must keep."""
        self.room: torch.Tensor | None = None
        """Bytes that a run lends for the large state, so that each pass need not touch fresh memory."""
        # An empty default: torchmetrics keeps a copy of it.
        self.add_state("table", torch.empty(0), dist_reduce_fx=None)

    def forward(self, *args: Any, **kwargs: Any) -> None:
        """Do the same as `update`. Unlike other metrics, an accumulator has no value for a single batch."""
        self.update(*args, **kwargs)

    def states(self) -> dict[str, State]:
        """Give this rank's part of each array that the measure is finished from, with the rules that merge it."""
        raise NotImplementedError

    def merged_over_ranks(self) -> dict[str, State]:
        """Merge each state over the ranks, on the device. Every rank must call this.

        Raises:
            TypeError: for a state that does not say how it merges. A guess would give a wrong number silently.
        """
        merged = {}
        for name, state in self.states().items():
            if not isinstance(state, State) or not all(isinstance(rule, Merge) for rule in state[1:]):
                raise TypeError(
                    f"The state {name!r} of {type(self).__name__} does not say how its parts merge. "
                    "Give it as State(values, over_ranks=Merge.…, over_passes=Merge.…)."
                )
            merge = _MERGE_OVER_RANKS[state.over_ranks]
            merged[name] = State(merge(state.values), Merge.ALIKE, state.over_passes)
        return merged

    def on_host(self) -> dict[str, PassState]:
        """Merge each state over the ranks, and copy it to the host. Every rank must call this."""
        states = self.merged_over_ranks()
        return {name: PassState(state.values.numpy(force=True), state.over_passes) for name, state in states.items()}

    def reset(self) -> None:
        """Forget every image, and free the state's memory."""
        super().reset()
        self.counted = 0
        self.shape = ()
        self.room = None

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Give the persistent states as torchmetrics does, and with them how many images have come and their shape."""
        state = super().state_dict(destination, prefix, keep_vars)
        if f"{prefix}table" in state:
            state[f"{prefix}progress"] = torch.tensor([self.counted, *self.shape])
        return state

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        """Restore what `state_dict` gave. The tensors are copied, since later updates change them in place."""
        if (progress := state_dict.pop(f"{prefix}progress", None)) is not None:
            self.counted = int(progress[0])
            self.shape = tuple(progress[1:].tolist())
            state_dict |= {prefix + name: state_dict[prefix + name].clone() for name in self.metric_state}
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _apply(self, fn: Callable[..., Any], exclude_state: Any = "") -> Self:
        """Move the state to another device when `to` is called, but keep its dtypes, so that it is never rounded."""
        device = with_float64(fn(torch.empty(0, device=self.table.device)).device)
        super()._apply(lambda state: state.to(device), exclude_state)
        return self

    def _taken(self, values: torch.Tensor, index: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """Check a batch, and give its values as float32 on the state's device, with each image's row in the table.

        A filler gets the row `n_images`. Without an `index`, the images are taken to come in order.
        """
        if self.shape not in ((), values.shape[1:]):
            raise InputError(f"A batch has features of {tuple(values.shape[1:])}, and those before had {self.shape}.")
        self.shape = tuple(values.shape[1:])
        device = self.table.device if self.table.numel() else with_float64(values.device)
        if index is None:  # the order of a DistributedSampler that does not shuffle; its repeats become fillers
            rank = collectives.rank()
            world = collectives.world_size()
            if (self.counted + len(values) - 1) * world >= self.n_images:
                raise InputError(f"More than the {self.n_images} images that n_images names have come.")
            index = torch.arange(self.counted, self.counted + len(values), device=device) * world + rank
            self.counted += len(values)
        return to_device(device, values, torch.float32), to_device(device, index, torch.int32).clamp(
            -1, self.n_images
        ) % (self.n_images + 1)

    def _record(self, rows: torch.Tensor, *columns: torch.Tensor) -> None:
        """Add (B, …) numbers to the images' rows of the table."""
        numbers = torch.cat([rows.new_ones(len(rows), 1, dtype=torch.float64), *columns], 1)
        if not self.table.numel():
            self.table = kernels.zeros((self.n_images + 1, numbers.shape[1]), torch.float64, rows.device)
        self.table.index_add_(0, rows, numbers)

    def _numbers(self) -> torch.Tensor:
        """Give the (N, …) recorded numbers of all ranks' images. Refuse unless every image came exactly once."""
        if not self.table.numel():
            raise InputError("No image has come: the layer did not run, or `update` was not called.")
        table = collectives.all_reduce(self.table[:-1].clone())
        if wrong := (table[:, 0] != 1).nonzero().flatten().tolist():
            raise InputError(
                f"Each of the {self.n_images} images must come exactly once; these did not: {some(wrong)}."
            )
        return table[:, 1:]

    def _zeros(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """Make a flat tensor of zeros, in the lent buffer if there is one."""
        if self.room is None:
            return kernels.zeros((count,), dtype, device)
        return self.room[: count * dtype.itemsize].view(dtype).zero_()


def to_device(device: torch.device, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert a tensor to a device and a dtype. Unlike `to`, this dispatches no operation if there is nothing to do."""
    return values if (values.device, values.dtype) == (device, dtype) else values.to(device).to(dtype)


class FeatureMapVariance(Accumulator):
    """Accumulates the unbiased variance of feature maps over positions, averaged over channels and images.

    Args:
        n_images: how many images will come, over all ranks.

    Examples:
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
        values, rows = self._taken(values, index)
        self._record(rows, *kernels.spread(values))

    def compute(self) -> torch.Tensor:
        """Give the variance as a float64 scalar, averaged over all channels and images."""
        return kernels.variance(self._numbers(), *self.shape).mean()

    def states(self) -> dict[str, State]:
        """Return the variance over all images, which is already merged over the ranks."""
        return {"mean": State.whole(self.compute())}
