"""The measures, for a Trainer of the user's own.

They watch the first dataloader of each validation and test loop, whose step must run the network once on each
batch. The loader must not shuffle. On several devices, the repeats that Lightning pads it with are left out.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks.handover import Handover
from invariscope.callbacks.stream import Feed, Stream
from invariscope.errors import InputError, keeping_notices, notify
from invariscope.measures import MEASURES
from invariscope.measures.base import Design, Finished
from invariscope.models.records import Layer
from invariscope.store.records import Floats

_Kept = tuple[list[dict[str, Any]], dict[tuple[str, str], Floats]]


class MeasureCallback(Stream):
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
        self._kept = Handover[_Kept](([], {}))

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._kept.value[0]

    @history.setter
    def history(self, rows: list[dict[str, Any]]) -> None:
        self._kept.value[0][:] = rows

    @property
    def state_key(self) -> str:
        return f"{type(self).__name__}{[(feed.layer.name, feed.features) for feed in self._feeds]}"

    def state_dict(self) -> dict[str, Any]:
        return {"history": json.dumps(self.history)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Testing an earlier checkpoint after the fit forgets no later epoch."""
        saved = json.loads(state_dict["history"])
        if json.dumps(self.history[: len(saved)]) != state_dict["history"]:
            self.history = saved

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """A fit that goes back to a checkpoint measures the later epochs anew."""
        if trainer.ckpt_path:
            self.history = [row for row in self.history if row["epoch"] < trainer.current_epoch]

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for feed in self._feeds:  # the loop before may have been cut short
            feed.accumulator.reset()

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        seen, count = self._feeds[0].accumulator.counted * trainer.world_size, len(self._design.ids)
        if seen < count and (isinstance(limit, int) or limit < 1):
            notify(f"{type(self).__name__} saw {seen} of {count} images, as the loop is limited, and gives no values.")
        else:
            self._finish(trainer, pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_epoch_start(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_epoch_end(trainer, pl_module)

    def _finish(self, trainer: Trainer, module: LightningModule) -> None:
        with keeping_notices():
            for feed in self._feeds:
                finished = feed.measure.finish(feed.drain(), self._design)
                if finished.trouble:
                    notify(f"{feed.layer.name} {feed.features}".strip() + f": {finished.trouble}")
                self._keep(module, feed, finished)
        if trainer.is_global_zero:
            self._kept.hand_over()

    def _keep(self, module: LightningModule, feed: Feed, finished: Finished) -> None:
        names = ({"features": feed.features} if feed.features else {}) | {"layer": feed.layer.name}
        for row in finished.rows:
            values = dict(zip(feed.measure.columns, json.loads(json.dumps(row)), strict=True))  # plain numbers
            self.history.append({"epoch": module.current_epoch, **names, **values})
            self._log(module, "/".join([self._name, *names.values()]), values)

    def _log(self, module: LightningModule, name: str, values: dict[str, Any]) -> None:
        module.log(name, next(iter(values.values())))


def numbered(n_images: int, n_categories: int = 0) -> Design:
    """Images and categories go by their numbers. Until the batches tell, all images count as one category's."""
    ids, categories = ([str(number) for number in range(count)] for count in (n_images, n_categories))
    return Design(ids, categories, np.zeros(n_images, np.int64))


class InvarianceCallback(MeasureCallback):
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
        super().__init__("invariance", network, layers, numbered(n_images, n_categories), features, token_norm)


class CorrelationCallback(MeasureCallback):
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
        super().__init__("correlation", network, layers, numbered(n_images), features, token_norm)

    @property
    def matrices(self) -> dict[tuple[str, str], Floats]:
        return self._kept.value[1]

    @matrices.setter
    def matrices(self, matrices: dict[tuple[str, str], Floats]) -> None:
        self._kept.value = self.history, matrices

    def _keep(self, module: LightningModule, feed: Feed, finished: Finished) -> None:
        self.matrices[feed.features, feed.layer.name] = finished.arrays["correlation"]


class VarianceCallback(MeasureCallback):
    """Logs `variance/LAYER`, for the layers that have more than one position.

    Attributes:
        history: a row for each epoch and layer.
    """

    def __init__(self, network: torch.nn.Module, layers: Sequence[Layer], *, n_images: int) -> None:
        super().__init__("variance", network, layers, numbered(n_images))
