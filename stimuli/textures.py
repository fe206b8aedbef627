"""The built-in stimuli: eight families of synthetic grey textures, matched in mean and contrast."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from invariscope.io.digests import digest
from invariscope.stimuli.stimulus_list import Stimuli, check_count

SIDE = 224
MEAN = 128
CONTRAST = 40

Field = NDArray[np.float64]
Random = np.random.Generator


def _lattice(x: Field, y: Field, rng: Random) -> Callable[[int, int], Field]:
    """Draw a random number for each unit cell.

    Return a function that looks them up at an offset from each pixel's cell.
    """
    table = rng.random((64, 64))
    column = np.floor(x).astype(int)
    row = np.floor(y).astype(int)
    return lambda dx, dy: table[(column + dx) % 64, (row + dy) % 64]


def _edge(distance: Field) -> Field:
    """Turn a signed distance into a smooth step from −1 to 1 at 0, about a pixel wide."""
    return np.tanh(20 * distance)


def _bricks(x: Field, y: Field, rng: Random) -> Field:
    """Draw staggered bricks of random brightness, at the coordinates x and y, which count periods of the pattern."""
    along = x / 2 + np.floor(y) / 2
    joint = np.minimum(2 * (0.5 - abs(along % 1 - 0.5)), 0.5 - abs(y % 1 - 0.5))
    return (1 + _edge(joint - 0.08)) * (1 + 0.5 * _lattice(along, y, rng)(0, 0))


def _cells(x: Field, y: Field, rng: Random) -> Field:
    """Draw the borders of irregular cells, which are the regions nearest to randomly placed points."""
    across, down = _lattice(x, y, rng), _lattice(x, y, rng)
    near = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    gaps = np.sort([np.hypot(dx + across(dx, dy) - x % 1, dy + down(dx, dy) - y % 1) for dx, dy in near], 0)
    return -_edge((gaps[1] - gaps[0]) / 2 - 0.04)


def _checks(x: Field, y: Field, rng: Random) -> Field:
    """Draw a chequerboard with one square in each unit cell."""
    return _edge(np.sin(np.pi * x) / 3) * _edge(np.sin(np.pi * y) / 3)


def _clouds(x: Field, y: Field, rng: Random) -> Field:
    """Draw smooth noise, as a sum of gratings with random angles and phases."""
    frequency = np.geomspace(0.6, 8, 48)
    angle, phase = rng.uniform(0, 2 * np.pi, (2, len(frequency)))
    total = np.zeros(x.shape)
    for f, a, p in zip(frequency, angle, phase, strict=True):
        total += np.sin((f * (x * np.cos(a) + y * np.sin(a)) + p).astype(np.float32)) / f**0.7
    return total


def _dots(x: Field, y: Field, rng: Random) -> Field:
    """Draw one dot at a random place in each unit cell."""
    across, down = (0.3 + 0.4 * _lattice(x, y, rng)(0, 0) for _ in range(2))
    return _edge(np.hypot(x % 1 - across, y % 1 - down) - 0.24)


def _rings(x: Field, y: Field, rng: Random) -> Field:
    """Draw a grid of concentric rings."""
    radius: Field = np.hypot(x % 2.5 - 1.25, y % 2.5 - 1.25)
    return np.cos(4 * np.pi * np.minimum(radius, 1.25))


def _stripes(x: Field, y: Field, rng: Random) -> Field:
    """Draw a square-wave grating."""
    return _edge(np.sin(2 * np.pi * x) / 6)


def _zigzags(x: Field, y: Field, rng: Random) -> Field:
    """Draw parallel zigzag lines."""
    return _edge(np.sin(2 * np.pi * (y + abs(x % 1.5 - 0.75))) / 6 - 0.08)


FAMILIES: dict[str, Callable[[Field, Field, Random], Field]] = {
    "bricks": _bricks,
    "cells": _cells,
    "checks": _checks,
    "clouds": _clouds,
    "dots": _dots,
    "rings": _rings,
    "stripes": _stripes,
    "zigzags": _zigzags,
}


def draw(family: str, member: int, seed: int) -> Image.Image:
    """Draw one member of a family of textures. The members differ in position, scale and angle."""
    family_seed = [seed, list(FAMILIES).index(family)]
    rng = np.random.default_rng([*family_seed, member])
    # Steps by irrational numbers spread any number of members evenly.
    scale, turn = (np.random.default_rng(family_seed).random(2) + member * np.array([0.41421356, 0.61803399])) % 1
    period = 18 + 14 * scale
    angle = np.pi * turn
    row, column = np.indices((SIDE, SIDE)) / period + rng.uniform(0, 10, (2, 1, 1))
    x, y = column * np.cos(angle) + row * np.sin(angle), row * np.cos(angle) - column * np.sin(angle)
    field = FAMILIES[family](x, y, rng)
    grey = MEAN + CONTRAST * (field - field.mean()) / field.std()
    return Image.fromarray(np.rint(grey).clip(0, 255).astype(np.uint8)).convert("RGB")


def textures(categories: Sequence[str] | None, per_category: int, seed: int) -> Stimuli:
    """Make the built-in stimuli, with `per_category` members of each family, and the given categories first."""
    check_count(per_category * len(FAMILIES))
    chosen = [name for name in categories or () if name in FAMILIES]
    families = chosen + [name for name in FAMILIES if name not in chosen]

    def picture(name: str) -> Image.Image:
        """Draw the texture with an id such as `bricks/1`."""
        family, member = name.split("/")
        return draw(family, int(member), seed)

    return Stimuli(
        [f"{family}/{member + 1}" for family in families for member in range(per_category)],
        [family for family in families for _ in range(per_category)],
        picture,
        lambda ids: digest(picture(name).tobytes() for name in ids if name.endswith("/1")),
        synthetic=True,
    )
