"""Streams a network's activations into accumulators, in a validation or test loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from invariscope.engine.accumulators import Accumulator
from invariscope.engine.activation import Activation
from invariscope.errors import InputError
from invariscope.measures.base import Measure
from invariscope.models.records import Layer
from invariscope.models.taps import eager, tap, uncompiled
from invariscope.stimuli.datamodule import Batch
from invariscope.store.records import Arrays


class Feed(NamedTuple):
    """One accumulator, and what goes into it."""

    measure: Measure
    layer: Layer
    features: str
    accumulator: Accumulator

    def drain(self) -> Arrays:
        """The partial sums, on the host. Every rank must call it. The accumulator starts afresh."""
        sums = {name: values.numpy(force=True) for name, values in self.accumulator.sums().items()}
        self.accumulator.reset()
        return sums


class Stream(Callback):
    """Each activation is reduced inside its hook: none is kept, and none leaves the device."""

    def __init__(self, network: torch.nn.Module, feeds: Sequence[Feed], token_norm: bool) -> None:
        self._network, self._feeds, self._token_norm = uncompiled(network), feeds, token_norm
        self._by_layer = {feed.layer: [other for other in feeds if other.layer is feed.layer] for feed in feeds}
        self._hooks = ExitStack()

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking and dataloader_idx == 0:
            self._hooks = self.listening(batch)

    def listening(self, batch: Any) -> ExitStack:
        """For one forward pass of this batch. Only some measures take the views of an image."""
        is_view = isinstance(batch, Batch) and batch.view is not None
        layers = [
            layer for layer, feeds in self._by_layer.items() if not is_view or any(f.measure.sees_views for f in feeds)
        ]
        hooks = tap(self._network, [(layer.point, partial(self.feed, layer, batch)) for layer in layers])
        hooks.enter_context(eager())
        return hooks

    def on_test_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._hooks.close()

    on_validation_batch_start = on_test_batch_start
    on_validation_batch_end = on_exception = on_test_batch_end

    def feed(self, layer: Layer, batch: Any, output: torch.Tensor) -> None:
        axis = layer.layout.axes.index("N")
        if output.ndim > 1 and (*output.shape[:axis], 1, *output.shape[axis + 1 :]) != layer.shape:
            raise InputError(
                f"The layer {layer.name} gives {tuple(output.shape)}, and was found with {layer.shape} for one "
                "image. Find the layers at the size of these images."
            )
        if not isinstance(batch, Batch):  # a user's: (images, categories), in order
            batch = Batch(output, batch[1] if isinstance(batch, tuple | list) and len(batch) > 1 else None, None)
        with torch.no_grad(), ExitStack() if output.is_meta else torch.autocast(output.device.type, enabled=False):
            activation = Activation(output, layer.layout, self._token_norm)
            for feed in self._by_layer[layer]:
                if batch.view is None or feed.measure.sees_views:
                    feed.measure.update(feed.accumulator, activation, feed.features, batch)
