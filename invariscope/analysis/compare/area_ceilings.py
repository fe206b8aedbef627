"""An area's noise ceilings for a comparison: between its subjects, and from their repeats."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from invariscope.errors import notify
from invariscope.scores.descriptions import Reference
from invariscope.stats import ceilings
from invariscope.stats.rdms import Rdm

_CEILING_MARGIN = 0.08
"""A ceiling from the repeats is given only if its 95% margin of error is at most this."""
_SHARED_PAIRS = 0.9
"""The share of each subject's pairs that all subjects must have, for their ranks to be pooled."""


def mean_of_own_ceilings(of_subjects: Sequence[tuple[float, float] | None]) -> float | None:
    """Average the subjects' ceilings from their repeats, each with its standard error, if all have one."""
    if not all(of_subjects):
        return None
    values, errors = np.array(of_subjects).T
    if not 1.96 * np.linalg.norm(errors) / len(errors) <= _CEILING_MARGIN:
        notify(f"The repeats cannot fix a noise ceiling within {_CEILING_MARGIN}, so ceiling_repeats is left empty.")
        return None
    return float(values.mean())


def ceiling_between(subjects: Sequence[Rdm], best_score: float) -> tuple[float | None, float | None]:
    """Give the lower and the upper noise ceiling between subjects, if they have enough of the same pairs.

    Ranks among different pairs are on different scales, and would make subjects who agree seem not to.
    """
    if len(subjects) < 2:
        return None, None
    low, high = ceilings.noise_ceiling(subjects)
    masks = [subject.present for subject in subjects if subject.present is not None]
    shared = np.count_nonzero(reduce(np.logical_and, masks)) / max(each.n_pairs for each in subjects) if masks else 1
    if shared < _SHARED_PAIRS or (shared < 1 and not high >= max(low, best_score)):
        notify("The subjects have too few of the same pairs for a noise ceiling, which is left empty.")
        return None, None
    return low, high


def ceilings_shown(low: float | None, high: float | None, repeats: float | None) -> list[Reference]:
    """Turn an area's noise ceilings into references for its chart and its answer."""
    references = []
    if low is not None and high is not None and np.isfinite(low):
        references.append(Reference("Noise ceiling (subjects)", low, high, "the noise ceiling between subjects"))
    if repeats is not None and np.isfinite(repeats):
        references.append(Reference("Noise ceiling (repeats)", repeats, words="the noise ceiling from the repeats"))
    return references
