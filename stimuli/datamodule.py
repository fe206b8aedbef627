"""The LightningDataModule that gives each rank its share of the stimuli, decoded ahead of the forward pass."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray

from invariscope.config.absolute_paths import with_absolute_paths
from invariscope.config.fields import check
from invariscope.config.options import StimulusOptions
from invariscope.config.preprocessing import Preprocessing
from invariscope.config.settings import describe
from invariscope.config.values import Count, Seed
from invariscope.distributed import collectives
from invariscope.errors import InputError, errors_for_python
from invariscope.io.threads import cores
from invariscope.stimuli.batches import FILLER, Batch, Step, batches_of_rank, grouped_batches_of_rank
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.pixels import Fit
from invariscope.stimuli.sources import open_stimuli_of
from invariscope.stimuli.tensors import as_floats

BATCHES_AHEAD = 2


class _Options(StimulusOptions):
    """The options of a StimulusModule, which are checked in the same way as those of a run."""

    batch_size: Count = 16
    seed: Seed = 0


class StimulusModule(LightningDataModule):
    """Serves a set of stimuli to validation and test loops, and gives each image once on any number of devices.

    A batch is a named tuple. Its `images` are (B, 3, H, W) in 0…1, resized and not normalised. `category` and `row`
    are each image's position in `categories` and in `ids`. On several devices, fillers with the row −1 pad the shares.

    Args:
        stimuli: anything that `--stimuli` takes, or a Dataset, an array or a tensor.
        preprocessing: how to resize the images. Pass a `FrozenBackbone`'s `preprocessing`.
        **options: `batch_size` (16 a device), and the options of `invariscope.run` for stimuli: `categories`,
            `labels`, `label_case`, `key`, `image_axes`, `pixel_range`, `normalised`, `per_category` and `seed`.

    Examples:
        >>> data = StimulusModule("textures", Preprocessing(size=(8, 8)), per_category=2, batch_size=5)
        >>> len(data.ids), len(data.categories), tuple(next(iter(data.test_dataloader())).images.shape)
        (16, 8, (5, 3, 8, 8))
    """

    @errors_for_python()
    def __init__(self, stimuli: Any, preprocessing: Preprocessing, **options: Any) -> None:
        super().__init__()
        if not isinstance(preprocessing, Preprocessing):
            raise InputError(f"Pass a FrozenBackbone's `preprocessing`, not a {type(preprocessing).__name__}.")
        is_open = isinstance(stimuli, Pixels)  # a run opens its stimuli once, for all its models and passes
        self._options = with_absolute_paths(check(_Options, options | {"stimuli": None if is_open else stimuli}))
        self.preprocessing = preprocessing
        self.batch_size = self._options.batch_size
        self.seed = self._options.seed
        self.pixels: Pixels = stimuli if is_open else self._open()
        self.threads = cores() + 1  # one more, since each waits now and then for the interpreter's lock
        self.groups: NDArray[np.int64] | None = None
        """Each image's tolerance group, if batches are to hold whole groups."""
        self._copies: torch.cuda.Stream | None = None

    @property
    def ids(self) -> Sequence[str]:
        """The images' names, in the order of the matrices' rows."""
        return self.pixels.stimuli.ids

    @property
    def categories(self) -> Sequence[str]:
        """The categories' names. There are none for stimuli without categories."""
        return self.pixels.stimuli.categories

    @property
    def options(self) -> dict[str, Any]:
        """The options as plain values, for a logger."""
        values = self._options.model_dump(exclude={"stimuli", "labels"}, exclude_none=True)
        return values | {"stimuli": describe(self._options.stimuli), "n_images": len(self.ids)}

    def test_dataloader(self) -> "Loader":
        """Return this process's batches, in a Loader. A DataLoader's shares would be padded with repeated images."""
        trainer = self.trainer
        to_gpu = trainer is not None and not trainer.state.stopped and trainer.strategy.root_device.type == "cuda"
        return Loader(self, self.groups, to_gpu)

    def val_dataloader(self) -> "Loader":
        """Return the same batches as `test_dataloader`, for a validation loop."""
        return self.test_dataloader()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Move a batch to the device. On CUDA the copy has its own stream, so it overlaps with the batch before."""
        if not isinstance(batch, Batch) or device.type != "cuda":
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        self._copies = self._copies or torch.cuda.Stream(device)
        with torch.cuda.stream(self._copies):
            images, category, row = (tensor.to(device, non_blocking=True) for tensor in batch[:3])
        working = torch.cuda.current_stream(device)
        working.wait_stream(self._copies)
        for tensor in (images, category, row):
            tensor.record_stream(working)
        return batch._replace(images=as_floats(images), category=category, row=row)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the open files, which cannot go to a spawned process. That process opens the stimuli again."""
        return vars(self) | {"pixels": None, "_copies": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.pixels = self._open()

    def _open(self) -> Pixels:
        """Open and check the stimuli, and return them ready to be resized for this module's preprocessing."""
        how = self.preprocessing
        stimuli = open_stimuli_of(self._options, self.seed, lambda: {(how.mean, how.std)})
        stimuli.digests()  # which checks every image, so that a bad one is refused before the first batch
        return Pixels(stimuli, {Fit.of(how)}, keep=False, previews=False)


@dataclass(frozen=True)
class Loader:
    """Yields this process's batches, which threads decode a little ahead of their use.

    The rank is looked up for each loop, so a loader can be made before the processes have joined. Pillow decodes and
    resizes without the interpreter's lock, so threads are enough, and no worker process can be orphaned.
    """

    data: StimulusModule
    groups: NDArray[np.int64] | None = None
    to_gpu: bool = False
    """Whether batches are pinned, and keep 8-bit images as bytes until `transfer_batch_to_device`."""

    def __len__(self) -> int:
        return len(self._steps())

    def __iter__(self) -> Iterator[Batch]:
        pool = ThreadPoolExecutor(self.data.threads, "decode")
        codes = self.data.pixels.stimuli.codes()
        waiting: deque[tuple[Step, list[Future[NDArray[Any]]]]] = deque()
        try:
            for step in self._steps():
                waiting.append((step, [pool.submit(self._decode, row) for row in step[0]]))
                if len(waiting) > BATCHES_AHEAD:
                    yield self._collate(codes, *waiting.popleft())
            while waiting:
                yield self._collate(codes, *waiting.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _steps(self) -> list[Step]:
        """List the rows of each of this process's batches, with its part of a tolerance group if it has one."""
        how = self.data.batch_size, collectives.rank(), collectives.world_size()
        if self.groups is not None:
            return grouped_batches_of_rank(self.groups, *how)
        return [(rows, None) for rows in batches_of_rank(len(self.data.ids), *how)]

    def _decode(self, row: int) -> NDArray[Any]:
        """Return one image as (H, W, 3) at the model's size, or a black image for a filler."""
        how = Fit.of(self.data.preprocessing)
        return np.zeros((*how.size, 3), np.uint8) if row == FILLER else self.data.pixels.get(row, how)

    def _collate(self, codes: NDArray[np.int64], step: Step, futures: list[Future[NDArray[Any]]]) -> Batch:
        """Wait for one step's images to be decoded, and stack them into a Batch."""
        (rows, part) = step
        pictures = [future.result() for future in futures]
        if any(picture.dtype != np.uint8 for picture in pictures):
            pictures = [picture / np.float32(255) if picture.dtype == np.uint8 else picture for picture in pictures]
        tensors = map(torch.from_numpy, (np.stack(pictures), codes[rows], np.array(rows, np.int32)))
        pixels, category, row = (tensor.pin_memory() if self.to_gpu else tensor for tensor in tensors)
        images = pixels.permute(0, 3, 1, 2)
        return Batch(images if self.to_gpu else as_floats(images), category, row, rows.count(FILLER), part)
