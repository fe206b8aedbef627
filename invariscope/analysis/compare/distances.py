"""How far apart each layer puts every two stimuli: its RDM."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np

from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import InputError, notify, some
from invariscope.representations.base import Representation
from invariscope.representations.collection import MAX_COMPARED, Representations
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.condensed import square_of
from invariscope.stats.invariance import block_means
from invariscope.stats.rdms import Rdm
from invariscope.stats.similarity import is_constant, upper
from invariscope.store.records import Key

Obstacle = Literal["constant", "undefined"]
"""Why a layer cannot be compared: its R is constant, or some image has no correlation."""


class LayerRdms:
    """Reads and ranks each layer's distances when they are asked for, and keeps as many as the memory allows.

    Args:
        layers: the layers.
        options: say which distances are taken, at which level, and how they are going to be compared.
        rows_are: whether `positions` are those of an `image` or of a `category`.
        positions: the images or categories that take part.

    Attributes:
        n_stimuli: the number of images or categories whose pairs an RDM has.
    """

    def __init__(self, layers: Representations, options: CompareOptions, rows_are: str, positions: Integers) -> None:
        self._layers = layers
        self._options = options
        self._level = level = options.level
        self._positions = positions
        self._codes = layers.stimuli.codes[positions] if rows_are == "image" else positions
        self._categories = np.unique(self._codes)
        self._has_whole_categories = rows_are == "category" or len(positions) == len(layers.stimuli.ids)
        _check_size(level, len(positions), len(self._categories))
        if options.distance_used != "correlation":
            layers.require_image_matrices(f"--distance {options.distance}" if options.distance else "This method")
        if not layers.with_matrices:
            layers.require_image_matrices("This comparison")
        self.n_stimuli = len(positions) if level == "image" else len(self._categories)
        self._kept: dict[Key, Rdm | Obstacle] = {}

    @property
    def n_pairs(self) -> int:
        return self.n_stimuli * (self.n_stimuli - 1) // 2

    def of(self, layer: Representation, keeps_bytes: int = 0) -> Rdm | Obstacle:
        """Give a layer's RDM, and keep it for the next time if all that are kept then take at most so much memory."""
        if layer.key in self._kept:
            return self._kept[layer.key]
        options = self._options
        is_squared = options.distance_used != "correlation" and (
            options.method_used.needs_geometry or not layer.has_own_distances
        )
        distances = self._squared_distances(layer) if is_squared else self._distances(layer)
        ends = np.array([end.reduce(distances) for end in (np.fmin, np.fmax)])
        rdm: Rdm | Obstacle
        if not layer.omits and np.isnan(distances).any():
            rdm = "undefined"
        elif is_constant(ends if is_squared or layer.has_own_distances else 1 - ends):
            rdm = "constant"
        else:
            rdm = Rdm.of(distances, options.method, self._layers.work.device)
        if (9 if options.method_used.form else 5) * self.n_pairs * (len(self._kept) + 1) <= keeps_bytes:
            self._kept[layer.key] = rdm
        return rdm

    def _squared_distances(self, layer: Representation) -> Floats:
        """Compute the squared Euclidean distance of each pair, at the level that is compared."""
        if self._level == "image":
            return upper(layer.squared_distances(self._positions))
        images = self._images_of_categories()
        matrix = layer.squared_distances(images)
        if not layer.omits and np.isnan(matrix).any():
            return np.full(self.n_pairs, np.nan)
        return upper(block_means(matrix, self._layers.stimuli.codes[images]))

    def _images_of_categories(self) -> Integers:
        """List the images whose distances are averaged at the level of categories."""
        if self._has_whole_categories:
            return np.flatnonzero(np.isin(self._layers.stimuli.codes, self._categories))
        return self._positions

    def _distances(self, layer: Representation) -> Floats:
        """Read 1 − R for each pair, at the level that is compared."""
        if self._level == "image":
            return layer.distances_among(self._positions)
        if layer.has_own_distances:  # they may pass 2, which no mean of correlations does
            images = self._images_of_categories()
            return upper(block_means(square_of(layer.distances_among(images)), self._layers.stimuli.codes[images]))
        if self._has_whole_categories:
            means, _ = layer.category_blocks(self._layers.stimuli.codes)
            return 1 - upper(means[np.ix_(self._categories, self._categories)])
        matrix = layer.correlation(self._positions)
        if not layer.omits and np.isnan(matrix).any():
            return np.full(self.n_pairs, np.nan)
        return 1 - upper(block_means(matrix, self._codes))


def comparable(keys: Iterable[Key], obstacles: Mapping[Key, str]) -> list[Key]:
    """List the layers that have no obstacle, and give a notice for the others. Refuse if none is left."""
    if constant := [key for key, obstacle in obstacles.items() if obstacle == "constant"]:
        notify(f"Left out, since R is constant: {some(constant)}.")
    if undefined := [key for key, obstacle in obstacles.items() if obstacle == "undefined"]:
        notify(f"Left out, since some image has no correlation (make the run with --nan omit): {some(undefined)}.")
    if not (found := [key for key in keys if key not in obstacles]):
        raise InputError("No layer is left to compare: each has a constant R, or an image with no correlation.")
    return found


def _check_size(level: str, n_positions: int, n_categories: int) -> None:
    """Refuse a comparison of too many or of too few images or categories."""
    count = n_positions if level == "image" else n_categories
    if count > MAX_COMPARED:
        has_fewer_categories = level == "image" and 3 <= n_categories <= MAX_COMPARED
        advice = "Try --level category." if has_fewer_categories else "Run a subset."
        raise InputError(f"{count:,} stimuli pass the limit of {MAX_COMPARED:,} for a comparison. {advice}")
    if count < 3:
        raise InputError(f"{count} stimuli or categories are too few to compare: it takes 3, and 4 for an interval.")
