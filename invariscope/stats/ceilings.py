"""Noise ceilings: the score that a perfect model could reach against noisy responses or distances."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from invariscope.stats.arrays import Floats, Mask, mean_of_present
from invariscope.stats.deconvolution import draw_noiseless
from invariscope.stats.noise import TrialNoise
from invariscope.stats.similarity import Pairs, score

_N_DRAWS = 5
_MOST_PAIRS = 200_000
"""A seeded sample of so many pairs tells a ceiling from the repeats as well as all pairs do."""


def noise_ceiling(subjects: Pairs) -> tuple[float, float]:
    """Compute the lower and the upper noise ceiling between subjects.

    The lower one is each subject's mean score against the pool of the others, and the upper one against the pool of
    all.
    """
    count = len(subjects.values)
    pooled = np.zeros(subjects.values.shape)
    most = subjects.present.sum(1).max()
    for row, present in enumerate(subjects.present):
        subject_values = subjects.transformed(row, present)
        if subjects.method == "pearson":
            pooled[row, present] = (subject_values - subject_values.mean()) / subject_values.std()
        else:  # a subject with fewer pairs has its ranks stretched to the others' range
            pooled[row, present] = (subject_values - 0.5) * (most / len(subject_values))
    ends = []
    for row in range(count):
        others = np.arange(count) != row
        with np.errstate(invalid="ignore"):
            pools = np.array(
                [pooled[members].sum(0) / subjects.present[members].sum(0) for members in (others, slice(None))]
            )
        ends.append(score(Pairs(subjects.values[[row]], subjects.method), Pairs(pools, subjects.method))[0])
    low, high = np.mean(ends, 0)
    return float(low), float(high)


def unit_ceilings(noise: TrialNoise, parts: Sequence[Mask]) -> Floats:
    """Estimate each unit's correlation between its noiseless and its mean responses, averaged over some parts.

    That is √(1 − noise / total) within each part of the stimuli. A part can be too small to tell the variance of the
    signal, so that is pooled over the parts, except in a unit whose variance differs between them by Brown and
    Forsythe's test.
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
        return mean_of_present(np.sqrt(of_signal.clip(0) / (of_signal.clip(0) + of_noise)))


class NoisyCopies(NamedTuple):
    """One subject's distances, with copies that show how much of them is noise. Each array ends in the pairs."""

    measured: Floats
    adjusted: Floats
    """The distances without the repeats' baselines, and without the shrinking that noise causes."""
    halves: Iterable[Floats]
    """Draws of (2, pairs) copies of `adjusted`, whose noise is independent and twice as large, as in split halves."""
    kinds: Floats
    """A number for each pair. Pairs with the same number are about as noisy."""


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
    adjusted = copies.adjusted[pairs]
    by_kind = [np.flatnonzero(copies.kinds[pairs] == kind) for kind in np.unique(copies.kinds[pairs])]
    halves = [both[:, pairs] for both in copies.halves]
    reliabilities = np.array([[_reliability(adjusted[kind], both[:, kind]) for both in halves] for kind in by_kind])
    is_known = np.isfinite(reliabilities).all(1)
    if not is_known.any():
        return np.nan, np.nan
    noiseless = np.full((_N_DRAWS, len(pairs)), np.nan)
    for position in np.flatnonzero(is_known):
        kind = by_kind[position]
        reliability = float(reliabilities[position].mean().clip(0, 1))
        noiseless[:, kind] = draw_noiseless(adjusted[kind], reliability, _N_DRAWS, rng)
    ceiling = score(Pairs(noiseless, method), Pairs(copies.measured[None, pairs], method)).mean()
    # The drawn noise sways the estimate as the real noise has. Each draw's estimate is the root of its reliability.
    sizes = np.array([len(kind) for kind in by_kind])
    by_draw = np.average(np.sqrt(reliabilities[is_known].clip(0, 1)), 0, sizes[is_known])
    return max(0.0, float(ceiling)), float(by_draw.std(ddof=1))


def _reliability(whole: Floats, halves: Floats) -> float:
    """Estimate the share of some distances' variance that is signal, from two copies with twice their noise.

    The root of the halves' agreement is how well a half follows the signal. A half is `whole` with more noise, so
    dividing by how well it follows `whole` gives how well `whole` follows the signal.
    """
    rows = Pairs(np.vstack([whole, halves]), "pearson")
    (_, with_first, with_second), (_, _, agreement), _ = score(rows, rows)
    return float(agreement / max((with_first + with_second) / 2, 1e-9) ** 2)
