"""The N×N matrix R: the Pearson correlation between every two images' features."""

import numpy as np
from numpy.typing import NDArray

from invariscope.engine.accumulators import Accumulator
from invariscope.engine.correlations import PearsonMatrix
from invariscope.engine.plan import Footprint
from invariscope.engine.sizes import product_bytes
from invariscope.errors import some
from invariscope.measures.base import Design, Finished, Measure
from invariscope.models.descriptions import Layer
from invariscope.stats import invariance
from invariscope.stats.arrays import Arrays, Floats, Integers

MATRICES_BY_DEFAULT = 2_000
MAX_MATRIX_IMAGES = 100_000


class Correlation(Measure):
    """Keeps the N×N matrix of each layer, and the means of its blocks by category."""

    is_default = True

    def stimuli_error(self, design: Design, was_asked: bool) -> str:
        """Say why no N×N matrices are made for so many images, or return an empty text if they are."""
        count = len(design.ids)
        if count > MAX_MATRIX_IMAGES:
            return f"{count:,} images pass the limit of {MAX_MATRIX_IMAGES:,} for N×N matrices."
        if count > MATRICES_BY_DEFAULT and not was_asked:
            return f"Past {MATRICES_BY_DEFAULT:,} images, N×N matrices are made only with --measures correlation."
        return "Correlation needs at least two images." if count < 2 else ""

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for keeping every image's features, and for the N×N matrix at the end."""
        count = len(design.ids)
        finishing = product_bytes(count, layer.widths[features], design.on_gpu)
        return Footprint(4 * (count + 1), 8 * 5 * count, finishing, 8 * count * (count + 2), "always", count**2)

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return PearsonMatrix(len(design.ids), span=span)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Turn the summed inner products into the (N, N) correlations, and their (K, K) means by category."""
        valid = np.isfinite(states["norm"])
        matrix = invariance.to_correlation(states["products"])
        arrays = {"correlation": matrix, "image_mean": states["mean"], "image_norm": states["norm"]}
        if design.categories:
            blocks = invariance.block_sums(matrix, np.where(valid, design.codes, -1), len(design.categories))
            arrays |= category_arrays(blocks, design.codes, valid, design)
        return Finished(arrays=arrays, notice=no_correlation(valid, design))


def category_arrays(block_sums: Floats, codes: Integers, valid: NDArray[np.bool], design: Design) -> Arrays:
    """Turn (K, K) block sums of correlations into the saved arrays: the blocks' means, and the categories' sizes."""
    means, sizes = invariance.category_means(block_sums, codes, valid, design.omit)
    return {"category_correlation": means, "category_size": sizes}


def no_correlation(valid: NDArray[np.bool], design: Design) -> str:
    """Write the notice for the images that are not valid. It is empty if all are."""
    names = some((design.ids[row] for row in np.flatnonzero(~valid).tolist()), 20)
    fate = (
        "They are left out there." if design.omit else "Values that include them are NaN; --nan omit leaves them out."
    )
    return names and f"no correlation for {names}, whose features are all equal or not finite. {fate}"
