"""Streams a network's activations into accumulators. The command and the public callbacks both work through this."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from invariscope.callbacks.watched import Watched
from invariscope.engine.accumulators import Accumulator, to_device
from invariscope.engine.activation import Activation
from invariscope.engine.memory import with_float64
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError
from invariscope.measures.base import Measure
from invariscope.models.descriptions import Layer
from invariscope.models.taps import eager, tap
from invariscope.stimuli.batches import Batch
from invariscope.stimuli.views import Viewer
from invariscope.store.merging import PassState


class Feed(NamedTuple):
    """One accumulator, and what goes into it."""

    measure: Measure
    layer: Layer
    features: str
    accumulator: Accumulator

    def take_states(self) -> dict[str, PassState]:
        """Give the accumulator's states, merged over the ranks and on the host, and reset it.

        Every rank must call this.
        """
        sums = self.accumulator.on_host()
        self.accumulator.reset()
        return sums


class Stream:
    """One loop's accumulators. Each activation is reduced inside its hook: none is kept, and none leaves the device.

    `category_of` and `size_of` take the categories, and the number of images if it is known, from a user's own batch.

    Attributes:
        seen: how many images this rank has fed, fillers included and views not.
    """

    def __init__(
        self,
        watched: Watched,
        feeds: Sequence[Feed],
        viewer: Viewer | None = None,
        category_of: Callable[[Any], torch.Tensor] | None = None,
        size_of: Callable[[Any], int | None] = lambda batch: None,
    ) -> None:
        self._size_of = size_of
        self._batch_size: int | None = None
        self.watched = watched
        self.feeds = feeds
        self.viewer = viewer
        self._category_of = category_of
        self._by_layer = {
            layer: layer_feeds
            for layer in watched.layers
            if (layer_feeds := [feed for feed in feeds if feed.layer == layer])
        }
        self.layers = list(self._by_layer)
        self._layers_with_views = [
            layer
            for layer, layer_feeds in self._by_layer.items()
            if any(feed.measure.sees_views for feed in layer_feeds)
        ]
        self._group: list[Batch] = []
        self.seen = 0
        self.views_at_once = 0
        """The most images in one forward pass of several views. A group of 16 alone would leave a GPU idle."""

    def listening(self, batch: Any) -> ExitStack:
        """Hook the layers for one forward pass of this batch. Only some measures take the views of an image."""
        if isinstance(batch, Batch):
            self._batch_size = len(batch.images)
        else:  # a user's loader gives its images in order
            categories = self._category_of(batch) if self._category_of else None
            self._batch_size = self._size_of(batch) if categories is None else len(categories)
            batch = Batch(torch.empty(0), categories, None)
        layers = self.layers if batch.view is None else self._layers_with_views
        hooks = tap(self.watched.network, [(layer.point, partial(self.feed, layer, batch)) for layer in layers])
        hooks.enter_context(eager())
        return hooks

    def feed(self, layer: Layer, batch: Batch, output: torch.Tensor) -> None:
        """Update each of a layer's accumulators with that layer's output for one batch. This runs inside the hook."""
        axis = layer.layout.axes.index("N")
        if output.ndim > 1 and (*output.shape[:axis], 1, *output.shape[axis + 1 :]) != layer.shape:
            raise InputError(
                f"The layer {layer.name} gives {tuple(output.shape)}, and was found with {layer.shape} for one "
                "image. Find the layers at the size of these images."
            )
        if self._batch_size is not None:
            layer.check_batch(output, self._batch_size)
        with torch.no_grad(), ExitStack() if output.is_meta else torch.autocast(output.device.type, enabled=False):
            values = to_device(with_float64(output.device), output, torch.float32)
            activation = Activation(values.detach(), layer.layout, self.watched.token_norm)
            if batch.view is None and layer is self.layers[0]:
                self.seen += len(activation)
            for feed in self._by_layer[layer]:
                if batch.view is None or feed.measure.sees_views:
                    feed.measure.update(feed.accumulator, activation, feed.features, batch)

    def run(self, batch: Batch, trainer: Trainer) -> None:
        """Feed a batch through a forward pass of our own, in the Trainer's precision."""
        last = (self.layers if batch.view is None else self._layers_with_views)[-1]
        with self.listening(batch), trainer.precision_plugin.forward_context():
            self.watched.run(batch.images, last)

    def run_views(self, batch: Batch, trainer: Trainer) -> None:
        """Keep a batch whose originals have been fed. Once its tolerance group is whole, feed the group's views."""
        if self.viewer is None or batch.part is None:
            return
        self._group.append(batch)
        if batch.part.start + len(batch.part.rows) == batch.part.size:
            group = self._group
            self._group = []
            views: list[Batch] = []
            for view, original in itertools.product(range(len(self.viewer.views)), group):
                assert original.part
                if sum(len(each.images) for each in views) + len(original.part.rows) > self.views_at_once and views:
                    self._run_together(views, trainer)
                    views = []
                with float32_precision("ieee"):
                    images = self.viewer(original.images[: len(original.part.rows)].float(), original.part.rows, view)
                views.append(original._replace(images=images, part=original.part._replace(view=view)))
            self._run_together(views, trainer)
            self.viewer.forget()

    def _run_together(self, views: Sequence[Batch], trainer: Trainer) -> None:
        """Feed some views of a group through one forward pass. The accumulators still get one view after the other."""
        if len(views) < 2:
            for view in views:
                self.run(view, trainer)
            return
        sizes = [len(view.images) for view in views]
        self._batch_size = None

        def feed(layer: Layer, output: torch.Tensor) -> None:
            """Cut one layer's output into its views."""
            layer.check_batch(output, sum(sizes))
            for view, own in zip(views, output.split(sizes, layer.layout.axes.index("N")), strict=True):
                self.feed(layer, view, own)

        hooks = tap(self.watched.network, [(layer.point, partial(feed, layer)) for layer in self._layers_with_views])
        with hooks, eager(), trainer.precision_plugin.forward_context():
            self.watched.run(torch.cat([view.images for view in views]), self._layers_with_views[-1])

    def release(self) -> None:
        """Free the device's memory now. A Trainer holds cycles, so the collector may come much later."""
        self._group = []
        for feed in self.feeds:
            feed.accumulator.reset()


class StreamCallback(Callback):
    """Lets a `Stream` listen to each step of one dataloader, in validation and test loops."""

    def __init__(self, stream: Stream | None = None, dataloader_idx: int = 0) -> None:
        self._stream = stream
        self._dataloader_idx = dataloader_idx
        self._hooks = ExitStack()

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """Hook the network's layers for the step that is about to run."""
        if self._stream and dataloader_idx == self._dataloader_idx:
            self._hooks = self._stream.listening(batch)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Remove the hooks, and run the views of a tolerance group that this batch has completed."""
        self._hooks.close()
        if self._stream and dataloader_idx == self._dataloader_idx and isinstance(batch, Batch):
            self._stream.run_views(batch, trainer)

    on_validation_batch_start = on_test_batch_start
    on_validation_batch_end = on_test_batch_end

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Remove the hooks and free the accumulators, so that a failure leaves the network as it was."""
        self._hooks.close()
        self._end_stream()

    def _end_stream(self) -> None:
        """Free the accumulators' memory, and stop listening."""
        if self._stream:
            self._stream.release()
        self._stream = None
