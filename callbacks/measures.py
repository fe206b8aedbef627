"""The measures, for a Trainer of the user's own.

They watch the first dataloader of each validation and test loop, whose step must run the network once on each
batch. The loader must not shuffle. On several devices, the repeats that Lightning pads it with are left out.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks.stream import Feed, Stream
from invariscope.errors import InputError, keeping_notices, notify
from invariscope.measures import MEASURES
from invariscope.measures.base import Design, Finished
from invariscope.models.records import Layer
from invariscope.store.records import Floats


class _MeasureCallback(Stream):
    """Finishes a measure at the end of each loop, as the command does. It logs the first column."""

    def __init__(
        self,
        name: str,
        network: torch.nn.Module,
        layers: Sequence[Layer],
        design: Design,
        features: Sequence[str] = ("",),
        token_norm: bool = False,
    ) -> None:
        measure, feeds = MEASURES[name], []
        for kind in features:
            if kind and not any(kind in layer.widths for layer in layers):
                raise InputError(f"These layers have no {kind!r} features. Give a list of pooled, raw or cls.")
        for layer in (layer for layer in layers if not measure.gap(layer)):
            for kind in (kind for kind in features if kind in ("", *layer.widths)):
                width = measure.width(layer, kind)
                feeds.append(Feed(measure, layer, kind, measure.accumulator(design, width, (0, width), False)))
        if not feeds:
            raise InputError("These layers have none of what this callback measures.")
        super().__init__(network, feeds, token_norm)
        self._name, self._design = name, design
        self.history: list[dict[str, Any]] = []

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with keeping_notices():
            for feed in () if trainer.sanity_checking else self._feeds:
                finished = feed.measure.finish(feed.drain(), self._design)
                if finished.trouble:
                    notify(f"{feed.layer.name} {feed.features}".strip() + f": {finished.trouble}")
                self._keep(pl_module, feed, finished)

    on_validation_epoch_end = on_test_epoch_end

    def _keep(self, module: LightningModule, feed: Feed, finished: Finished) -> None:
        names = ({"features": feed.features} if feed.features else {}) | {"layer": feed.layer.name}
        for row in finished.rows:
            self.history.append(
                {"epoch": module.current_epoch, **names, **dict(zip(feed.measure.columns, row, strict=True))}
            )
            module.log("/".join([self._name, *names.values()]), row[0])


def _design(n_images: int, n_categories: int = 0) -> Design:
    """Images and categories go by their numbers. Until the batches tell, all images count as one category's."""
    ids, categories = ([str(number) for number in range(count)] for count in (n_images, n_categories))
    return Design(ids, categories, np.zeros(n_images, np.int64))


class InvarianceCallback(_MeasureCallback):
    """Logs `invariance/FEATURES/LAYER`. Batches are (images, categories), numbered from 0.

    Attributes:
        history: a row for each epoch, kind of features and layer, with the columns of invariance.csv.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        layers: Sequence[Layer],
        *,
        n_images: int,
        n_categories: int,
        features: Sequence[str] = ("pooled",),
        token_norm: bool = True,
    ) -> None:
        super().__init__("invariance", network, layers, _design(n_images, n_categories), features, token_norm)


class CorrelationCallback(_MeasureCallback):
    """Computes the N×N matrices.

    Attributes:
        matrices: the latest, by kind of features and layer.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        layers: Sequence[Layer],
        *,
        n_images: int,
        features: Sequence[str] = ("pooled",),
        token_norm: bool = True,
    ) -> None:
        super().__init__("correlation", network, layers, _design(n_images), features, token_norm)
        self.matrices: dict[tuple[str, str], Floats] = {}

    def _keep(self, module: LightningModule, feed: Feed, finished: Finished) -> None:
        self.matrices[feed.features, feed.layer.name] = finished.arrays["correlation"]


class VarianceCallback(_MeasureCallback):
    """Logs `variance/LAYER`, for the layers that have more than one position.

    Attributes:
        history: a row for each epoch and layer.
    """

    def __init__(self, network: torch.nn.Module, layers: Sequence[Layer], *, n_images: int) -> None:
        super().__init__("variance", network, layers, _design(n_images))
