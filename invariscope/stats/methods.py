"""The methods by which two representations are compared. A new one is one entry of `METHODS`.

The first three correlate the pairs' distances, which `rdms.py` does at any size. Each of the others has a `Form`:
functions on batches of square matrices of distances, as (batch, N, N) with 0 on the diagonal.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from invariscope.stats.arrays import Floats, Integers


def _as_they_are(matrices: Floats) -> Floats:
    return matrices


def _both_axes(matrices: Floats, images: Integers) -> Floats:
    """Take some images' rows and columns, in their order."""
    return matrices.take(images, 1).take(images, 2)


def _inner_products(left: Floats, right: Floats) -> Floats:
    return np.asarray(left.reshape(len(left), -1) @ right.reshape(len(right), -1).T)


class Form(NamedTuple):
    """How a method gets from distances to scores."""

    prepare: Callable[[Floats, int], Floats]
    """Turns what `describe` gave, for some images, into what `score` takes. It also gets the number of neighbours."""
    score: Callable[[Floats, Floats], Floats] = _inner_products
    """Scores each of one batch against each of another."""
    describe: Callable[[Floats], Floats] = _as_they_are
    """Does once, for all images, what need not be done again for a subset of them."""
    take: Callable[[Floats, Integers], Floats] = _both_axes
    """Picks or shuffles the images of what `describe` or `prepare` gave."""


class Method(NamedTuple):
    """One measure of how alike two representations are."""

    name: str
    """What it is called within a sentence."""
    words: str = ""
    """What an answer calls it after `The score is`, unless it is a correlation of distances."""
    form: Form | None = None
    needs_geometry: bool = False
    """Whether its distances must be the squared Euclidean ones, from which the inner products follow."""
    has_chance: bool = False
    """Whether unrelated data score above 0, so that verdicts must rest on the score less chance."""
    has_jackknife: bool = True
    """Whether a jackknife over the stimuli gives it an interval that covers."""
    permutations: int = 9999
    """How many shuffles its test takes by default."""
    definition: str = ""
    """What follows `were compared by` in the methods."""
    citations: tuple[str, ...] = ("kriegeskorte2008representational",)


def _of_length_one(batch: Floats) -> Floats:
    """Scale each entry of a batch to a sum of squares of 1. One that is all 0 becomes NaN."""
    lengths = np.sqrt(np.einsum("bij,bij->b", batch, batch))
    return np.asarray(batch / np.where(lengths > 0, lengths, np.nan)[:, None, None])


def _u_centred(distances: Floats, _: int) -> Floats:
    """Centre squared distances so that the inner product of two matrices is their CKA with the unbiased HSIC."""
    count = distances.shape[1]
    if count < 4:
        return np.full(distances.shape, np.nan)
    sums = distances.sum(2, keepdims=True) / (count - 2)
    centred = sums + sums.mT - distances - sums.sum(1, keepdims=True) / (count - 1)
    centred[:, np.arange(count), np.arange(count)] = 0
    return _of_length_one(centred)


def _points(distances: Floats) -> Floats:
    """Find (batch, N, dimensions) points with these squared distances, in no more dimensions than any of them needs."""
    rows = distances.mean(2, keepdims=True)
    variances, axes = np.linalg.eigh((rows + rows.mT - distances - rows.mean(1, keepdims=True)) / 2)
    variances[variances < 1e-13 * variances[:, -1:]] = 0
    n_dimensions = max(1, int(np.count_nonzero(variances, 1).max()))
    return np.asarray((axes * np.sqrt(variances)[:, None])[..., -n_dimensions:])


def _centred_points(points: Floats, _: int) -> Floats:
    return _of_length_one(points - points.mean(1, keepdims=True))


def _nuclear_norms(left: Floats, right: Floats) -> Floats:
    """Sum the singular values of XᵀY for each two point clouds, which is their overlap after the best rotation."""
    sums = np.array([np.linalg.svdvals(np.nan_to_num(each.T @ right)).sum(1) for each in left])
    return np.where(np.isnan(left[:, :1, 0] * right[:, 0, 0]), np.nan, sums)


def _rows(points: Floats, images: Integers) -> Floats:
    return points.take(images, 1)


def _neighbours(distances: Floats, count: int) -> Floats:
    """Mark each image's nearest others, scaled so that the inner product of two matrices is the share in common.

    Images that tie for the last places share them, which gives the mean over all ways to break the tie.
    """
    n_images = distances.shape[1]
    others = distances + np.diag(np.full(n_images, np.inf))
    last = np.partition(others, count - 1, 2)[..., count - 1 : count]
    is_tied = abs(others - last) <= 1e-12 * abs(last)
    is_nearer = (others < last) & ~is_tied
    shares = (count - is_nearer.sum(2, keepdims=True)) / is_tied.sum(2, keepdims=True)
    return np.asarray((is_nearer + is_tied * shares) / np.sqrt(n_images * count))


METHODS = {
    "spearman": Method("Spearman's rho"),
    "pearson": Method("Pearson's r"),
    "kendall": Method("Kendall's tau-a"),
    "cka": Method(
        "linear CKA",
        "linear CKA between the layer's features and the responses",
        Form(_u_centred),
        needs_geometry=True,
        permutations=999,
        definition="linear CKA (Kornblith et al., 2019), with unbiased HSIC (Song et al., 2012)",
        citations=("kornblith2019similarity", "song2012feature"),
    ),
    "procrustes": Method(
        "Procrustes similarity",
        "the cosine of the angle between the two clouds of points, after the best rotation",
        Form(_centred_points, _nuclear_norms, _points, _rows),
        needs_geometry=True,
        has_chance=True,
        has_jackknife=False,  # its level of chance varies with the stimuli too, and is too dear to find for each subset
        permutations=199,
        definition="the cosine of the angle between the two centred clouds of points after the best rotation, which is "
        "the nuclear norm of XᵀY over both Frobenius norms (Williams et al., 2021)",
        citations=("williams2021generalized",),
    ),
    "knn": Method(
        "share of neighbours",
        "the share of an image's nearest neighbours that the layer and the brain have in common",
        Form(_neighbours),
        has_chance=True,
        permutations=999,
        definition="the mean share of an image's {neighbours} nearest others that the two had in common, with ties "
        "shared out (Huh et al., 2024)",
        citations=("huh2024platonic",),
    ),
}
