"""Each layer's pair invariance under some labels, with its jackknife, from the saved matrices."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from invariscope.io.progress import progress
from invariscope.representations.base import NoiseInPatterns, Representation
from invariscope.representations.collection import Representations
from invariscope.representations.origins import StimulusSet
from invariscope.scores.descriptions import Caption, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.choosing import N_HALVINGS, halves
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import (
    Corrected,
    block_means,
    block_sums,
    category_means,
    corrected_invariance,
    invariance_on_halves,
    mean_invariance,
    pair_invariance,
    pairs_of_defined,
    relative_cells,
)
from invariscope.stats.resampling import leave_out_groups
from invariscope.store.records import Key

PAIR_INVARIANCE = Statistic(
    "pair invariance",
    -2,
    2,
    cross_check="relative invariance",
    words="pair invariance: how much more two images with the same label correlate than two with different labels",
)
RELATIVE_INVARIANCE = Statistic("relative invariance", high=1)
RELATIVE_NOTE = (
    "The share of the difference between images that a layer ignores within a category. Unlike pair invariance, it "
    "does not shrink where all of a layer's correlations are high."
)
INVARIANCE_TABLE = ScoreTable(
    "invariance",
    "Invariance",
    "How much more alike a layer finds images of one category than images of two.",
    columns=(*Key._fields, "depth", "mean", "ci_low", "ci_high"),
    value="mean",
)
DEFINITION = (
    "The invariance of categories A and B was (R_AA + R_BB) / 2 − R_AB, with R_AA the mean over pairs of different "
    "images of A and R_AB the mean over A × B, averaged over all pairs of categories (Du, with the measure of Nuñez "
    "Ochoa). Relative invariance divided that by 1 − the mean R_AB."
)
JACKKNIFE = "The 95% intervals of invariance came from a jackknife, which left out one category at a time."
CITATION = "du_invariance"


def has_invariance(stimuli: StimulusSet) -> bool:
    """Say whether the stimuli have what invariance takes: two categories of at least two images each."""
    return bool(stimuli.categories and (np.bincount(stimuli.codes) > 1).sum() > 1)


class RankedInvariance(NamedTuple):
    """Some layers' invariance, with all that a ranking of their models takes."""

    estimates: dict[Key, Estimate]
    held_out: dict[str, Estimate | None]
    relative: dict[Key, float]


def ranked_invariance(
    blocks: Iterable[tuple[Representation, Floats, Integers]], codes: Integers, seed: int
) -> RankedInvariance:
    """Estimate some layers' invariance for new categories, and each model's with its layer chosen on half of them.

    Args:
        blocks: each layer with its (K, K) mean correlations, and with how many images of each category count in them.
        codes: each image's category, or −1 for none.
        seed: splits the categories.
    """
    estimates = {}
    relative = {}
    on_halves = {}
    for layer, means, sizes in blocks:
        counted = np.bincount(codes[codes >= 0], minlength=len(sizes)) > 1
        masks = np.zeros((2 * N_HALVINGS, len(sizes)), bool)
        masks[:, counted] = halves(np.zeros(counted.sum(), int), seed)
        estimates[layer.key] = of_category_means(means, sizes)
        on_halves[layer.key] = invariance_on_halves(means, sizes, list(masks))
        if (value := relative_cells(means, sizes)["relative"]) is not None:
            relative[layer.key] = value
    return RankedInvariance(estimates, held_out_by_halves(estimates, on_halves, seed), relative)


def scores_by_category(layers: Representations, seed: int) -> Scores:
    """Estimate and rank the invariance that the runs measured, reading one layer's matrix at a time."""
    codes = layers.stimuli.codes
    found = ranked_invariance(((layer, *layer.category_blocks(codes)) for layer in layers.with_matrices), codes, seed)
    question = "How much does each model group the images by category?"
    caption = Caption(
        "new categories", "groups the images by category most at", ranked_as="category", question=question
    )
    return Scores.of(
        INVARIANCE_TABLE, PAIR_INVARIANCE, found.estimates, caption, held_out=found.held_out, cross_check=found.relative
    )


def means_by_label(matrix: Floats, codes: Integers, omits: bool) -> tuple[Floats, Integers]:
    """Average a layer's (N, N) correlations over each two labels, and count the images of each label that count."""
    is_valid = ~np.isnan(np.diagonal(matrix))
    sums = block_sums(matrix, np.where(is_valid, codes, -1), codes.max() + 1)
    return category_means(sums, codes, is_valid, omits)


def of_category_means(means: Floats, sizes: Integers) -> Estimate:
    """Estimate the invariance from (K, K) mean correlations, over the categories that have at least two images."""
    used = sizes > 1
    return mean_invariance(pair_invariance(means[np.ix_(used, used)])).among(used)


def by_grouped_jackknife(
    layers: Sequence[Representation], codes: Integers, leave_out: str, seed: int
) -> dict[Key, Estimate]:
    """Estimate each layer's invariance, leaving out categories or images. Past 100 of them, seeded groups go.

    Args:
        layers: they need N×N matrices unless categories are left out.
        codes: each image's label, or −1 for none. To leave out categories, they must be the run's own categories.
        leave_out: `categories` or `images`.
        seed: deals the groups.
    """
    counted = np.flatnonzero(np.bincount(codes[codes >= 0]) > 1)
    measured = np.isin(codes, counted)
    stays = leave_out_groups(counted if leave_out == "categories" else np.arange(len(codes)), seed)
    estimates = {}
    for layer in progress(layers, "Intervals"):
        if leave_out == "categories":
            matrix = layer.category_blocks(codes)[0][np.ix_(counted, counted)]
            subsets = [np.full(len(counted), True), *stays]
            labels = None
        else:
            matrix = layer.correlation(measured)
            labels = codes[measured]
            subsets = [np.full(len(labels), True), *(stay[measured] for stay in stays)]
        if np.isnan(matrix).any() and not layer.omits:
            estimates[layer.key] = Estimate(np.nan, np.full(len(stays), np.nan))
        else:
            value, *left_out = (_on_subset(matrix, labels, subset) for subset in subsets)
            estimates[layer.key] = Estimate(value, np.array(left_out))
    return estimates


def _on_subset(matrix: Floats, labels: Integers | None, subset: Mask) -> float:
    """Compute the mean invariance of some rows of a matrix: of images with these labels, or else of categories."""
    part = matrix[np.ix_(subset, subset)]
    return mean_invariance(pairs_of_defined(part if labels is None else block_means(part, labels[subset]))).value


class Denoised(NamedTuple):
    """A representation's invariance as it would be without trial noise."""

    values: Corrected
    uncorrected: float
    """within − between, as it was measured."""


def denoised_invariance(representation: Representation, codes: Integers, noise: NoiseInPatterns | None) -> Denoised:
    """Measure a layer or a subject's area alike. Without `noise`, the values are those that were measured.

    `codes` has each image's label, or −1 for none.
    """
    has_label = codes >= 0
    labels = codes[has_label]
    matrix = representation.correlation(has_label)
    as_measured = corrected_invariance(block_means(matrix, labels))
    if noise is None or np.isnan(as_measured.difference):
        return Denoised(as_measured, as_measured.difference)
    means = block_means(matrix - noise.shared[np.ix_(has_label, has_label)], labels)
    categories = np.unique(labels, return_inverse=True)[1]
    reliabilities = np.where(np.isnan(np.diagonal(matrix)), np.nan, noise.reliabilities[has_label])
    return Denoised(corrected_invariance(means, reliabilities, categories), as_measured.difference)
