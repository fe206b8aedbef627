"""Noise ceilings: the score that a perfect model could reach against noisy responses or distances."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats
from scipy.special import gammaln, hyp2f1

from invariscope.io.progress import progress
from invariscope.stats.arrays import Floats, Mask, mean_of_present
from invariscope.stats.condensed import parts_of
from invariscope.stats.deconvolution import draw_noiseless, draw_normal_noiseless
from invariscope.stats.devices import device_of, namespace, on_host
from invariscope.stats.noise import TrialNoise
from invariscope.stats.rdms import Rdm, correlate
from invariscope.stats.similarity import Pairs, score

_N_DRAWS = 5
_MOST_PAIRS = 200_000
"""A seeded sample of so many pairs tells a ceiling from the repeats as well as all pairs do."""


def noise_ceiling(subjects: Sequence[Rdm]) -> tuple[float, float]:
    """Compute the lower and the upper noise ceiling between subjects.

    The lower one is each subject's mean score against the pool of the others, and the upper one against the pool of
    all.
    """
    first = subjects[0]
    most = max(subject.n_pairs for subject in subjects)
    has_gaps = any(subject.present is not None for subject in subjects)
    xp = namespace(first.values)

    def pool_of(members: Sequence[Rdm]) -> Rdm:
        """Average some subjects' z-scores or ranks.

        One with fewer pairs has its ranks stretched to the others' range.
        """
        stretches = [1 if first.method == "pearson" else most / member.n_pairs for member in members]
        pooled = np.empty(len(first.values))
        for pairs in parts_of(first.values):
            total = sum(
                xp.astype(each.values[pairs], xp.float64) * by for each, by in zip(members, stretches, strict=True)
            )
            with np.errstate(invalid="ignore"):
                pooled[pairs] = on_host(total / sum(each.presence(pairs) for each in members) if has_gaps else total)
        return Rdm.of(pooled, first.method, device_of(first.values))

    against_others = [
        correlate([subject], [pool_of([other for other in subjects if other is not subject])])
        for subject in progress(subjects, "Noise ceiling")
    ]
    return float(np.mean(against_others)), float(correlate(subjects, [pool_of(subjects)]).mean())


def unit_ceilings(noise: TrialNoise, parts: Sequence[Mask], n_folds: int) -> Floats:
    """Estimate each unit's correlation between its noiseless and its mean responses, averaged over some parts.

    That is √(1 − noise / total) within each part of the stimuli. A part can be too small to tell the variance of the
    signal, so that is pooled over the parts, except in a unit whose variance differs between them by Brown and
    Forsythe's test. Each part is scored in `n_folds` random folds.
    """
    means = [noise.means.mean[part] for part in parts]
    of_noise = np.array([noise.variances(part).mean(0) for part in parts]).clip(0)
    of_signal = np.array([each.var(0, ddof=1) for each in means]) - of_noise
    with np.errstate(invalid="ignore", divide="ignore"):
        if len(parts) > 1:
            spreads = [abs(each - np.median(each, 0)) for each in means]
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                differs = scipy.stats.f_oneway(*spreads).pvalue < 0.01
            of_signal = np.where(differs, of_signal, np.average(of_signal, 0, [len(each) - 1 for each in means]))
        ceilings = np.sqrt(of_signal.clip(0) / (of_signal.clip(0) + of_noise))
    return mean_of_present(_in_a_sample(ceilings, np.array([[len(each) / n_folds] for each in means]).clip(3)))


def _in_a_sample(correlations: Floats, sizes: Floats) -> Floats:
    """Give the mean of Pearson's r in samples of these sizes, which lies below the true one (Olkin and Pratt, 1958)."""
    factor = 2 / (sizes - 1) * np.exp(2 * (gammaln(sizes / 2) - gammaln((sizes - 1) / 2)))
    return np.asarray(correlations * factor * hyp2f1(0.5, 0.5, (sizes + 1) / 2, correlations**2))


class NoisyCopies(NamedTuple):
    """One subject's distances, with copies that show how much of them is noise. Each array ends in the pairs."""

    measured: Floats
    adjusted: Floats
    """The distances without the repeats' baselines, and without the shrinking that noise causes."""
    halves: Iterable[Floats]
    """Draws of (2, pairs) copies of `adjusted`, whose noise is independent and twice as large, as in split halves."""
    kinds: Floats
    """A number for each pair. Pairs with the same number are about as noisy."""
    is_within: Mask
    """Whether each pair lies within one category."""


def repeats_ceiling(copies: NoisyCopies, method: str, seed: int) -> tuple[float, float]:
    """Estimate what the noiseless distances would score against the measured ones, with its standard error.

    The halves give the reliability of the distances. A rank correlation also depends on how the noiseless distances are
    spread: within a tight cluster, noise alone decides the ranks. So plausible noiseless distances are drawn, given
    the measured ones and their reliability, and are scored as a layer is.
    """
    rng = np.random.default_rng(seed)
    pairs = np.flatnonzero(~np.isnan(copies.measured))
    if len(pairs) > _MOST_PAIRS:
        pairs = np.sort(rng.choice(pairs, _MOST_PAIRS, replace=False))
    # Noise can blur the pairs within and between categories into one cluster, so their means are taken off first.
    is_within = copies.is_within[pairs]
    of_design = _means_of_both_sides(copies.adjusted[pairs], is_within)
    rest = copies.adjusted[pairs] - of_design
    by_kind = [np.flatnonzero(copies.kinds[pairs] == kind) for kind in np.unique(copies.kinds[pairs])]
    halves = [both[:, pairs] - _means_of_both_sides(both[:, pairs], is_within) for both in copies.halves]
    reliabilities = np.array([[_reliability(rest[kind], both[:, kind]) for both in halves] for kind in by_kind])
    is_known = np.isfinite(reliabilities).all(1)
    if not is_known.any():
        return np.nan, np.nan
    noiseless = np.full((_N_DRAWS, len(pairs)), np.nan)
    by_draw = np.full((len(halves), len(pairs)), np.nan)
    for position in np.flatnonzero(is_known):
        kind = by_kind[position]
        of_kind = reliabilities[position]
        noiseless[:, kind] = draw_noiseless(rest[kind], float(of_kind.mean().clip(0, 1)), _N_DRAWS, rng)
        # The drawn noise sways the reliability as the real noise has, so the spread over its draws is the error.
        by_draw[:, kind] = draw_normal_noiseless(rest[kind], of_kind.clip(0, 1), rng)
    measured = Pairs(copies.measured[None, pairs], method)
    ceilings, swayed = (score(Pairs(of_design + drawn, method), measured) for drawn in (noiseless, by_draw))
    return max(0.0, float(ceilings.mean())), float(swayed.std(ddof=1))


def _means_of_both_sides(distances: Floats, is_within: Mask) -> Floats:
    """Give each of some (…, pairs) distances the mean of those within categories, or of those between them."""
    within, between = (mean_of_present(distances.T[side]) for side in (is_within, ~is_within))
    return np.where(is_within, within[..., None], between[..., None])


def _reliability(whole: Floats, halves: Floats) -> float:
    """Estimate the share of some distances' variance that is signal, from two copies with twice their noise.

    The root of the halves' agreement is how well a half follows the signal. A half is `whole` with more noise, so
    dividing by how well it follows `whole` gives how well `whole` follows the signal.
    """
    rows = Pairs(np.vstack([whole, halves]), "pearson")
    (_, with_first, with_second), (_, _, agreement), _ = score(rows, rows)
    return float(agreement / max((with_first + with_second) / 2, 1e-9) ** 2)
