"""Reads stimuli from a PyTorch Dataset of the user's, and from CIFAR's test splits."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from PIL import Image

from invariscope.errors import InputError, as_input_error, notify, some
from invariscope.io.digests import digest
from invariscope.io.tables import as_name
from invariscope.io.threads import in_parallel
from invariscope.stimuli.arrays import CHANNELS, read_array
from invariscope.stimuli.images import PixelRange
from invariscope.stimuli.pixels import DecodedImage, Deep, check_size, checked_range, from_array, has_8_bits, to_rgb
from invariscope.stimuli.stimulus_list import Stimuli, Survey, check_count

Norm = tuple[tuple[float, ...], tuple[float, ...]]
Norms = Callable[[], Collection[Norm]]
"""A function that gives the distinct means and stds of a run's models."""


def read_cifar(name: str) -> Stimuli:
    """Open the test split of `cifar10` or `cifar100` as stimuli, and download it first if need be."""
    root = Path(os.environ.get("INVARISCOPE_DATA") or Path(torch.hub.get_dir()) / "datasets")
    reader = torchvision.datasets.CIFAR10 if name == "cifar10" else torchvision.datasets.CIFAR100
    advice = f"Unpack {reader.url} in {root}, or in a folder that INVARISCOPE_DATA names."
    with as_input_error(f"Cannot get {name}", advice):
        split = reader(root, train=False, download=True)
    return replace(read_array(split.data, None, "NHWC", None), labels=[split.classes[k] for k in split.targets])


def read_dataset(
    dataset: Any, axes: str | None, pixel_range: PixelRange, normalised: bool = False, norms: Norms = lambda: ()
) -> Stimuli:
    """Open a map-style Dataset as stimuli. Its items are images or (image, label) pairs.

    Each item is read once here, for its label, its range of values and its digest.
    """
    with as_input_error("The stimuli are no Dataset with a length", "Pass a path, an array or a map-style Dataset."):
        count = len(dataset)
    if not count:
        raise InputError("The Dataset is empty.")
    check_count(count)
    safe = _is_safe_for_threads(dataset)
    survey = Survey()
    lock = nullcontext() if safe else threading.Lock()

    def item(i: int) -> tuple[NDArray[Any], str | None]:
        """Read one item as (H, W, C) pixels and a label, which is None if the item has none."""
        advice = "Each item must be an image (Pillow, array or tensor), or a pair of an image and one label."
        with as_input_error(f"Cannot read item {i} of the Dataset", advice), lock:
            value = dataset[i]
            image, *rest = value if isinstance(value, tuple | list) else [value]
            has_label = rest and rest[0] is not None
            return _pixels(f"Item {i} of the Dataset", image, axes), _label(dataset, rest[0]) if has_label else None

    def summary(i: int) -> tuple[str | None, str, NDArray[Any], np.dtype[Any]]:
        """Read one item, and return its label, its digest, each channel's least and greatest value, and its dtype."""
        pixels, label = item(i)
        plain = pixels.dtype == np.uint8 or any(has_8_bits(Deep(pixels, 0, white)) for white in (1, 255))
        survey.note(pixels.shape[:2], 3 * pixels.nbytes, not plain)
        ends = [np.resize([end(pixels[:, :, k]) for k in range(pixels.shape[2])], 4) for end in (np.min, np.max)]
        return label, digest([pixels.data]), np.array(ends, float), pixels.dtype

    found, digests, extremes, dtypes = zip(*in_parallel(summary, range(count), 16 if safe else 1), strict=True)
    labels = [label for label in found if label is not None]
    if len(set(dtypes)) > 1 or len(labels) not in (0, count):
        raise InputError("The Dataset's images must have one dtype, and all or none of them a label.")
    low, high = np.min(extremes, (0, 1)), np.max(extremes, (0, 1))
    ends = None
    if normalised or (pixel_range is None and low.min() < 0):
        ends = _before_normalising(item(0)[0], low[:3], high[:3], norms(), normalised)
    black, white = ends or checked_range("The Dataset", dtypes[0], low.min(), high.max(), pixel_range)

    def picture(name: str) -> DecodedImage:
        """Read one image by its id, and refuse it if it differs from the first reading."""
        pixels, _ = item(int(name))
        if digest([pixels.data]) != digests[int(name)]:
            raise InputError(f"Item {name} of the Dataset differs between readings. Remove its random transforms.")
        survey.note_digest(name, bytes.fromhex(digests[int(name)]), f"Item {name} of the Dataset")
        return from_array(pixels, black, white)

    def content(ids: Sequence[str]) -> str:
        """Return a digest of the items with these ids, and of how they are read."""
        survey.image_digests |= {name: bytes.fromhex(digests[int(name)])[:8] for name in ids}
        return digest([f"{axes} {black} {white}".encode(), *(digests[int(i)].encode() for i in ids)])

    return Stimuli([str(i) for i in range(count)], labels, picture, content, survey)


def _is_safe_for_threads(dataset: Any) -> bool:
    """Say whether several threads may read a Dataset at once.

    A user's own may share a file or a buffer between items.
    """
    if type(dataset) is torch.utils.data.Subset:
        return _is_safe_for_threads(dataset.dataset)
    return (
        getattr(type(dataset).__getitem__, "__module__", "").startswith("torchvision.datasets")
        or type(dataset) is torch.utils.data.TensorDataset
    )


def _before_normalising(
    first: NDArray[Any], low: NDArray[Any], high: NDArray[Any], norms: Collection[Norm], stated: bool
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Find each channel's black and white, if a Dataset was normalised with one of the models' mean and std.

    Unless the user has `stated` it, undoing that must give back 8-bit levels, which no other mean and std would.
    """
    ends = [(-np.divide(mean, std), np.divide(1 - np.array(mean), std)) for mean, std in norms]
    slack = 0.25 if stated else 1e-4  # a bicubic filter overshoots
    ends = [
        (b, w)
        for b, w in ends
        if first.shape[2] == 3 and (low >= b - slack * (w - b)).all() and (high <= w + slack * (w - b)).all()
    ]
    proven = [each for each in ends if has_8_bits(Deep(first, *each)) and len(np.unique(first)) > 16]
    if len(proven) == 1 or (stated and len(norms) == len(ends) == 1):
        notify("The Dataset is already normalised for its model, and is not normalised twice.")
        return (proven or ends)[0]
    if stated:
        raise InputError(
            f"--normalised: RGB values from {low.min():g} to {high.max():g} do not fit one model's mean and std: "
            f"{some(norms)}.\nGive the models one `mean` and `std`, or take Normalize out of the Dataset's transform."
        )
    return None


def as_array(values: Any) -> NDArray[Any]:
    """Turn a tensor or anything array-like into a NumPy array, and refuse masked values."""
    if np.ma.is_masked(values):
        raise InputError("Some of the stimuli's values are masked. Say what stands there, with the array's `filled`.")
    return np.asarray(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def _pixels(name: str, image: Any, axes: str | None) -> NDArray[Any]:
    """Copy a Dataset's image, whether from Pillow, NumPy or PyTorch, into an (H, W, C) array."""
    pixels = as_array(to_rgb(image) if isinstance(image, Image.Image) and image.mode[0] not in "IF" else image)
    if pixels.ndim == 3 and not isinstance(image, Image.Image):
        fitting = [order for order in ("CHW", "HWC") if pixels.shape[order.index("C")] in CHANNELS]
        if axes is not None:
            fitting = [order for order in fitting if order == axes.replace("N", "")]
        elif len(fitting) == 2 and isinstance(image, torch.Tensor):
            fitting = ["CHW"]
        if len(fitting) != 1:
            raise InputError(f"{name} has the shape {pixels.shape}. Pass --image-axes NCHW or NHWC.")
        pixels = pixels.transpose([fitting[0].index(axis) for axis in "HWC"])
    elif pixels.ndim not in (2, 3):
        raise InputError(f"{name} has the shape {pixels.shape}, which is not that of one image.")
    check_size(name, *pixels.shape[:2])
    return np.array(pixels, order="C").reshape(*pixels.shape[:2], -1)


def _label(dataset: Any, label: Any) -> str:
    """Turn an item's label into a category's name, through the `classes` of torchvision's datasets where they exist."""
    value = as_array(label).item()
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    if classes is not None and isinstance(value, int) and getattr(dataset, "target_transform", None) is None:
        return as_name(classes[value])
    return as_name(value)
