"""Streams a network's activations into accumulators, in a validation or test loop."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torchmetrics import Metric

from invariscope.engine.accumulators import PairInvariance
from invariscope.engine.features import features
from invariscope.errors import InputError
from invariscope.models.records import Layer
from invariscope.models.taps import tap
from invariscope.stimuli.datamodule import Batch

Feeds = Mapping[Layer, Sequence[tuple[str, Metric]]]
"""For each layer, the kinds of features and the accumulators that take them."""


class Stream(Callback):
    """Each activation is reduced inside its hook: none is kept, and none leaves the device."""

    def __init__(self, network: torch.nn.Module, feeds: Feeds, token_norm: bool) -> None:
        self._network, self._feeds, self._token_norm = network, feeds, token_norm
        self._hooks = ExitStack()

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking and dataloader_idx == 0:
            self._hooks = tap(
                self._network, [(layer.point, partial(self._feed, layer, batch)) for layer in self._feeds]
            )

    def on_test_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._hooks.close()

    on_validation_batch_start = on_test_batch_start
    on_validation_batch_end = on_exception = on_test_batch_end

    def _feed(self, layer: Layer, batch: Any, activation: torch.Tensor) -> None:
        axis = layer.layout.axes.index("N")
        if activation.ndim > 1 and (*activation.shape[:axis], 1, *activation.shape[axis + 1 :]) != layer.shape:
            raise InputError(
                f"The layer {layer.name} gives {tuple(activation.shape)}, and was found with {layer.shape} for one "
                "image. Find the layers at the size of these images."
            )
        index = batch.row if isinstance(batch, Batch) else None
        with torch.autocast(activation.device.type, enabled=False) if not activation.is_meta else ExitStack():
            values = features(activation, layer.layout, [kind for kind, _ in self._feeds[layer]], self._token_norm)
            for kind, accumulator in self._feeds[layer]:
                category = [batch[1]] if isinstance(accumulator, PairInvariance) else []
                accumulator.update(values[kind], *category, index)
