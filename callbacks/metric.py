"""A measure of the user's own: any torchmetrics metric, fed with each layer's features."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torchmetrics import Metric

from invariscope.callbacks.base import LayerChoice, MeasureCallback
from invariscope.callbacks.loaders import Category
from invariscope.distributed import collectives
from invariscope.engine.accumulators import Accumulator
from invariscope.engine.activation import Activation
from invariscope.engine.memory import with_float64
from invariscope.engine.plan import Footprint
from invariscope.errors import InputError
from invariscope.measures.base import FEATURE_COLUMNS, Design, Finished, Measure, TableColumns
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.batches import Batch
from invariscope.store.merging import Merge, PassState

_MOST_LOGGED = 100
"""Entries of one result. A longer one is kept in the history alone."""


class MetricCallback(MeasureCallback):
    """Gives each layer and kind of features a copy of a metric on the device, and logs `NAME/FEATURES/LAYER`.

    Each image reaches one copy's `update` once, on any number of devices. `history` has the column `value`. A result
    of several numbers is a list or a dict there, and each is logged with its index or key after the layer.

    Args:
        metric: a torchmetrics `Metric`, whose `update` takes (B, D) features.
        name: what the logs and the figure call it.
        features: some of `pooled`, `raw` and `cls`.
        with_categories: whether `update` gets the (B,) categories after the features.
        category: as for `InvarianceCallback`. The other arguments are as for every `MeasureCallback`.

    Examples:
        >>> import torchmetrics
        >>> callback = MetricCallback(torchmetrics.MinMetric(), "least")
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> [row["value"] >= 0 for row in callback.history]
        [True, True]
    """

    def __init__(
        self,
        metric: Metric,
        name: str,
        features: Sequence[str] | None = None,
        with_categories: bool = False,
        *,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        n_images: int | None = None,
        token_norm: bool | None = None,
        category: Category = None,
        dataloader_idx: int = 0,
    ) -> None:
        if not isinstance(metric, Metric):
            raise InputError(f"metric must be an instance of a torchmetrics Metric, not {metric!r}.")
        self._measure = _UsersMeasure(metric, with_categories)
        super().__init__(name, network, layers, n_images, features, token_norm, dataloader_idx=dataloader_idx)
        self._state_key += name
        self.needs_categories = with_categories
        self._category = category
        self._n_categories = 1  # the metric needs no count, so the dataset is not read for one

    @cached_property
    def measure(self) -> Measure:
        """The user's metric, wrapped as a measure."""
        return self._measure

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Note the device on which the metric's copies must live, and then begin the loop as any callback does."""
        self._measure.device = with_float64(trainer.strategy.root_device)
        super().on_test_start(trainer, pl_module)


class _UsersMeasure(Measure):
    """Presents a torchmetrics metric as a `Measure`, so that it is streamed like the built-in ones."""

    tables: ClassVar[TableColumns] = {"metric": (*FEATURE_COLUMNS, "value")}

    def __init__(self, metric: Metric, with_categories: bool) -> None:
        self.metric = metric
        self.with_categories = with_categories
        self.device = torch.device("cpu")

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """Estimate the metric's memory. One whose state is a list is taken to keep, and then gather, all features."""
        keeps = any(isinstance(state, list) for state in self.metric.metric_state.values())
        count = len(design.ids) if keeps else 0
        return Footprint(4 * count, 8 * len(design.ids), 4 * count * layer.widths[features], slicing="always")

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        """Copy the metric to the device for one layer. This is done before the loop, since in a step it would wait."""
        fresh_metric = copy.deepcopy(self.metric).to(self.device)
        fresh_metric.reset()
        return _OncePerImage(len(design.ids), fresh_metric)

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        """Hand a batch's features, and its categories if they were asked for, to the user's metric."""
        accumulator.update(activation.features(features), batch, self.with_categories)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Put the metric's result into a table of one row."""
        return Finished({"metric": {"value": [states["value"].item()]}})

    def logged(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Name each number in the metric's result for the logs. A result with too many numbers is not logged."""
        entries = dict(_entries("", rows[0]["value"]))
        return entries if len(entries) <= _MOST_LOGGED else {}


def _entries(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Yield each number within nested dicts and lists, named by the keys and indices that lead to it."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _entries(f"{name}/{key}".removeprefix("/"), inner)
    elif isinstance(value, int | float):
        yield name, float(value)


class _OncePerImage(Accumulator):
    """Keeps from a user's metric the fillers and repeats that pad the ranks' shares."""

    def __init__(self, n_images: int, metric: Metric) -> None:
        super().__init__(n_images)
        self._users = [metric]  # in a list, so that it does not become a submodule

    def update(self, features: torch.Tensor, batch: Batch, with_categories: bool) -> None:
        """Update the user's metric with a batch's (B, D) features, without the fillers and repeats that pad it."""
        real = len(features) - batch.n_fillers
        if batch.row is None:  # a DistributedSampler deals the images in turn, and its repeats come last
            world = collectives.world_size()
            real = min(real, len(range(self.counted * world + collectives.rank(), self.n_images, world)))
        features, rows = self._taken(features, batch.row)
        self._record(rows)
        if real:  # the features are copied: the metric may keep them, and the network may overwrite them
            more = [batch.category[:real].to(features.device)] if with_categories else []
            self._users[0].update(features[:real].clone(), *more)

    def compute(self) -> Any:
        """Check that each image came once, and give the metric's result as plain Python values."""
        self._numbers()
        return json.loads(json.dumps(self._users[0].compute(), default=lambda values: values.tolist()))

    def on_host(self) -> dict[str, PassState]:
        """Give the metric's result as the one state, `value`. The metric itself has merged the ranks."""
        value = np.empty((), object)
        value[()] = self.compute()
        return {"value": PassState(value, Merge.ALIKE)}

    def reset(self) -> None:
        """Reset the count of images, and the user's metric too."""
        super().reset()
        self._users[0].reset()
