"""How well a ridge read-out predicts each unit's responses to held-out images, and the interval of the mean."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats, Integers, Mask, mean_of_present
from invariscope.stats.devices import CPU, Device
from invariscope.stats.estimates import LEAST_SUBJECTS, Estimate, Refits
from invariscope.stats.influence import Influence
from invariscope.stats.ridge import KeptSolvers, Readout, Ridge, is_large
from invariscope.stats.splits import Cases, Split, can_leave_out_sources

LEAST_FOLD = 3
"""The pictures that a correlation needs."""


class CohortLike(Protocol):
    """Units that responded to the same images, and so can be fitted together."""

    @property
    def images(self) -> Integers:
        """The positions of those images in the run."""

    def blocks(self) -> Iterator[tuple[Integers, Floats]]:
        """Yield the positions of a few units at a time, with their (images, units) mean responses."""


class SubjectLike(Protocol):
    """One subject's recorded units, divided into cohorts."""

    @property
    def units(self) -> Sequence[str]:
        """The names of the units."""

    @property
    def images(self) -> Integers:
        """The positions in the run of the images that any of the units responded to."""

    @property
    def cohorts(self) -> Sequence[CohortLike]:
        """The units, grouped by the images that they responded to."""


class EncodedFold:
    """What one layer's read-outs make of one subject's units in one fold.

    Attributes:
        r: each unit's correlation on the held-out images. It is NaN where the unit has none.
        penalties: the penalty that each unit got.
        errors: each unit's leave-one-out error on the training images, relative to its variance there.
        predictions: only where the folds are pooled, the (held-out images, units) predictions, standardised.
        scales: what those predictions were divided by, after each unit's training mean was taken off.
        changes: for each of the split's kinds of cases, the weighted sum of the changes in `r` when each of the
            jackknife's groups is left out.
        weight: the sum of the weights in `changes`.
        influences: for each kind of cases, how they sway the sum of `r` as training images.
    """

    def __init__(self, n_units: int, split: Split, fold: int) -> None:
        self.r = np.full(n_units, np.nan)
        self.errors = np.full(n_units, np.nan)
        self.penalties = np.full(n_units, np.nan, np.float32)
        n_kept = int((split.folds == fold).sum()) if split.is_grouped else 0
        self.predictions = np.full((n_kept, n_units), np.nan)
        self.scales = np.ones(n_units if split.is_grouped else 0)
        self.changes = [np.zeros(cases.groups.max() + 1) for cases in split.cases]
        self.weight = 0.0
        self.influences = [Influence(cases) for cases in split.cases]

    @property
    def error(self) -> float:
        """The mean relative error of the units on the training images, by which layers can be chosen."""
        return float(mean_of_present(self.errors))

    def of_units(self, units: Integers) -> Self:
        """Keep what is known of just these units. The changes and the influences stay those of all."""
        fewer = copy.copy(self)
        fewer.r, fewer.errors, fewer.penalties = (values[units] for values in (self.r, self.errors, self.penalties))
        fewer.predictions = self.predictions[:, units]
        return fewer


Folds = Mapping[int, EncodedFold]
"""One subject's results, by the number of the fold."""


class SubjectScores(NamedTuple):
    """How well one layer predicts one subject's units."""

    units: Floats
    """The score of each unit."""
    penalties: NDArray[np.float32]
    """The penalty that was chosen, as (folds, units). It is NaN where a unit has too few images to be fitted."""
    mean: Estimate


class _Fit(NamedTuple):
    """One fold's read-out of one block of one subject's units."""

    subject: int
    fold: int
    n_folds: int
    """The number of folds in which these units are fitted."""
    units: Integers
    solver: Ridge
    readout: Readout
    responses: Floats
    """The (images, units) responses to all images that these units have."""
    rows: Integers
    """The positions in the split of the held-out images that these units have."""


def encode_folds(
    gram: Floats,
    subjects: Sequence[SubjectLike],
    images: Integers,
    split: Split,
    done: Callable[[float], object] = str,
    device: Device = CPU,
    solvers: KeptSolvers | None = None,
) -> list[Folds]:
    """Fit every unit in every fold, on the images that it has. `done` hears how many units' worth each step was.

    `gram` is of the run's images, and `split` of those at `images`.
    """
    solvers = solvers or KeptSolvers()
    results = []
    for subject in subjects:
        numbers = split.among(np.searchsorted(images, subject.images)).fold_numbers()
        results.append({fold: EncodedFold(len(subject.units), split, fold) for fold in numbers})
    for fit in _fits(gram, subjects, images, split, device, solvers):
        fold = results[fit.subject][fit.fold]
        fold.penalties[fit.units] = fit.solver.penalties[fit.readout.choices]
        fold.errors[fit.units] = fit.solver.relative_errors(fit.readout, fit.responses)
        if not split.is_grouped:
            _score_fold(fold, fit, split)
        else:
            places = np.searchsorted(np.flatnonzero(split.folds == fit.fold), fit.rows)
            spread = fit.solver.spread(fit.readout, fit.responses)
            fold.scales[fit.units] = scales = np.where(spread > 1e-12 * abs(fit.readout.mean), spread, np.inf)
            fold.predictions[np.ix_(places, fit.units)] = (fit.readout.predictions - fit.readout.mean) / scales
        done(len(fit.units) / fit.n_folds)
    if split.is_grouped:
        # How a prediction sways a pooled correlation is known only once all are made, so the folds are fitted again.
        slopes = [_pooled(folds, each, images, split)[2] for folds, each in zip(results, subjects, strict=True)]
        for fit in _fits(gram, subjects, images, split, device, solvers):
            fold = results[fit.subject][fit.fold]
            of_fit = slopes[fit.subject][np.ix_(fit.rows, fit.units)] / fold.scales[fit.units]
            for influence in fold.influences:
                influence.add(fit.solver, fit.readout, of_fit, centred=True)
    return list(results)


def _fits(
    gram: Floats, subjects: Sequence[SubjectLike], images: Integers, split: Split, device: Device, solvers: KeptSolvers
) -> Iterator[_Fit]:
    """Yield the read-out of each block of units in each fold. Units with the same images share the costly part."""
    is_quick = is_large(len(images), sum(len(subject.units) for subject in subjects))
    alike: dict[bytes, list[tuple[int, CohortLike]]] = defaultdict(list)
    for position, subject in enumerate(subjects):
        for cohort in subject.cohorts:
            alike[cohort.images.tobytes()].append((position, cohort))
    for cohorts in alike.values():
        shown = cohorts[0][1].images
        rows = np.searchsorted(images, shown)
        shown_split = split.among(rows)
        shown_gram = gram if len(shown) == len(gram) else gram[np.ix_(shown, shown)]
        folds = [fold for fold in shown_split.fold_numbers() if can_score(shown_split, fold)]
        if np.ptp(shown_gram) > 0:
            for fold, solver in solvers.of(shown_gram, shown_split, folds, device):
                for position, cohort in cohorts:
                    for units, responses in cohort.blocks():
                        readout = solver.fit(responses, is_quick=is_quick)
                        yield _Fit(position, fold, len(folds), units, solver, readout, responses, rows[solver.held_out])


def can_score(split: Split, fold: int) -> bool:
    """Say whether a fold has enough pictures to correlate, and leaves enough others to train on."""
    held_out, trains = split.sides(fold)
    n_tested, n_trained = (len(np.unique(split.pictures[side])) for side in (held_out, trains))
    is_enough = n_trained >= LEAST_FOLD and (n_tested >= LEAST_FOLD or split.is_grouped)
    return is_enough and can_leave_out_sources(split.sources[trains])


def _score_fold(fold: EncodedFold, fit: _Fit, split: Split) -> None:
    """Correlate some units' predictions within one fold, and note how each image sways the result."""
    predicted = fit.readout.predictions
    measured = fit.responses[fit.solver.held_out]
    r, changes = _with_changes(predicted, measured, split.pictures[fit.rows], split.cases[0], False)
    fold.r[fit.units] = r
    fold.changes[0] += changes / fit.n_folds
    fold.weight += np.isfinite(r).sum() / fit.n_folds
    fold.influences[0].add(fit.solver, fit.readout, _slopes(predicted, measured, r), centred=True)


def _with_changes(
    predicted: Floats, measured: Floats, pictures: Integers, cases: Cases, is_grouped: bool
) -> tuple[Floats, Floats]:
    """Compute each recorded unit's r, and the sum of their changes when each of the jackknife's groups is left out."""
    left_out = cases.of_picture[pictures]
    r = correlations(predicted, measured, np.arange(-1, cases.groups.max() + 1)[:, None] != cases.groups[left_out])
    # The jackknife overstates the variance: by about n / (n − 2) for n pictures, and by n / (n − 1) for n sources.
    correction = np.sqrt(max(0, 1 - (1 if is_grouped else 2) / len(np.unique(left_out))))
    return r[0], correction * np.nan_to_num(r[1:] - r[0]).sum(1)


def _pooled(folds: Folds, subject: SubjectLike, images: Integers, split: Split) -> tuple[Floats, list[Floats], Floats]:
    """Correlate the predictions of all folds together, as `--groups` needs.

    A fold may hold a single source, and within it a unit's responses would lack all that tells the sources apart.
    Each fold's predictions come standardised. Otherwise the folds that shrink least would outweigh the others, and
    those are the ones whose held-out images spoil a chance trend, which biases r downward.

    Returns:
        Each unit's r; the summed changes for each of the split's kinds of cases; and the (images, units) slopes of r.
    """
    predictions = np.full((len(images), len(subject.units)), np.nan)
    for number, fold in folds.items():
        predictions[split.folds == number] = fold.predictions
    r = np.full(len(subject.units), np.nan)
    slopes = np.zeros(predictions.shape)
    changes = [np.zeros(cases.groups.max() + 1) for cases in split.cases]
    for cohort in subject.cohorts:
        rows = np.searchsorted(images, cohort.images)
        for block, responses in cohort.blocks():
            if (is_predicted := np.isfinite(predictions[rows, block[0]])).sum() >= LEAST_FOLD:
                cells = np.ix_(rows[is_predicted], block)
                pictures = split.pictures[rows[is_predicted]]
                for total, cases in zip(changes, split.cases, strict=True):
                    r[block], change = _with_changes(predictions[cells], responses[is_predicted], pictures, cases, True)
                    total += change
                slopes[cells] = _slopes(predictions[cells], responses[is_predicted], r[block])
    return r, changes, slopes


def subject_scores(folds: Folds, subject: SubjectLike, images: Integers, split: Split) -> SubjectScores:
    """Combine one subject's folds, which may come from different layers, into each unit's score and their mean."""
    if not split.is_grouped:
        by_fold = np.array([fold.r for fold in folds.values()])
        r = mean_of_present(by_fold)
        n_scores = int(np.isfinite(by_fold).sum())
        weight = sum(fold.weight for fold in folds.values()) or 1
        changes = [np.sum([fold.changes[0] for fold in folds.values()], 0) / weight]
    else:
        r, changes, _ = _pooled(folds, subject, images, split)
        n_scores = int(np.isfinite(r).sum())
        changes = [change / max(1, n_scores) for change in changes]
    value = float(mean_of_present(r))
    ways = []
    for position, cases in enumerate(split.cases):
        refits = Refits.total((fold.influences[position].refits() for fold in folds.values()), 1 / max(1, n_scores))
        ways.append(Estimate(value, value + changes[position], refits=refits, degrees=cases.degrees))
    return SubjectScores(r, np.array([fold.penalties for fold in folds.values()]), Estimate.in_all_ways(ways))


class BestForEachUnit:
    """Chooses a layer for each of one subject's units within each fold, by that unit's error on the training images."""

    def __init__(self) -> None:
        self._folds: dict[int, EncodedFold] = {}

    def offer(self, folds: Folds) -> None:
        """Take one layer's fits for those units and folds in which they are the best so far."""
        for number, fold in folds.items():
            best = self._folds.setdefault(number, copy.deepcopy(fold))
            is_better = np.nan_to_num(fold.errors, nan=np.inf) < np.nan_to_num(best.errors, nan=np.inf)
            best.errors[is_better] = fold.errors[is_better]
            best.r[is_better] = fold.r[is_better]
            best.predictions[:, is_better] = fold.predictions[:, is_better]

    def scores(self, subject: SubjectLike, images: Integers, split: Split) -> Floats:
        """Give each unit's score with the layers that were chosen for it."""
        return subject_scores(self._folds, subject, images, split).units


def mean_over_subjects(means: Sequence[Estimate]) -> Estimate:
    """Average some subjects' estimates. With at least LEAST_SUBJECTS, the interval is also for new subjects."""
    values = np.array([mean.value for mean in means])
    left_out = np.array([mean.left_out for mean in means])
    refits = Refits.total((mean.refits for mean in means if mean.refits), 1 / len(means))
    crossed = tuple(map(mean_over_subjects, zip(*(mean.crossed for mean in means), strict=True)))
    return Estimate(
        float(values.mean()),
        left_out.mean(0),
        values if len(values) >= LEAST_SUBJECTS else None,
        refits=refits,
        ends=_fishers_interval,
        degrees=means[0].degrees,
        crossed=crossed,
    )


def _fishers_interval(value: float, variance: float, t: float) -> tuple[float, float]:
    """Make the interval of a correlation on the scale of Fisher's z, since a correlation varies less near ±1."""
    if abs(value) > 1 - 1e-12:
        return value, value
    z = np.arctanh(value)
    half = t * variance**0.5 / (1 - value**2)
    return float(np.tanh(z - half)), float(np.tanh(z + half))


def correlations(predicted: Floats, measured: Floats, stays: Mask) -> Floats:
    """Correlate each unit's predicted and measured responses, on each of several subsets of the images.

    Args:
        predicted, measured: (images, units).
        stays: (subsets, images), which images each subset has.

    Returns:
        (subsets, units) Pearson's r. It is NaN where either side is constant on the subset.
    """
    weights = stays.astype(float)
    count = stays.sum(1, keepdims=True)
    floors = [1e-20 * np.square(values).sum(0) for values in (predicted, measured)]
    x, y = (values - values.mean(0) for values in (predicted, measured))
    with np.errstate(invalid="ignore", divide="ignore"):
        sum_x = weights @ x
        sum_y = weights @ y
        spreads = [weights @ values**2 - sums**2 / count for values, sums in ((x, sum_x), (y, sum_y))]
        varies = np.all([s > floor + 1e-12 * s[0] for s, floor in zip(spreads, floors, strict=True)], 0)
        return np.where(varies, (weights @ (x * y) - sum_x * sum_y / count) / np.sqrt(spreads[0] * spreads[1]), np.nan)


def _slopes(predicted: Floats, measured: Floats, r: Floats) -> Floats:
    """Say how each unit's r changes with each of its predictions; 0 where it has no r."""
    x, y = (values - values.mean(0) for values in (predicted, measured))
    length_x = np.linalg.norm(x, axis=0)
    length_y = np.linalg.norm(y, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(np.isnan(r), 0, (y / length_y - r * x / length_x) / length_x)
