"""Tolerance and its interval, from each image's own values."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from invariscope.stats.arrays import Arrays, Floats, Integers
from invariscope.stats.estimates import Estimate

_SHOWN = 6


class PerImage(NamedTuple):
    """Each image's own values under each view.

    Every array is (views, N), or (N,) for one view, with NaN if left out.
    """

    same: Floats
    """The correlation of the image's view with the image itself."""
    different: Floats
    """The mean r of its view with the others of its group."""
    reverse: Floats
    """The mean r of the others' views with it."""
    identified: Floats
    """The share of the group's other images that its view is less like than it is like the image itself."""
    others: Floats
    """The number of other images in its group."""

    @classmethod
    def saved_in(cls, arrays: Mapping[str, Any], shape: tuple[int, int]) -> Self:
        """Read a layer's (views, N) arrays. They are NaN for a layer that only a run without views measured."""
        return cls(*(np.asarray(arrays.get(f"tolerance_{name}", np.full(shape, np.nan))) for name in cls._fields))

    def arrays(self) -> Arrays:
        """Give the arrays under the names that they have in results.h5."""
        return {f"tolerance_{name}": values for name, values in self._asdict().items()}

    def of_view(self, position: int) -> "PerImage":
        """Take the values of the view at that position."""
        return PerImage(*(values[position] for values in self))

    def estimate(self) -> tuple[float, float, Estimate]:
        """Summarise one view over all images.

        Returns:
            The mean correlation of an image with its own view, the mean with the other images' views, and the tolerance
            that follows from these two, with a jackknife over the images.
        """
        has = np.isfinite(self.same)
        same, different, reverse, _, others = (values[has] for values in self)
        # Entry 0 of each array below leaves nothing out, and entry i + 1 leaves out image i. An image takes with it
        # its own pair with its view, and both of its pairs with each other image of its group.
        lost_same = np.r_[0, same]
        lost_images = np.r_[0, np.ones(len(same))]
        lost_different = np.r_[0, others * (different + reverse)]
        lost_pairs = np.r_[0, 2 * others]
        with np.errstate(invalid="ignore", divide="ignore"):
            sames = (same.sum() - lost_same) / (len(same) - lost_images)
            differents = (others @ different - lost_different) / (others.sum() - lost_pairs)
            values = (sames - differents) / (1 - differents)
        return float(sames[0]), float(differents[0]), Estimate(float(values[0]), values[1:]).among(has)

    def per_image(self, views: Sequence[int]) -> Floats:
        """Compute each image's own tolerance, averaged over the views at these positions."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(((self.same - self.different) / (1 - self.different))[list(views)].mean(0))

    def extremes(self, views: Sequence[int]) -> tuple[Integers, Integers]:
        """Find the rows of the few least tolerant and the few most tolerant images, over these views."""
        by_view = self.per_image(views)
        order = np.argsort(by_view)[: np.isfinite(by_view).sum()]
        count = min(_SHOWN, len(order) // 2)
        return order[:count], order[::-1][:count]

    @staticmethod
    def by_transform(names: Sequence[str]) -> dict[str, list[int]]:
        """Group the positions of some views by the names of their transforms."""
        return {
            name: [position for position, other in enumerate(names) if other == name] for name in dict.fromkeys(names)
        }
