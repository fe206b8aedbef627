"""What a callback must know of a user's dataloader before its first batch: how many images come, and how."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sized
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.utils import data

from invariscope.errors import InputError
from invariscope.io.seeds import seeded

Category = Hashable | Callable[[Any], Any] | None
"""Says where a batch has its categories: under a key, by a function of the batch, or with None as its second item."""
_ADVICE = "Pass category=, as a key or a function of the batch that gives each image's category as a number from 0."


def loaders_of(trainer: Trainer) -> list[Any]:
    """List the dataloaders of the validation or test loop that is running, in the order of their `dataloader_idx`."""
    loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    return (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened


def validation_loaders(trainer: Trainer) -> list[Any]:
    """List the dataloaders of a fit's validation loop, before that loop has run."""
    if trainer.val_dataloaders is None:  # Lightning has not yet asked for them, if the first epoch has no validation
        trainer.validating = True
        trainer.fit_loop.epoch_loop.val_loop.setup_data()
        trainer.training = True
    return [] if trainer.val_dataloaders is None else loaders_of(trainer)


def size_of(batch: Any) -> int | None:
    """Count the images of a batch that is a (B, C, H, W) tensor, or begins with one. For any other, give None."""
    first = batch[0] if isinstance(batch, tuple | list) and batch else batch
    return len(first) if isinstance(first, torch.Tensor) and first.ndim == 4 else None


def check_drops_nothing(loader: Any) -> None:
    """Refuse a loader whose `drop_last`, or whose sampler's, leaves out some images."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return
    sampler = _sampler_of(loader)
    batches = loader.batch_sampler
    drops = isinstance(batches, data.BatchSampler) and batches.drop_last and len(sampler) % batches.batch_size
    if isinstance(sampler, data.DistributedSampler) and sampler.drop_last:
        drops = drops or sampler.total_size < count_images(loader)
    if drops:
        raise InputError("The loader leaves out its last images, and each must come once. Give it drop_last=False.")


def class_names(loader: Any) -> list[str]:
    """Give the names of a dataset's numbered categories, if it has them as torchvision's do."""
    names = getattr(_whole_dataset(loader), "classes", ())
    return list(names) if all(isinstance(name, str) for name in names) else []


def renumbers(loader: Any) -> bool:
    """Say whether a dataset of torchvision's transforms its categories, so that their names may no longer fit."""
    return getattr(_whole_dataset(loader), "target_transform", None) is not None


def _whole_dataset(loader: Any) -> Any:
    """Find a loader's dataset, behind any subsets."""
    dataset = getattr(loader, "dataset", None)
    while isinstance(dataset, data.Subset):
        dataset = dataset.dataset
    return dataset


def count_images(loader: Any) -> int:
    """Count the images that all ranks get together, without the repeats that pad the ranks' shares."""
    source = getattr(loader, "dataset", None)
    if isinstance(loader, data.DataLoader) and not isinstance(source, data.IterableDataset):
        if isinstance(sampler := _sampler_of(loader), data.DistributedSampler):
            source = sampler.dataset
        else:  # without a batch sampler, each item is a whole batch
            source = sampler if loader.batch_sampler is not None else None
    if not isinstance(source, Sized):
        raise InputError("This loader does not tell how many images it has. Pass n_images.")
    return len(source)


def check_order(loader: Any, needs_order: bool) -> None:
    """Refuse a loader that may give an image twice or not at all, and with `needs_order` one that shuffles."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return
    sampler = _sampler_of(loader)
    if getattr(sampler, "replacement", False):
        raise InputError("The loader draws images with replacement. Each must come once: give it no random sampler.")
    if needs_order and _shuffles(loader, sampler):
        raise InputError(
            "The loader shuffles, so the rows of the results would be in an unknown order. Give it shuffle=False."
        )


def categories_in(batch: Any, category: Category) -> torch.Tensor:
    """Take the (B,) categories out of a batch of the user's own."""
    if category is None and not (isinstance(batch, tuple | list) and len(batch) > 1):
        keys = f" with the keys {', '.join(map(str, batch))}" if isinstance(batch, Mapping) else ""
        raise InputError(f"A batch is a {type(batch).__name__}{keys}, and no pair of images and categories. {_ADVICE}")
    try:
        values = torch.as_tensor(category(batch) if callable(category) else batch[1 if category is None else category])
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The batch's categories cannot be taken ({error!r}). {_ADVICE}") from error
    if values.ndim != 1:
        raise InputError(f"The batch's categories have the shape {tuple(values.shape)}. {_ADVICE}")
    return values


def count_categories(loader: Any, category: Category) -> int:
    """Go through the dataset once for its highest category. The loop's own iterator is left alone."""
    if not isinstance(loader, data.DataLoader):
        raise InputError("This loader does not tell how many categories it has. Pass n_categories.")
    size = None if loader.batch_sampler is None else loader.batch_size or 16
    again = data.DataLoader(loader.dataset, size, collate_fn=loader.collate_fn, num_workers=loader.num_workers)
    with seeded(None):
        values = torch.cat([categories_in(batch, category).cpu() for batch in again]).double()
    if bool(((values < 0) | (values != values.round())).any()):
        raise InputError(f"The loader's categories are not all whole numbers from 0 up. {_ADVICE}")
    return int(values.max()) + 1


def _sampler_of(loader: data.DataLoader[Any]) -> Any:
    """Find the sampler that decides in which order a dataloader's images come."""
    return getattr(loader.batch_sampler, "sampler", loader.sampler)


def _shuffles(loader: data.DataLoader[Any], sampler: Any) -> bool:
    """Say whether a dataloader shuffles. PyTorch's samplers declare it, and any other is asked for its order twice."""
    is_random = isinstance(sampler, data.RandomSampler | data.SubsetRandomSampler | data.WeightedRandomSampler)
    if is_random or getattr(sampler, "shuffle", False):
        return True
    if loader.batch_sampler is None:
        return False
    with seeded(None):
        first, second = ([int(n) for n in itertools.chain(*loader.batch_sampler)] for _ in range(2))
    return first != second
