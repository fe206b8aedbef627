"""Which images train a read-out and which test it. Every read-out, and every layer of one, shares this.

A *picture* is an image together with its copies. A *source* is something that several pictures were made from, such as
one photograph, and is what `--groups` names. Neither a picture nor a source is ever on both sides of a fold.
"""

from typing import NamedTuple, Self

import numpy as np

from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.resampling import jackknife_groups

_MOST_SAMPLED = 160
"""The most cases whose pairs are followed one by one."""
_LEAST_OF_A_CLASS = 4


class Cases(NamedTuple):
    """The things that a new study would draw anew, and that an interval therefore leaves out: pictures, or sources.

    Attributes:
        of_picture: the case that each picture belongs to.
        groups: the jackknife's group of each case.
        classes: the stratum of each case.
        n_tested: how many of each case's pictures are held out in any fold.
        sample: some of the cases.
        pair_weights: the root of the number of pairs that each pair of the sample stands for.
    """

    of_picture: Integers
    groups: Integers
    classes: Integers
    n_tested: Integers
    sample: Integers
    pair_weights: Floats

    @classmethod
    def of(cls, values: Integers, classes: Integers, is_tested: Mask, seed: int) -> Self:
        """Make a case of each distinct value. All three arrays have an entry for each picture.

        The classes serve as strata only if each case lies within one class.
        """
        _, first, cases = np.unique(values, return_index=True, return_inverse=True)
        strata = classes[first] if (classes[first][cases] == classes).all() else np.zeros(len(first), int)
        groups = jackknife_groups(np.arange(len(first)), seed)
        tested = np.bincount(cases, is_tested).astype(int)
        return cls(cases, groups, strata, tested, *_sample(strata, seed))

    @property
    def is_tested(self) -> Mask:
        """Whether any fold holds out an image of each case."""
        return self.n_tested > 0

    @property
    def degrees(self) -> float:
        """The jackknife's degrees of freedom. Cases of unequal size count as fewer, by Kish's effective number."""
        effective = float(self.n_tested.sum() ** 2 / np.square(self.n_tested).sum())
        count = len(np.unique(self.groups[self.is_tested]))
        return min(count, max(effective, 3)) - 1


class Split(NamedTuple):
    """What all layers of a read-out share, so that their differences are paired.

    Attributes:
        folds: the fold in which each image is held out, or −1 for an image that only trains.
        pictures: the picture of each image. Pictures are numbered from 0, without a gap.
        cases: what the intervals leave out. With two columns of sources there are three entries: the sources of the
            first column, those of the second, and their combinations.
        sources: each image's source in each column, as (images, columns). Without `--groups` it has no column.
        crossed_folds: with two columns, the fold of each image's two sources, as (images, 2). Otherwise None.
    """

    folds: Integers
    pictures: Integers
    cases: tuple[Cases, ...]
    sources: Integers
    crossed_folds: Integers | None = None

    @classmethod
    def of(
        cls,
        folds: Integers,
        pictures: Integers,
        seed: int,
        labels: Integers | None = None,
        sources: Integers | None = None,
        crossed_folds: Integers | None = None,
    ) -> Self:
        """Make the split from each image's fold and picture. With `labels`, each class is a stratum of the interval."""
        _, first, pictures = np.unique(pictures, return_index=True, return_inverse=True)
        classes = np.zeros(len(first), int) if labels is None else np.unique(labels[first], return_inverse=True)[1]
        sources = np.empty((len(folds), 0), int) if sources is None else sources
        columns = list(sources[first].T) or [np.arange(len(first))]
        if len(columns) == 2:
            columns.append(columns[0] * (columns[1].max() + 1) + columns[1])
        is_tested = np.bincount(pictures, folds >= 0) > 0
        cases = tuple(Cases.of(column, classes, is_tested, seed) for column in columns)
        return cls(folds, pictures, cases, sources, crossed_folds)

    @property
    def is_grouped(self) -> bool:
        """Whether the images have sources, which are held out whole."""
        return bool(self.sources.shape[1])

    def fold_numbers(self) -> list[int]:
        """List the folds that hold out any image."""
        return [int(fold) for fold in np.unique(self.folds[self.folds >= 0])]

    def sides(self, fold: int) -> tuple[Mask, Mask]:
        """Give masks of the images that one fold holds out, and of those that train it."""
        held_out = self.folds == fold
        trains = np.full(len(held_out), True)
        crossed = () if self.crossed_folds is None else self.crossed_folds.T
        for shared in (self.pictures, *self.sources.T, *crossed):
            trains &= ~np.isin(shared, shared[held_out])
        return held_out, trains

    def among(self, images: Integers) -> Self:
        """Keep only these images. What is said of the pictures stays, so that results can still be paired."""
        crossed = None if self.crossed_folds is None else self.crossed_folds[images]
        return self._replace(
            folds=self.folds[images],
            pictures=self.pictures[images],
            sources=self.sources[images],
            crossed_folds=crossed,
        )


def _sample(classes: Integers, seed: int) -> tuple[Integers, Floats]:
    """Draw a few cases from each class or, of very many classes, from some."""
    if len(classes) <= _MOST_SAMPLED:
        return np.arange(len(classes)), np.ones((len(classes), len(classes)))
    rng = np.random.default_rng(seed)
    sizes = np.bincount(classes)
    chosen = rng.permutation(len(sizes))[: _MOST_SAMPLED // _LEAST_OF_A_CLASS]
    sample = np.concatenate(
        [rng.permutation(np.flatnonzero(classes == k))[: _MOST_SAMPLED // len(chosen)] for k in chosen]
    )
    class_of = classes[sample]
    more_classes = len(sizes) / len(chosen)
    stands_for = sizes[class_of] / np.bincount(class_of)[class_of] * more_classes
    return sample, np.sqrt(np.outer(stands_for, stands_for) / np.where(class_of[:, None] == class_of, more_classes, 1))


def assign_folds(count: int, pictures: Integers, seed: int, strata: Integers | None = None) -> Integers:
    """Shuffle the pictures, and deal them to so many folds, with each stratum spread evenly."""
    rows = np.flatnonzero(pictures >= 0)
    order = np.random.default_rng(seed).permutation(rows[np.unique(pictures[rows], return_index=True)[1]])
    order = order if strata is None else order[np.argsort(strata[order], kind="stable")]
    by_picture = np.full(len(pictures), -1)
    by_picture[pictures[order]] = np.arange(len(order)) % count
    return np.where(pictures >= 0, by_picture[pictures], -1)


def assign_sources_to_folds(count: int, sources: Integers, seed: int, classes: Integers | None = None) -> Integers:
    """Deal whole sources to so many folds, and return each image's fold.

    The sources are shuffled, and taken from the largest to the smallest. Each goes to the fold that so far has the
    least of its classes, or among equals to the smallest fold. That is the idea of scikit-learn's StratifiedGroupKFold.
    """
    _, sources = np.unique(sources, return_inverse=True)
    _, classes = np.unique(np.zeros(len(sources), int) if classes is None else classes, return_inverse=True)
    sizes = np.bincount(sources)
    share_of_class = 1 / np.bincount(classes)
    members = np.split(np.argsort(sources, kind="stable"), np.cumsum(sizes)[:-1])
    order = np.random.default_rng(seed).permutation(len(sizes))
    filled = np.zeros((count, len(share_of_class)), int)
    folds = np.empty(len(sources), int)
    for images in (members[source] for source in order[np.argsort(-sizes[order], kind="stable")]):
        crowding = (filled[:, classes[images]] @ share_of_class[classes[images]] ** 2).round(12)
        folds[images] = fold = np.lexsort((filled.sum(1), crowding))[0]
        np.add.at(filled[fold], classes[images], 1)
    return folds


def can_leave_out_sources(sources: Integers) -> bool:
    """Say whether each image has another that shares none of its (images, columns) sources, and so can predict it."""
    return not sources.size or all((sources != row).all(1).any() for row in np.unique(sources, axis=0))
