"""Scores by the methods that take whole matrices: on all stimuli, on subsets of them, and under shuffles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError
from invariscope.io.progress import progress
from invariscope.io.threads import blas_on_one_thread, in_parallel
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.condensed import side_of, square_of
from invariscope.stats.methods import METHODS
from invariscope.stats.rdms import Rdm, by_pattern
from invariscope.stats.subsets import LEAST_VALUES_FOR_THREADS

_LEAST_IMAGES = 4


class MatrixScores(NamedTuple):
    """Each of one batch against each of another. All arrays begin with those two axes."""

    whole: Floats
    on_subsets: Floats
    shuffled: Floats
    """The scores under each shuffle of the second batch's stimuli."""


def matrix_scores(
    left: Sequence[Rdm],
    right: Sequence[Rdm],
    neighbours: int,
    subsets: Sequence[Mask] = (),
    permutations: int = 0,
    seed: int = 0,
) -> MatrixScores:
    """Score each two on the stimuli that both have. `subsets` are masks of the stimuli."""
    found = np.full((len(left), len(right), 1 + len(subsets) + permutations), np.nan)
    for rows in by_pattern(left):
        for columns in by_pattern(right):
            sides = [left[row] for row in rows], [right[column] for column in columns]
            found[np.ix_(rows, columns)] = _of_alike(*sides, neighbours, subsets, permutations, seed)
    return MatrixScores(found[..., 0], *np.split(found[..., 1:], [len(subsets)], -1))


def _of_alike(
    left: Sequence[Rdm], right: Sequence[Rdm], neighbours: int, subsets: Sequence[Mask], permutations: int, seed: int
) -> Floats:
    """Give the (left, right, 1 + subsets + shuffles) scores of two batches. Within each, all have the same pairs."""
    form = METHODS[left[0].method].form
    assert form
    has = _stimuli_of(left[0]) & _stimuli_of(right[0])
    count = int(has.sum())
    if count < (least := max(_LEAST_IMAGES, neighbours + 2)):
        advice = " Pass fewer --neighbours." if count >= _LEAST_IMAGES else ""
        raise InputError(f"{count} stimuli are too few for --method {left[0].method}, which needs {least}.{advice}")
    described = [
        form.describe(np.array([square_of(rdm.values)[np.ix_(has, has)] for rdm in side])) for side in (left, right)
    ]
    down, across = (form.prepare(each, neighbours) for each in described)

    def on_subset(kept: Mask) -> Floats:
        """Score some stimuli. Their neighbours are as large a share of them as in the whole."""
        images = np.flatnonzero(kept[has])
        if len(images) < _LEAST_IMAGES:
            return np.full((len(left), len(right)), np.nan)
        fewer = int(np.clip(round(neighbours * len(images) / count), 1, len(images) - 2))
        return form.score(*(form.prepare(form.take(each, images), fewer) for each in described))

    def orders() -> Iterator[Integers]:
        """Yield each shuffle of all stimuli as one of those that are here, so that all batches share their shuffles."""
        rng = np.random.default_rng(seed)
        return (np.argsort(rng.permutation(len(has))[has]) for _ in range(permutations))

    scores = [form.score(down, across)]
    threads = 4 if down.size + across.size > LEAST_VALUES_FOR_THREADS else 1
    with blas_on_one_thread():
        scores += progress(in_parallel(on_subset, subsets, threads), "Intervals", len(subsets))
        shuffled = in_parallel(lambda order: form.score(down, form.take(across, order)), orders(), threads)
        scores += progress(shuffled, "Permutations", permutations)
    return np.stack(scores, -1)


def _stimuli_of(rdm: Rdm) -> Mask:
    """Mark the stimuli that an RDM has. Refuse one that lacks single pairs of them."""
    if rdm.present is None:
        return np.full(side_of(len(rdm.values)), True)
    has: Mask = square_of(rdm.present.astype(np.uint8)).any(1)
    if rdm.n_pairs < has.sum() * (has.sum() - 1) // 2:
        raise InputError(
            f"--method {rdm.method} needs the distance between every two stimuli, and some pairs are missing. "
            "Correlations, such as --method spearman, do not."
        )
    return has
