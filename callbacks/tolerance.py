"""Tolerance, for a Trainer of the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks.measures import MeasureCallback, numbered
from invariscope.config.options import Options, check
from invariscope.config.transforms import DEFAULT_TRANSFORMS, View, views_of
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError
from invariscope.measures import MEASURES
from invariscope.models.records import Backbone, Layer
from invariscope.models.taps import evaluating, run_to
from invariscope.stimuli.datamodule import Batch, shard_groups, with_views
from invariscope.stimuli.views import Viewer


class ToleranceCallback(MeasureCallback):
    """Logs `tolerance/FEATURES/LAYER/VIEW` after each validation or test loop, from forward passes of its own.

    Args:
        images: (N, 3, H, W), as uint8 or in 0…1, and not normalised: views are made before that.
        transforms, fill, seed: as for `invariscope.run`.
        mean, std: with which each view is then normalised for the network.

    Attributes:
        history: a row for each epoch, kind of features, layer and view, with the columns of tolerance.csv.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        layers: Sequence[Layer],
        images: torch.Tensor,
        *,
        transforms: Sequence[Any] = DEFAULT_TRANSFORMS,
        fill: str = "mirror",
        mean: Sequence[float] = (0, 0, 0),
        std: Sequence[float] = (1, 1, 1),
        features: Sequence[str] = ("pooled",),
        token_norm: bool = True,
        batch_size: int = 16,
        seed: int = 0,
    ) -> None:
        given = {
            "transforms": transforms,
            "fill": fill,
            "mean": mean,
            "std": std,
            "batch_size": batch_size,
            "seed": seed,
        }
        self._options = options = check(Options, given, "ToleranceCallback")
        in_range = images.dtype == torch.uint8 or bool(((images >= 0) & (images <= 1)).all())
        if images.ndim != 4 or images.shape[1] != 3 or not in_range:
            raise InputError("images must be (N, 3, H, W), as uint8 or in 0…1. To normalise them, pass mean and std.")
        views = views_of(options.transforms or (), (images.shape[2], images.shape[3]))
        design = replace(numbered(len(images)), seed=seed, views=views)
        if obstacle := MEASURES["tolerance"].obstacle(design, True):
            raise InputError(obstacle)
        super().__init__("tolerance", network, layers, design, features, token_norm)
        self._images, self._batch_size = images, batch_size

    def on_test_batch_start(self, *args: Any, **kwargs: Any) -> None:
        """The loop's own batches do not count."""

    on_validation_batch_start = on_test_batch_start

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        options, views = self._options, self._design.views
        viewer, backbone = Viewer(views, options.fill, options.seed), Backbone(self._network, channels_last=False)
        weight = next(self._network.parameters(), torch.empty(0, device=pl_module.device))
        mean, std = (torch.tensor(values, device=weight.device).view(3, 1, 1) for values in (options.mean, options.std))
        last = max(self._by_layer, key=lambda layer: layer.depth)
        with evaluating(self._network), torch.no_grad():
            for batch in with_views(self._originals(trainer, weight.device), len(views)):
                images = batch.images
                if batch.part and batch.view is not None:
                    with float32_precision("ieee"):
                        images = viewer(images, batch.part.rows, batch.view)
                with self.listening(batch):
                    run_to(backbone, ((images - mean) / std).to(weight.dtype), last.point)
        self._finish(trainer, pl_module)

    def _originals(self, trainer: Trainer, device: torch.device) -> Iterator[Batch]:
        for rows, part in shard_groups(self._design.groups, self._batch_size, trainer.global_rank, trainer.world_size):
            images = self._images[rows].to(device)
            yield Batch(images / 255 if images.dtype == torch.uint8 else images.float(), None, torch.tensor(rows), part)

    def _log(self, module: LightningModule, name: str, values: dict[str, Any]) -> None:
        if values["tolerance"] is not None:
            module.log(f"{name}/{View(values['transform'], values['level'])}", values["tolerance"])
