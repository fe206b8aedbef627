"""How far apart each representation puts every two stimuli: its RDM, as one row of a matrix."""

from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError, notify, some
from invariscope.representations.collection import MAX_COMPARED, Representations
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.invariance import block_means
from invariscope.stats.similarity import is_constant, upper
from invariscope.store.records import Key


class Distances(NamedTuple):
    """How far apart some layers put every two stimuli."""

    keys: list[Key]
    n_stimuli: int
    values: Floats
    """1 − R, as (layers, pairs), with the pairs in the order of SciPy's condensed distances."""


def distances_of(representations: Representations, level: str, rows_are: str, positions: Integers) -> Distances:
    """Read 1 − R for every pair of stimuli in each layer that can be compared, and give a notice for the others.

    Args:
        representations: the layers.
        level: `image` for correlations between images, or `category` for their means by category.
        rows_are: whether `positions` are those of an `image` or of a `category`.
        positions: the images or categories that take part.
    """
    stimuli = representations.stimuli
    codes = stimuli.codes[positions] if rows_are == "image" else positions
    categories = np.unique(codes)
    _check_size(level, len(positions), len(categories))
    if not representations.with_matrices:
        representations.require_image_matrices("This comparison")
    has_whole_categories = rows_are == "category" or len(positions) == len(stimuli.ids)
    count = len(positions) if level == "image" else len(categories)
    found: list[Key] = []
    constant = []
    undefined = []
    values = np.empty((len(representations.with_matrices), count * (count - 1) // 2))
    for layer in representations.with_matrices:
        if level == "category" and has_whole_categories:
            matrix = layer.category_blocks(stimuli.codes)[0][np.ix_(categories, categories)]
        else:
            matrix = layer.correlation(positions)
            if level == "category" and (layer.omits or not np.isnan(matrix).any()):
                matrix = block_means(matrix, codes)
        if np.isnan(upper(matrix)).any() and not layer.omits:
            undefined.append(layer.key)
        elif is_constant(upper(matrix)):
            constant.append(layer.key)
        else:
            values[len(found)] = 1 - upper(matrix)
            found.append(layer.key)
    if constant:
        notify(f"Left out, since R is constant: {some(constant)}.")
    if undefined:
        notify(f"Left out, since some image has no correlation (make the run with --nan omit): {some(undefined)}.")
    if not found:
        raise InputError("No layer is left to compare: each has a constant R, or an image with no correlation.")
    return Distances(found, count, values[: len(found)])


def _check_size(level: str, n_positions: int, n_categories: int) -> None:
    """Refuse a comparison of too many or of too few images or categories."""
    count = n_positions if level == "image" else n_categories
    if count > MAX_COMPARED:
        has_fewer_categories = level == "image" and 3 <= n_categories <= MAX_COMPARED
        advice = "Try --level category." if has_fewer_categories else "Run a subset."
        raise InputError(f"{count:,} stimuli pass the limit of {MAX_COMPARED:,} for a comparison. {advice}")
    if count < 3:
        raise InputError(f"{count} stimuli or categories are too few to compare: it takes 3, and 4 for an interval.")
