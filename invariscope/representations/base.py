"""How one thing responds to the stimuli. That may be a layer, one subject's brain area, or a plain array."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from invariscope.errors import notify
from invariscope.representations.models import MeasuredModel
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.condensed import pairs_among
from invariscope.stats.geometry import Geometry
from invariscope.stats.invariance import block_sums, category_means
from invariscope.store.records import Key

ALL = slice(None)


class NoiseInPatterns(NamedTuple):
    """What trial noise does to the correlations between the stimuli. A stimulus that was not recorded has NaN."""

    reliabilities: Floats
    """The share of each stimulus's mean response pattern that is no noise. Its estimate can be below 0."""
    shared: Floats
    """What the repeats' baselines add to the correlation of every two stimuli."""


class Representation(ABC):
    """The responses of one thing to N stimuli. Its matrices are made or read when they are asked for.

    A subclass needs only `geometry`. It overrides the other methods where it has a cheaper way.

    Attributes:
        key: its model, its kind of features and its layer.
        depth: its place among its model's layers, from 0 to 1.
        has_matrix: whether it has a correlation matrix, of the images or at least of the categories.
        has_image_matrix: whether it has that of the images.
        omits: whether a stimulus that has no correlation is left out, and does not make the results undefined.
        has_own_distances: whether its distances are given, and its `correlation` is only 1 less those.
    """

    key: Key
    depth: float
    has_matrix: bool = True
    has_image_matrix: bool = True
    omits: bool = False
    has_own_distances: bool = False

    @property
    def has_correlations(self) -> bool:
        """Whether its features can be correlated between the stimuli, which invariance and tolerance take."""
        return not self.has_own_distances

    @abstractmethod
    def geometry(self) -> Geometry:
        """Give all that fixes the distances between the responses to the stimuli."""

    def correlation(self, among: Any = ALL) -> Floats:
        """Give the square matrix of correlations between the stimuli that the index or mask `among` picks."""
        return np.asarray(self.geometry().correlation[among][:, among])

    def distances_among(self, images: Integers) -> Floats:
        """Give 1 − R for each pair of these images, in the order of SciPy's condensed distances."""
        pairs = pairs_among(self.correlation(), images)
        return np.subtract(1, pairs, out=pairs)

    def squared_distances(self, images: Integers) -> Floats:
        """Give the square matrix of the squared Euclidean distances between these images' responses."""
        geometry = self.geometry()
        if self.omits:
            geometry = geometry._replace(mean=np.where(np.isfinite(geometry.norm), geometry.mean, np.nan))
        return 2 * square_among(geometry.half_distances(), images)

    def noise(self) -> NoiseInPatterns | None:
        """Estimate the trial noise. Only responses that were repeated have an estimate."""
        return None

    def defined_images(self) -> Mask:
        """Say for each image whether it has a correlation, which constant or infinite features do not give."""
        return np.isfinite(self.geometry().norm)

    def category_blocks(self, codes: Integers) -> tuple[Floats, Integers]:
        """Give the (K, K) mean correlations, and how many images count in each of the K categories.

        `codes` has the category of each image, as its set of stimuli has it.
        """
        matrix = self.correlation()
        is_valid = ~np.isnan(np.diagonal(matrix))
        sums = block_sums(matrix, np.where(is_valid, codes, -1), codes.max() + 1)
        return category_means(sums, codes, is_valid, self.omits)

    def centred_gram(self) -> Floats | None:
        """Compute the Gram matrix of the features, centred over images, or give None and say why there is none."""
        geometry = self.geometry()
        gram = geometry.centred_gram()
        if not geometry.finite:
            reason = "its features are not finite."
        elif not np.trace(gram) > 0:
            reason = "its features are the same for all images."
        elif geometry.is_blurred():
            reason = "rounding swamps its saved matrix. Make the run again."
        else:
            return gram
        notify(f"{self.key} is left out, since {reason}")
        return None


@dataclass
class LayerRepresentation(Representation):
    """One kind of features of one layer of a network, from what was measured of it."""

    key: Key
    depth: float
    model: MeasuredModel
    image_order: Integers
    """The position among the model's own stimuli of each image, in the order in which the matrices are given."""
    category_order: Integers
    """The same for the categories."""

    def __post_init__(self) -> None:
        self._measurements = self.model.measurements
        self.has_matrix = self._measurements.has_matrix(self.key.features, self.key.layer)
        self.has_image_matrix = self.has_matrix and self._measurements.has_image_matrices
        self.omits = self.model.origin.options.get("nan") == "omit"

    def geometry(self) -> Geometry:
        saved = self._measurements.geometry(self.key.features, self.key.layer)
        order = self.image_order
        return Geometry(square_among(saved.correlation, order), saved.mean[order], saved.norm[order], saved.width)

    def correlation(self, among: Any = ALL) -> Floats:
        return square_among(self._read("correlation"), self.image_order[among])

    def distances_among(self, images: Integers) -> Floats:
        pairs = pairs_among(self._read("correlation"), self.image_order[images])
        return np.subtract(1, pairs, out=pairs)

    def defined_images(self) -> Mask:
        return np.isfinite(self._read("image_norm")[self.image_order])

    def category_blocks(self, codes: Integers) -> tuple[Floats, Integers]:
        order = self.category_order
        with self._measurements.arrays(self.key.features, self.key.layer, "category_correlation") as arrays:
            return arrays["category_correlation"][()][np.ix_(order, order)], arrays["category_size"][()][order]

    def _read(self, name: str) -> Floats:
        """Read the array of that name, in the order of the model's own stimuli."""
        with self._measurements.arrays(self.key.features, self.key.layer, name) as arrays:
            return np.asarray(arrays[name])


def square_among(matrix: Floats, rows: Integers) -> Floats:
    """Take some rows of a square matrix with the same columns. All of them in their order need no copy."""
    return matrix if np.array_equal(rows, np.arange(len(matrix))) else matrix[np.ix_(rows, rows)]
