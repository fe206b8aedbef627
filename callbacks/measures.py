"""The three measures, for a Trainer of the user's own.

They watch the first dataloader of each validation and test loop, whose step must run the network once on each
batch. The loader must not shuffle. On several devices, the repeats that Lightning pads it with are left out.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from numpy.typing import NDArray
from torchmetrics import Metric

from invariscope.callbacks.stream import Feeds, Stream
from invariscope.engine.accumulators import FeatureMapVariance, PairInvariance, PearsonMatrix
from invariscope.engine.features import VARIANCE
from invariscope.errors import InputError, notify, some
from invariscope.models.records import Layer
from invariscope.results.statistics import summarise


class _Measure(Stream):
    def __init__(self, network: torch.nn.Module, feeds: Feeds, token_norm: bool) -> None:
        if not any(feeds.values()):
            raise InputError("These layers have none of what this callback measures.")
        super().__init__(network, {layer: fed for layer, fed in feeds.items() if fed}, token_norm)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        for layer, fed in self._feeds.items():
            for kind, accumulator in fed:
                if isinstance(accumulator, PairInvariance | PearsonMatrix) and (rows := accumulator.undefined()):
                    notify(f"{layer.name} ({kind}): these images have no correlation: {some(rows)}.")
                self._keep(pl_module, kind, layer.name, accumulator.compute().numpy(force=True))
                accumulator.reset()

    on_validation_epoch_end = on_test_epoch_end

    def _keep(self, module: LightningModule, kind: str, layer: str, value: NDArray[Any]) -> None:
        raise NotImplementedError


def _feeds(layers: Sequence[Layer], kinds: Sequence[str], accumulator: Callable[[], Metric]) -> Feeds:
    for kind in kinds:
        if not any(kind in layer.widths for layer in layers):
            raise InputError(f"These layers have no {kind!r} features. Give a list of pooled, raw or cls.")
    return {layer: [(kind, accumulator()) for kind in kinds if kind in layer.widths] for layer in layers}


class InvarianceCallback(_Measure):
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
        super().__init__(network, _feeds(layers, features, lambda: PairInvariance(n_images, n_categories)), token_norm)
        self.history: list[dict[str, Any]] = []

    def _keep(self, module: LightningModule, kind: str, layer: str, value: NDArray[Any]) -> None:
        summary = summarise(value)
        self.history.append({"epoch": module.current_epoch, "features": kind, "layer": layer, **summary._asdict()})
        module.log(f"invariance/{kind}/{layer}", summary.mean)


class CorrelationCallback(_Measure):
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
        super().__init__(network, _feeds(layers, features, lambda: PearsonMatrix(n_images)), token_norm)
        self.matrices: dict[tuple[str, str], NDArray[np.float64]] = {}

    def _keep(self, module: LightningModule, kind: str, layer: str, value: NDArray[Any]) -> None:
        self.matrices[kind, layer] = value


class VarianceCallback(_Measure):
    """Logs `variance/LAYER`, for the layers that have more than one position.

    Attributes:
        history: a row for each epoch and layer.
    """

    def __init__(self, network: torch.nn.Module, layers: Sequence[Layer], *, n_images: int) -> None:
        feeds = {layer: [(VARIANCE, FeatureMapVariance(n_images))] for layer in layers if layer.positions > 1}
        super().__init__(network, feeds, token_norm=False)
        self.history: list[dict[str, Any]] = []

    def _keep(self, module: LightningModule, kind: str, layer: str, value: NDArray[Any]) -> None:
        self.history.append({"epoch": module.current_epoch, "layer": layer, "variance": float(value)})
        module.log(f"variance/{layer}", float(value))
