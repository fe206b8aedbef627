"""The base of the callbacks that also show views of the images, in forward passes of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from numpy.typing import NDArray

from invariscope.callbacks.base import Loop, MeasureCallback, numbered
from invariscope.callbacks.watched import Watched
from invariscope.config.fields import check
from invariscope.config.options import Options
from invariscope.config.preprocessing import Preprocessing
from invariscope.config.transforms import views_of
from invariscope.errors import InputError, errors_for_python
from invariscope.measures.base import Design
from invariscope.models.custom import own_preprocessing
from invariscope.stimuli.batches import Batch, grouped_batches_of_rank
from invariscope.stimuli.datamodule import Loader
from invariscope.stimuli.tensors import as_floats, on_device_of
from invariscope.stimuli.views import Viewer


class ViewsCallback(MeasureCallback):
    """With transforms, it runs each group of images and their views itself, after each validation or test loop.

    Without any, it listens to the loop as every other callback does. `ToleranceCallback` describes its arguments.
    """

    def _take_views(self, images: torch.Tensor | None, **given: Any) -> None:
        """Check and keep the arguments that concern the views. This comes before the base class's `__init__`."""
        self._options = check(Options, given, type(self).__name__)
        self._images = images
        self._batch_size = given["batch_size"]
        self._seed = given["seed"]
        self.makes_views = bool(self._options.transforms)
        self.sheet: NDArray[np.uint8] | None = None
        """The first image and each view of it, for a figure."""
        if self.makes_views:
            views_of(self._options.transforms or ())
        if images is not None:
            if not self.makes_views:
                raise InputError("`images` are for making views. Pass `transforms` too, or leave them out.")
            in_range = images.dtype == torch.uint8 or bool(((images >= 0) & (images <= 1)).all())
            if images.ndim != 4 or images.shape[1] != 3 or not in_range:
                raise InputError(
                    "images must be (N, 3, H, W), as uint8 or in 0…1. To normalise them, pass mean and std."
                )

    def on_test_batch_start(self, *args: Any, **kwargs: Any) -> None:
        """Listen to the loop's own batch, unless there are views, which need their images in groups."""
        if not self.makes_views:
            super().on_test_batch_start(*args, **kwargs)

    on_validation_batch_start = on_test_batch_start

    @errors_for_python()
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Run each group of images and all its views through the network, and then finish and log the measure."""
        if not self.makes_views or self.loop is None or (stream := self._stream) is None:
            super().on_test_epoch_end(trainer, pl_module)
            return
        stream.viewer = Viewer(self.loop.design.views, self._options.fill, self.loop.design.seed)
        device = next(self.loop.watched.network.parameters(), pl_module).device
        first = None
        for batch in self._originals(self.loop, trainer, device):
            first = batch.images[0] if first is None else first
            stream.run(batch, trainer)
            stream.run_views(batch, trainer)
        stream.viewer.check()
        self.sheet = None if first is None else stream.viewer.sheet(first)
        self._finish(trainer, pl_module, self.loop, stream.feeds)
        self._end_stream()

    def _watch(self, network: torch.nn.Module) -> Watched:
        """Settle the layers, and also how the views are normalised, since this callback runs the network itself."""
        watched = super()._watch(network)
        if not self.makes_views:
            return watched
        mean: tuple[float, ...] | None = self._options.mean
        std: tuple[float, ...] | None = self._options.std
        if watched.frozen is not None:
            if mean or std:
                raise InputError(
                    "A FrozenBackbone normalises its images itself. Give `mean` and `std` to it, not here."
                )
            return watched
        if carried := own_preprocessing(watched.network):
            mean, std = mean or carried.mean, std or carried.std
        if mean is None or std is None:
            raise InputError(
                f"{type(self).__name__} runs this network itself, and does not know how it normalises its images. Pass "
                "`mean` and `std`: mean=(0, 0, 0) and std=(1, 1, 1) if it takes them in 0…1."
            )
        return replace(watched, preprocessing=Preprocessing(mean=mean, std=std))

    def _check_loader(self, loader: Any) -> None:
        """Check the loop's loader, unless this callback runs images of its own."""
        if not self.makes_views:
            super()._check_loader(loader)

    def _design(self, loader: Any, watched: Any) -> Design:
        """Describe the images and their views, from the callback's own `images` or else from the `StimulusModule`."""
        if not self.makes_views:
            return super()._design(loader, watched)
        if self._images is not None:
            design = numbered(len(self._images))
            size = tuple(self._images.shape[2:])
            seed = 0
        elif isinstance(loader, Loader):
            design = Design(loader.data.ids, loader.data.categories, loader.data.pixels.stimuli.codes())
            size = loader.data.preprocessing.size
            seed = loader.data.seed
        else:
            raise InputError(
                f"{type(self).__name__} needs pictures that are not normalised: a StimulusModule, or `images`."
            )
        views = views_of(self._options.transforms or (), (size[0], size[1]))
        design = replace(design, seed=seed if self._seed is None else self._seed, views=views)
        if obstacle := self.measure.stimuli_error(design, True):
            raise InputError(obstacle)
        return design

    def _originals(self, loop: Loop, trainer: Trainer, device: torch.device) -> Iterator[Batch]:
        """Yield this rank's batches of original images, group by group, on the device."""
        groups = loop.design.groups
        if self._images is None:
            for batch in Loader(loop.loader.data, groups, device.type == "cuda"):
                yield loop.loader.data.transfer_batch_to_device(batch, device, 0)
            return
        there = torch.empty(0, device=device)
        for rows, part in grouped_batches_of_rank(groups, self._batch_size, trainer.global_rank, trainer.world_size):
            images = torch.stack([self._images[row] for row in rows])
            images = images.pin_memory() if images.is_cpu and there.is_cuda else images
            images = as_floats(images.to(device, non_blocking=there.is_cuda)).float()
            yield Batch(images, None, on_device_of(there, np.array(rows, np.int32)), part=part)
