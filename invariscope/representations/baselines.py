"""Simple models of one layer each, against which the networks are set: a column of labels, features, or distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invariscope.errors import InputError, counted, some
from invariscope.representations.base import ALL, Representation, square_among
from invariscope.representations.models import MeasuredModel
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.condensed import pairs_among
from invariscope.stats.geometry import Geometry
from invariscope.stats.row_sums import LEAST_UNITS
from invariscope.store.records import Key, LayerInfo, ModelInfo


@dataclass
class Baseline(Representation):
    """A simple model. It has features, or distances of its own, or both. What it lacks of an image is NaN."""

    label: str
    words: str
    """What follows `beyond` in a sentence, such as `whether two images share a category`."""
    description: str
    ids: Sequence[str]
    features: Floats | None = None
    own_distances: Floats | None = None
    """The (N, N) distances, if they do not follow from the features as those of a layer do."""

    def __post_init__(self) -> None:
        self.key = Key(self.label, "raw", self.label)
        self.depth = 0.0
        self.has_own_distances = self.own_distances is not None

    @property
    def has_correlations(self) -> bool:
        if self.features is None or self.has_own_distances:
            return False
        return self.features.shape[1] >= LEAST_UNITS and bool(np.ptp(self.features, 1).all())

    def geometry(self) -> Geometry:
        return Geometry.of_features(self._features_of(np.arange(len(self.ids))))

    def squared_distances(self, images: Integers) -> Floats:
        return _without_rounding(2 * Geometry.of_features(self._features_of(images)).half_distances())

    def correlation(self, among: Any = ALL) -> Floats:
        """Give the correlations of its features, or else 1 less its own distances."""
        images = np.arange(len(self.ids))[among]
        if self.own_distances is not None:
            return 1 - self._distances_of(images)
        features = self._features_of(images)
        if features.shape[1] < LEAST_UNITS:
            raise InputError(
                f"The baseline {self.label} has {counted(features.shape[1], 'feature')}, and a correlation takes "
                f"{LEAST_UNITS}. Pass --distance euclidean, or give each feature as a column of --labels."
            )
        if len(constant := images[np.ptp(features, 1) == 0]):
            raise InputError(
                f"The baseline {self.label} has no correlations for {some(self.ids[row] for row in constant)}, whose "
                "features are all equal. Pass --distance euclidean."
            )
        return _without_rounding(Geometry.of_features(features).correlation)

    def distances_among(self, images: Integers) -> Floats:
        distances = self._distances_of(images) if self.has_own_distances else 1 - self.correlation(images)
        return pairs_among(distances, np.arange(len(images)))

    def _features_of(self, images: Integers) -> Floats:
        """Give some images' features. Refuse a baseline that has none, or lacks some."""
        if self.features is None:
            raise InputError(
                f"The baseline {self.label} has only distances, which serve compare's correlations and --method knn. "
                "Give a file of features here."
            )
        self._check_has(images, np.asarray(np.isnan(self.features[images]).any(1)))
        return np.asarray(self.features[images])

    def _distances_of(self, images: Integers) -> Floats:
        """Give some images' own distances. Refuse if any is missing."""
        assert self.own_distances is not None
        distances = square_among(self.own_distances, images)
        n_missing = np.isnan(distances).sum(1)
        self._check_has(images, n_missing >= max(1, n_missing.max()))
        return distances

    def _check_has(self, images: Integers, is_lacking: Mask) -> None:
        """Refuse to score it on fewer images than the layers, since the two scores could not be compared."""
        if is_lacking.any():
            raise InputError(
                f"The baseline {self.label} lacks values for {some(self.ids[row] for row in images[is_lacking])}. "
                "It needs all the images that are analysed"
                + (", and every pair of them." if self.features is None else ".")
            )

    def as_control(self, models: Sequence[MeasuredModel], position: int) -> MeasuredModel:
        """Describe it as a control of these models. `position` counts the baselines, and picks its colour."""
        width = 0 if self.features is None else self.features.shape[1]
        layer = LayerInfo(self.label, self.depth, "", self.depth, {self.key.features: width}, False)
        served = tuple(model.label for model in models if not model.is_control)
        info = ModelInfo(self.label, "", False, served, (layer,), is_pixel_baseline=True)
        record = {"description": self.description, "baseline": self.words}
        return MeasuredModel(info, models[0].origin, record=record, number=-1 - position)


def _without_rounding(values: Floats) -> Floats:
    """Keep twelve digits. Features such as counts give many equal distances, whose ties rounding must not break."""
    scale = float(np.fmax.reduce(abs(values), None, initial=0)) or 1
    return np.asarray(np.round(values / scale, 12) * scale)
