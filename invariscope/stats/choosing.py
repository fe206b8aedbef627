"""Chooses a model's best layer on some data and scores it on other data, which removes the bias of the choice.

A read-out chooses within each fold, on its training images. Any other score is computed on halves of the stimuli.
docs/conclusions.md explains both.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from invariscope.stats.arrays import Floats, Integers, Mask, mean_of_present
from invariscope.stats.estimates import Estimate

N_HALVINGS = 20
_N_DRAWS = 1000
_N_PARTS = 5
_STEADINESS = 0.5
"""A choice by leave-one-out error varies less than one by score. In simulations it adds about this share as much."""
FitT = TypeVar("FitT")


class BestInEachFold(dict[int, FitT]):
    """Keeps, for each fold, the fit with the least error on its training images, as the layers come one by one."""

    def __init__(self) -> None:
        super().__init__()
        self._errors: dict[int, float] = {}

    def offer(self, fold: int, fit: FitT, error: float) -> None:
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
    values = np.array([each.value for each in usable])
    deviations = np.array([each.deviations() for each in usable])
    wanted = np.array([each.jackknife_variance() for each in usable])
    deviations *= np.sqrt(_N_PARTS * wanted / np.square(deviations).sum(1).clip(1e-30))[:, None]
    draws = np.random.default_rng([seed, _N_PARTS]).standard_normal((_N_DRAWS, _N_PARTS, deviations.shape[1]))
    scores = values + draws @ deviations.T
    chosen = (scores.sum(1, keepdims=True) - scores).argmax(2)
    repeated = np.take_along_axis(scores, chosen[..., None], 2).mean((1, 2))
    added = float(repeated.var() - scores[..., values.argmax()].mean(1).var())
    return held_out._replace(added_variance=_STEADINESS * max(0.0, added))


def halves(strata: Integers, seed: int | Sequence[int]) -> list[Mask]:
    """Split some cases into two halves, N_HALVINGS times. Each half's mask is followed by that of the other half.

    `strata` has a number for each case, such as an image's category. Each half gets half of each stratum.
    """
    rng = np.random.default_rng([*np.ravel(seed), N_HALVINGS])
    masks = []
    for _ in range(N_HALVINGS):
        order_of_strata = rng.permutation(strata.max(initial=0) + 1)
        order = np.lexsort([rng.random(len(strata)), order_of_strata[strata]])
        first = np.zeros(len(strata), bool)
        first[order[::2]] = True
        masks += [first, ~first]
    return masks


def on_halves_from_jackknife(estimate: Estimate, masks: Sequence[Mask]) -> Floats:
    """Approximate a score on each half of its cases, as the mean of their pseudo-values (Tukey, 1958).

    This suits a score that is close to a mean over its cases, as tolerance is over the images.
    """
    assert estimate.left_out is not None
    has_case = np.full(len(estimate.left_out), True) if estimate.cases is None else estimate.cases
    members = np.array(masks)[:, has_case]
    pseudo_values = estimate.value - (len(estimate.left_out) - 1) * (estimate.left_out - estimate.value)
    with np.errstate(invalid="ignore"):
        return np.asarray(members @ pseudo_values / members.sum(1))


def on_halves_of_subjects(on_halves: Floats, are_new: bool, seed: int) -> Floats:
    """Average (…, subjects, halves) scores over the subjects.

    If the interval is for new subjects, a layer must be scored on other subjects than those who chose it. Each half of
    the stimuli then gets one half of the subjects.
    """
    n_subjects = on_halves.shape[-2]
    counts = np.isfinite(on_halves)
    if are_new:
        counts &= np.transpose(halves(np.zeros(n_subjects, int), [seed, n_subjects]))
    with np.errstate(invalid="ignore"):
        return np.asarray(on_halves.sum(-2, where=counts) / counts.sum(-2))


def chosen_on_other_half(estimates: Sequence[Estimate], on_halves: Floats, seed: int) -> Estimate | None:
    """Choose the best layer on each half, score it on the other, and average. Give None if no half has a score.

    Half of a design is another design, in which a score can be higher or lower. So each layer's scores on the halves
    are first centred on its score on all the data, and they tell only how much the choice overstates. With one layer
    there is no choice, and its estimate is returned as it is.

    Args:
        estimates: each layer's estimate on all the data. Higher is better.
        on_halves: (layers, halves), each layer's score on each of `halves`.
        seed: draws the errors for the interval.
    """
    if len(estimates) == 1:
        return estimates[0]
    by_split = on_halves.reshape(len(on_halves), -1, 2)
    is_usable = np.asarray(np.isfinite(by_split).all(2, keepdims=True))
    if not is_usable.any():
        return None
    by_split = np.where(is_usable, by_split, np.nan)[:, np.flatnonzero(is_usable.any((0, 2)))]
    values = np.array([estimate.value for estimate in estimates])
    by_split += (values - mean_of_present(by_split.mean(2).T))[:, None, None]
    to_choose = np.nan_to_num(by_split, nan=-np.inf).reshape(len(estimates), -1)
    to_score = by_split[:, :, ::-1].reshape(to_choose.shape)

    def held_out(errors: Floats) -> Floats:
        """Repeat the choice and the scoring for each row of (draws, layers) errors, which are added to the scores."""
        chosen = (to_choose + errors[:, :, None]).argmax(1)
        scores = to_score[chosen, np.arange(chosen.shape[1])] + np.take_along_axis(errors, chosen, 1)
        return np.asarray(scores.mean(1))

    chosen = to_choose.argmax(0)
    estimate = Estimate.mean_of([estimates[layer] for layer in chosen])
    # Other data would choose other layers. Repeating the choice under errors shows what that adds to the variance.
    errors = _draw_errors(estimates, seed)
    added = held_out(errors).var() - errors[:, chosen].mean(1).var()
    return estimate._replace(
        value=float(held_out(np.zeros((1, len(estimates))))[0]), added_variance=max(0.0, float(added))
    )


def _draw_errors(estimates: Sequence[Estimate], seed: int) -> Floats:
    """Draw (draws, layers) errors that are as large as these layers' intervals say, and vary together as theirs do."""
    parts = []
    if estimates[0].left_out is not None:
        parts.append(np.array([estimate.deviations() for estimate in estimates]))
    if estimates[0].subjects is not None:
        by_subject = np.array([estimate.subjects for estimate in estimates])
        n_subjects = by_subject.shape[1]
        parts.append((by_subject - by_subject.mean(1, keepdims=True)) / np.sqrt(n_subjects * (n_subjects - 1)))
    deviations = np.nan_to_num(np.hstack(parts))
    variances = np.nan_to_num([estimate.variance_and_freedom()[0] for estimate in estimates])
    deviations *= np.sqrt(variances / np.square(deviations).sum(1).clip(1e-30))[:, None]
    axes, sizes, _ = np.linalg.svd(deviations, full_matrices=False)
    root_of_covariance = axes * sizes @ axes.T
    draws = np.random.default_rng([seed, _N_DRAWS]).standard_normal((_N_DRAWS, len(estimates)))
    return np.asarray(draws @ root_of_covariance)
