"""Chooses a model's best layer on some data and scores it on other data, which removes the bias of the choice.

A read-out chooses within each fold, on its training images. Any other score is computed on halves of the stimuli.
docs/conclusions.md explains both.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from invariscope.stats.arrays import Floats, Mask
from invariscope.stats.estimates import Estimate

N_HALVINGS = 20
LEAST_UNITS = 6
"""The fewest images or categories that are split into halves."""
_N_DRAWS, _N_PARTS = 1000, 5
_STEADINESS = 0.5
"""A choice by leave-one-out error varies less than one by score. In simulations it adds about this share as much."""
Fit = TypeVar("Fit")


class BestInEachFold(dict[int, Fit]):
    """Keeps, for each fold, the fit with the least error on its training images, as the layers come one by one."""

    def __init__(self) -> None:
        super().__init__()
        self._errors: dict[int, float] = {}

    def offer(self, fold: int, fit: Fit, error: float) -> None:
        """Keep this fit for the fold if it is the first, or better than the one that is kept."""
        error = np.inf if np.isnan(error) else error
        if fold not in self or error < self._errors[fold]:
            self[fold], self._errors[fold] = fit, error


def chosen_in_folds(held_out: Estimate, layers: Sequence[Estimate], seed: int) -> Estimate:
    """Widen the interval of a read-out whose layer was chosen in each fold, since other data would choose differently.

    Errors are drawn for each layer and each of five folds, as the layers' own estimates say that they vary together.
    They show what repeating the choice adds to the variance of always taking the best layer.
    """
    usable = [each for each in layers if each.left_out is not None and np.isfinite([each.value, *each.left_out]).all()]
    if len(usable) < 2:
        return held_out
    values, deviations = np.array([each.value for each in usable]), np.array([each.deviations() for each in usable])
    wanted = np.array([each.jackknife_variance() for each in usable])
    deviations *= np.sqrt(_N_PARTS * wanted / np.square(deviations).sum(1).clip(1e-30))[:, None]
    draws = np.random.default_rng([seed, _N_PARTS]).standard_normal((_N_DRAWS, _N_PARTS, deviations.shape[1]))
    scores = values + draws @ deviations.T
    chosen = (scores.sum(1, keepdims=True) - scores).argmax(2)
    repeated = np.take_along_axis(scores, chosen[..., None], 2).mean((1, 2))
    added = float(repeated.var() - scores[..., values.argmax()].mean(1).var())
    return held_out._replace(of_choice=_STEADINESS * max(0.0, added))


def halves(n_units: int, seed: int) -> list[Mask]:
    """Split the units into two halves, N_HALVINGS times. Each half's mask is followed by that of the other half.

    The list is empty if the units are too few.
    """
    rng = np.random.default_rng([seed, N_HALVINGS])
    firsts = [rng.permutation(n_units) < n_units // 2 for _ in range(N_HALVINGS if n_units >= LEAST_UNITS else 0)]
    return [half for first in firsts for half in (first, ~first)]


def chosen_on_other_half(estimates: Sequence[Estimate], on_halves: Floats, seed: int) -> Estimate | None:
    """Choose the best layer on each half, score it on the other, and average. Give None if no half has a score.

    The interval has to allow for the choice, which other data would make differently. The jackknife of each layer says
    how the layers' scores vary together. So errors of that kind are drawn many times and added to every half's scores,
    and the choice is repeated each time. Models that use the same seed get the same draws, and so stay paired.

    Args:
        estimates: each layer's estimate on all the data. Higher is better.
        on_halves: (layers, halves), each layer's score on each of `halves`.
        seed: draws the errors.
    """
    others = on_halves.reshape(len(on_halves), -1, 2)[:, :, ::-1].reshape(on_halves.shape)
    is_usable = np.isfinite(on_halves) & np.isfinite(others)
    if not (scored := is_usable.any(0)).any():
        return None
    to_choose, to_score = np.where(is_usable, on_halves, -np.inf)[:, scored], others[:, scored]

    def held_out(errors: Floats) -> Floats:
        """Repeat the choice and the scoring for each row of (draws, layers) errors, which are added to the scores."""
        chosen = (to_choose + errors[:, :, None]).argmax(1)
        scores = to_score[chosen, np.arange(chosen.shape[1])] + np.take_along_axis(errors, chosen, 1)
        return np.asarray(scores.mean(1))

    value, chosen = float(held_out(np.zeros((1, len(estimates))))[0]), to_choose.argmax(0)
    first = estimates[chosen[0]]
    subjects = None if first.subjects is None else np.mean([np.asarray(estimates[n].subjects) for n in chosen], 0)
    if first.left_out is None:
        return Estimate(value, None, subjects)
    deviations = np.array([estimate.deviations() for estimate in estimates])
    if not np.isfinite(deviations[chosen]).all():
        return Estimate(value, np.full(_N_DRAWS, np.nan), subjects)
    draws = np.random.default_rng([seed, _N_DRAWS]).standard_normal((_N_DRAWS, deviations.shape[1]))
    repeated = held_out(draws @ np.nan_to_num(deviations).T)
    # Scaled like this, the repeats have the form of a jackknife's values, from which intervals are made.
    left_out = value + (repeated - repeated.mean()) / np.sqrt(_N_DRAWS - 1)
    estimate = Estimate(value, left_out, subjects, degrees=first.degrees or len(first.left_out) - 1)
    if first.refits:
        estimate = estimate._replace(of_choice=float(np.mean([estimates[n].variance_of_refits() for n in chosen])))
    if first.by_subject is None and not first.crossed:
        return estimate
    mean = Estimate.mean_of([estimates[n] for n in chosen])
    return estimate._replace(by_subject=mean.by_subject, crossed=mean.crossed)
