"""How much each picture sways a read-out's score by training it. docs/readout.md has the method.

A jackknife of held-out predictions sees a picture only as a test image, and so finds about half of the variance where
there is little to read out. Fitting anew without each picture would cost a hundred times the work, so the change is
taken from ridge regression's exact leave-one-out formula, and from the slope of the score.
"""

import numpy as np

from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.estimates import Refits
from invariscope.stats.ridge import Readout, Ridge
from invariscope.stats.splits import Cases

METHODS = (
    "The 95% intervals came from a jackknife over the {cases}. It counted each picture both as a held-out image and, "
    "by the leave-one-out formula of ridge regression, as a training image"
)


class Influence:
    """Adds up the effects of one kind of cases, such as pictures, on one score, over folds and blocks of targets."""

    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        count = len(cases.sample)
        self._effects = np.zeros(len(cases.groups))
        self._pairs = np.zeros((count, count))
        self._place = np.full(len(cases.groups), -1)
        self._place[cases.sample] = np.arange(count)

    def add(self, solver: Ridge, fit: Readout, slopes: Floats, centred: bool = False) -> None:
        """Add the effects of one fold's training pictures on the score.

        Args:
            solver, fit: the fold, and its read-out for some targets.
            slopes: (held-out images, targets), how the score changes with each held-out prediction.
            centred: whether the score stays the same when all predictions move together, as a correlation does.
        """
        tested, trained = (self._cases.of_picture[solver.pictures[rows]] for rows in (solver.held_out, solver.trained))
        rows, columns = (np.flatnonzero(self._place[cases] >= 0) for cases in (tested, trained))
        trained_cases, effects = _sum_by(trained, solver.effects(fit, slopes, centred))
        sampled_cases, pairs = _sum_by(trained[columns], solver.pair_effects(fit, slopes, rows, columns, centred).T)
        # A new study has as many cases, also of each class, so an effect that they all share does not vary.
        self._effects[trained_cases] += centred_within(effects, self._cases.classes[trained_cases])
        pairs = centred_within(pairs, self._cases.classes[sampled_cases]).T
        np.add.at(self._pairs, np.ix_(self._place[tested[rows]], self._place[sampled_cases]), pairs)

    def refits(self) -> Refits:
        """Give the effects that were added up, by the jackknife's groups."""
        by_group = np.bincount(self._cases.groups, self._effects).astype(float)
        return Refits(by_group, self._pairs * self._cases.pair_weights)


def _sum_by(cases: Integers, values: Floats) -> tuple[Integers, Floats]:
    """Add up the rows of `values` that belong to one case. Return the distinct cases, and their sums."""
    order = np.argsort(cases, kind="stable")
    distinct, starts = np.unique(cases[order], return_index=True)
    return distinct, values[order] if len(distinct) == len(cases) else np.add.reduceat(values[order], starts)


def centred_within(values: Floats, classes: Integers) -> Floats:
    """Take each class's mean from its rows, and make up for the variance that this removes."""
    centred = np.zeros(values.shape)
    for rows in (np.flatnonzero(classes == k) for k in np.flatnonzero(np.bincount(classes) > 1)):
        centred[rows] = (values[rows] - values[rows].mean(0)) * np.sqrt(len(rows) / (len(rows) - 1))
    return centred
