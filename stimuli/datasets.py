"""A PyTorch Dataset of the user's, and CIFAR's test splits."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from PIL import Image

from invariscope.errors import InputError, blaming
from invariscope.io.arrays import as_name
from invariscope.io.digests import digest
from invariscope.stimuli.arrays import CHANNELS, checked_range, read_array
from invariscope.stimuli.pixels import check_size, from_array, to_rgb
from invariscope.stimuli.records import Stimuli, check_count


def read_cifar(name: str) -> Stimuli:
    root = Path(os.environ.get("INVARISCOPE_DATA") or Path(torch.hub.get_dir()) / "datasets")
    reader = torchvision.datasets.CIFAR10 if name == "cifar10" else torchvision.datasets.CIFAR100
    advice = f"Unpack {reader.url} in {root}, or in a folder that INVARISCOPE_DATA names."
    with blaming(f"Cannot get {name}", advice):
        split = reader(root, train=False, download=True)
    return replace(read_array(split.data, None, "NHWC", None), labels=[split.classes[k] for k in split.targets])


def read_dataset(dataset: Any, axes: str | None, pixel_range: tuple[float, float] | None) -> Stimuli:
    """Items are images or (image, label) pairs. Each is read once here, for its label, range and digest."""
    with blaming("The stimuli are no Dataset with a length", "Pass a path, an array or a map-style Dataset."):
        count = len(dataset)
    if not count:
        raise InputError("The Dataset is empty.")
    check_count(count)
    lock = threading.Lock()  # a Dataset need not be safe for threads

    def item(i: int) -> tuple[NDArray[Any], str | None]:
        advice = "Each item must be an image (Pillow, array or tensor), or a pair of an image and one label."
        with lock, blaming(f"Cannot read item {i} of the Dataset", advice):
            value = dataset[i]
            image, label = value[:2] if isinstance(value, tuple | list) else (value, None)
            return _pixels(f"Item {i} of the Dataset", image, axes), _label(dataset, label)

    labels, digests, extremes, dtypes = [], [], [], set()
    for i in range(count):
        pixels, label = item(i)
        labels += [] if label is None else [label]
        digests.append(digest([pixels.tobytes()]))
        extremes.append((float(pixels.min()), float(pixels.max())))
        dtypes.add(pixels.dtype)
    if len(dtypes) > 1 or len(labels) not in (0, count):
        raise InputError("The Dataset's images must have one dtype, and all or none of them a label.")
    black, white = checked_range("The Dataset", dtypes.pop(), np.min(extremes), np.max(extremes), pixel_range)

    def picture(name: str) -> Image.Image:
        pixels, _ = item(int(name))
        if digest([pixels.tobytes()]) != digests[int(name)]:
            raise InputError(f"Item {name} of the Dataset differs between readings. Remove its random transforms.")
        return from_array(pixels, black, white)

    return Stimuli(
        [str(i) for i in range(count)],
        labels,
        picture,
        lambda ids: digest([f"{axes} {black} {white}".encode(), *(digests[int(i)].encode() for i in ids)]),
    )


def as_array(values: Any) -> NDArray[Any]:
    return np.asarray(values.numpy(force=True) if isinstance(values, torch.Tensor) else values)


def _pixels(name: str, image: Any, axes: str | None) -> NDArray[Any]:
    """(H, W) or (H, W, C)."""
    pixels = as_array(to_rgb(image, name) if isinstance(image, Image.Image) else image)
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
    return pixels


def _label(dataset: Any, label: Any) -> str | None:
    """torchvision's datasets name their integer labels in `classes`."""
    if label is None:
        return None
    value = as_array(label).item()
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    if classes is not None and isinstance(value, int) and getattr(dataset, "target_transform", None) is None:
        return str(classes[value])
    return as_name(value)
