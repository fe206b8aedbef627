"""How much each picture sways a read-out's score by training it. docs/readout.md has the method.

A jackknife of held-out predictions sees a picture only as a test image, and so finds about half of the variance where
there is little to read out. Fitting anew without each picture would cost a hundred times the work, so the change is
taken from ridge regression's exact leave-one-out formula, and from the slope of the score.
"""

import numpy as np

from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.estimates import Refits
from invariscope.stats.ridge import Readout, Ridge
from invariscope.stats.splits import Units

METHODS = (
    "The 95% intervals come from a jackknife over the pictures, which counts each both as a held-out image and, by the "
    "leave-one-out formula of ridge regression, as a training image"
)


class Influence:
    """Adds up the effects of one kind of units, such as pictures, on one score, over folds and blocks of targets."""

    def __init__(self, units: Units) -> None:
        self._units = units
        count = len(units.sample)
        self._effects = np.zeros(len(units.groups))
        self._pairs = np.zeros((count, count))
        self._place = np.full(len(units.groups), -1)
        self._place[units.sample] = np.arange(count)

    def add(self, solver: Ridge, fit: Readout, slopes: Floats, centred: bool = False) -> None:
        """Add the effects of one fold's training pictures on the score.

        Args:
            solver, fit: the fold, and its read-out for some targets.
            slopes: (held-out images, targets), how the score changes with each held-out prediction.
            centred: whether the score stays the same when all predictions move together, as a correlation does.
        """
        tested, trained = (self._units.of_picture[solver.pictures[rows]] for rows in (solver.held_out, solver.trained))
        rows, columns = (np.flatnonzero(self._place[units] >= 0) for units in (tested, trained))
        trained_units, effects = _sum_by(trained, solver.effects(fit, slopes, centred))
        sampled_units, pairs = _sum_by(trained[columns], solver.pair_effects(fit, slopes, rows, columns, centred).T)
        # A new study has as many units, also of each class, so an effect that they all share does not vary.
        self._effects[trained_units] += centred_within(effects, self._units.classes[trained_units])
        pairs = centred_within(pairs, self._units.classes[sampled_units]).T
        np.add.at(self._pairs, np.ix_(self._place[tested[rows]], self._place[sampled_units]), pairs)

    def refits(self) -> Refits:
        """Give the effects that were added up, by the jackknife's groups."""
        by_group = np.bincount(self._units.groups, self._effects).astype(float)
        return Refits(by_group, self._pairs * self._units.pair_weights)


def _sum_by(units: Integers, values: Floats) -> tuple[Integers, Floats]:
    """Add up the rows of `values` that belong to one unit. Return the distinct units, and their sums."""
    order = np.argsort(units, kind="stable")
    distinct, starts = np.unique(units[order], return_index=True)
    return distinct, values[order] if len(distinct) == len(units) else np.add.reduceat(values[order], starts)


def centred_within(values: Floats, classes: Integers) -> Floats:
    """Take each class's mean from its rows, and make up for the variance that this removes."""
    centred = np.zeros(values.shape)
    for rows in (np.flatnonzero(classes == k) for k in np.flatnonzero(np.bincount(classes) > 1)):
        centred[rows] = (values[rows] - values[rows].mean(0)) * np.sqrt(len(rows) / (len(rows) - 1))
    return centred
