"""Views of a batch of images: shifted, turned, rescaled or degraded, on the images' own device.

Images are (B, 3, H, W) float32 in 0…1. What is random depends on the seed and the image's row alone.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage
import torch
from numpy.typing import NDArray

from invariscope.config.transforms import TRANSFORMS, View
from invariscope.errors import InputError, as_input_error
from invariscope.io.code import users_function
from invariscope.io.seeds import seeded
from invariscope.io.threads import in_parallel
from invariscope.stimuli.pixels import BACKGROUND, as_8_bits
from invariscope.stimuli.tensors import as_floats, on_device_of

GROUP = 16
_LUMA = (0.299, 0.587, 0.114)
_ADVICE = "It must take a (B, 3, H, W) tensor of floats in 0…1, and return one of the same shape."


def assign_groups(n_images: int, seed: int) -> NDArray[np.int64]:
    """Deal the images at random into groups of about 16, and give each image's group.

    Tolerance compares within them.
    """
    return np.random.default_rng(seed).permutation(n_images) % max(1, n_images // GROUP)


class Viewer:
    """Makes each of a list of views."""

    def __init__(self, views: Sequence[View], fill: str, seed: int) -> None:
        self.views = views
        self.fill = fill
        self.seed = seed
        self._functions = {view.transform: _loaded(view.source) for view in views if view.source is not None}
        self._noises: dict[object, torch.Tensor] = {}
        self._unchecked: list[tuple[str, int, torch.Tensor]] = []

    def __call__(self, images: torch.Tensor, rows: Sequence[int], position: int) -> torch.Tensor:
        """Make the view at that position of (B, 3, H, W) images. Their `rows` in the run seed whatever is random."""
        name, level, source = self.views[position]
        if source is not None:
            return torch.cat([self._users(name, image[None], row) for image, row in zip(images, rows, strict=True)])
        generators = [np.random.default_rng([self.seed, row, list(TRANSFORMS).index(name)]) for row in rows]
        level = level or 0.0
        match name:
            case "flip":
                return images.flip(3)
            case "grey":
                return sum(map(torch.mul, images.split(1, 1), _LUMA), torch.zeros_like(images))
            case "contrast":
                return torch.lerp(images.mean((1, 2, 3), keepdim=True), images, level).clamp_(0, 1)
            case "blur":
                return _blur(images, level)
            case "noise":
                return images.add(self._noise_for(images, rows, generators), alpha=level).clamp_(0, 1)
            case "scramble":
                return _scramble(images, int(level), generators)
            case "phase":
                return _phase(images, level, generators)
        return _warp(
            _blur(images, (1 / level - 1) / 2) if name == "scale" and level < 1 else images, name, level, self.fill
        )

    def _noise_for(
        self, images: torch.Tensor, rows: Sequence[int], generators: Sequence[np.random.Generator]
    ) -> torch.Tensor:
        """Draw some images' noise, on threads. Every level scales the same noise, so it is kept until `forget`."""
        if (key := (tuple(rows), images.shape, images.device)) not in self._noises:
            noise = np.empty(images.shape, np.float32)
            list(in_parallel(lambda n: generators[n].standard_normal(dtype=np.float32, out=noise[n]), range(len(rows))))
            self._noises[key] = on_device_of(images, noise)
        return self._noises[key]

    def forget(self) -> None:
        """Free the noise of the images that have had all their views."""
        self._noises.clear()

    def check(self) -> None:
        """Refuse a user's transform that has given NaN. On a GPU this comes after the loop, so that no step waits."""
        unchecked = self._unchecked
        self._unchecked = []
        for name, row, is_finite in unchecked:
            if not is_finite:
                raise InputError(f"The transform {name} returns NaN or infinite values for image {row}.\n{_ADVICE}")

    def sheet(self, image: torch.Tensor) -> NDArray[np.uint8]:
        """Give the first (3, H, W) image and then each view of it, as (1 + views, H, W, 3), for a figure."""
        original = as_floats(image[None].cpu()).float()
        views = [original, *(self(original, [0], position) for position in range(len(self.views)))]
        return as_8_bits(torch.cat(views).permute(0, 2, 3, 1).numpy())

    def _users(self, name: str, image: torch.Tensor, row: int) -> torch.Tensor:
        """Apply a user's own transform to one image, under a seed of that image's own, and check what it returns."""
        seed = int(np.random.SeedSequence([self.seed, row]).generate_state(1)[0])
        with (
            seeded(seed, [image.device] if image.is_cuda else []),
            as_input_error(f"The transform {name} failed", _ADVICE),
        ):
            view = self._functions[name](image.clone(memory_format=torch.contiguous_format))
        if not isinstance(view, torch.Tensor) or view.shape != image.shape or not view.is_floating_point():
            found = (
                f"{view.dtype} of the shape {tuple(view.shape)}"
                if isinstance(view, torch.Tensor)
                else type(view).__name__
            )
            raise InputError(f"The transform {name} returns {found} for {tuple(image.shape)}.\n{_ADVICE}")
        self._unchecked.append((name, row, view.isfinite().all()))
        if image.is_cpu:
            self.check()
        return view.to(image)


def _loaded(source: Any) -> Callable[[torch.Tensor], Any]:
    """Give a user's transform as a function, importing it if it was named as `FILE.py:FUNCTION`."""
    if callable(source):
        return source  # type: ignore[no-any-return]
    with users_function("--transforms", source, _ADVICE) as function:
        return function


def _blur(images: torch.Tensor, sigma: float) -> torch.Tensor:
    """Blur images with a Gaussian of `sigma` pixels, mirrored at the edges."""
    if not sigma:
        return images
    down, across = (on_device_of(images, _gaussian(side, sigma)) for side in images.shape[2:])
    return down @ images.contiguous() @ across.T


@functools.lru_cache(32)
def _gaussian(side: int, sigma: float) -> NDArray[np.float32]:
    """Express SciPy's Gaussian filter along one axis as a (side, side) matrix, which any device can apply."""
    return np.asarray(scipy.ndimage.gaussian_filter1d(np.eye(side), sigma, 0, mode="reflect", truncate=4), np.float32)


def _warp(images: torch.Tensor, name: str, level: float, fill: str) -> torch.Tensor:
    """Shift, rotate or scale images bilinearly, with `fill` past their edges.

    PyTorch's `grid_sample` would not do: it has no `wrap`, and its float32 coordinates make no shift exact.
    """
    batch, _, height, width = images.shape
    pixels = images.permute(2, 3, 0, 1).reshape(height * width, -1)
    pixels = torch.cat([pixels, pixels.new_full((1, 3 * batch), BACKGROUND / 255)])
    view = torch.zeros_like(pixels[:-1])
    for index, weight in _corners(name, level, fill, height, width):
        view.addcmul_(pixels.index_select(0, on_device_of(images, index)), on_device_of(images, weight))
    return view.view(height, width, batch, 3).permute(2, 3, 0, 1)


@functools.lru_cache(32)
def _corners(name: str, level: float, fill: str, height: int, width: int) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """List, for each of a bilinear warp's four corners, which pixel every pixel comes from and with what weight.

    The index one past the last pixel stands for the grey background.
    """
    centre = np.reshape([height - 1, width - 1], (2, 1)) / 2
    y, x = np.indices((height, width)).reshape(2, -1) - centre
    cos, sin = np.round([math.cos(math.radians(level)), math.sin(math.radians(level))], 15)
    source = centre + {
        "shift": (y, x - level),
        "shift-y": (y - level, x),
        "rotate": (cos * y + sin * x, cos * x - sin * y),
        "scale": (y / (level or 1), x / (level or 1)),
    }[name]  # fmt: skip
    sides = np.array([[height], [width]])
    corners = []
    for step in np.ndindex(2, 2):
        at = np.floor(source).astype(np.int64) + np.reshape(step, (2, 1))
        weight = (1 - abs(source - at)).prod(0)
        folded = np.minimum(at % (2 * sides), (-1 - at) % (2 * sides)) if fill == "mirror" else at % sides
        outside = (folded != at).any(0) & (fill == "grey")
        if weight.any():
            index = np.where(outside, height * width, folded[0] * width + folded[1])
            corners.append((index.astype(np.int32), weight.astype(np.float32)[:, None]))
    return corners


def _scramble(images: torch.Tensor, count: int, generators: Sequence[np.random.Generator]) -> torch.Tensor:
    """Shuffle the tiles of each image, `count` to a side. Rows and columns that fill no tile stay at the end."""
    height, width = (side // count for side in images.shape[2:])
    tiles = images[:, :, : count * height, : count * width].unflatten(3, (count, width)).unflatten(2, (count, height))
    orders = on_device_of(images, np.stack([rng.permutation(count**2) for rng in generators]))
    each = torch.arange(len(images), device=images.device)[:, None]
    moved = tiles[each, :, orders // count, :, orders % count].unflatten(1, (count, count))
    view = images.clone()
    view[:, :, : count * height, : count * width] = moved.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
    return view


def _phase(images: torch.Tensor, share: float, generators: Sequence[np.random.Generator]) -> torch.Tensor:
    """Add a share of a random phase to each image's Fourier transform, keeping its amplitudes and its mean.

    The random phase is that of white noise, whose symmetry keeps the picture real.
    """
    height, width = images.shape[2:]
    phase = torch.fft.rfft2(
        on_device_of(images, np.stack([rng.random((1, height, width), np.float32) - 0.5 for rng in generators]))
    ).angle()
    phase[..., :: height // 2 if height % 2 == 0 else height, :: width // 2 if width % 2 == 0 else width] = 0
    turned = torch.fft.rfft2(images) * torch.exp(1j * share * phase)
    return torch.as_tensor(torch.fft.irfft2(turned, (height, width))).clamp_(0, 1)
