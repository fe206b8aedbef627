"""Draws the values that may lie behind some noisy ones, by deconvolution with a mixture of normal distributions.

This is the one-dimensional case of the method of Bovy, Hogg and Roweis (2011).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from invariscope.stats.arrays import Floats

_MOST_COMPONENTS = 3
_N_BINS = 200
_N_STEPS = 200
_TINY = 1e-6
"""The least variance of a component, as a share of the values' variance."""


class _Mixture(NamedTuple):
    """A mixture of normal distributions. Each array has a number for each component."""

    weights: Floats
    means: Floats
    variances: Floats

    def log_densities(self, values: Floats) -> Floats:
        """Compute each component's weighted log density at each value, as (components, values), less a constant."""
        at_the_means = np.log(self.weights / np.sqrt(self.variances))
        return np.asarray(at_the_means[:, None] - (values - self.means[:, None]) ** 2 / (2 * self.variances)[:, None])


def draw_noiseless(measured: Floats, reliability: float, n_draws: int, rng: np.random.Generator) -> Floats:
    """Draw noiseless values for the measured ones, as (draws, values).

    `reliability` is the share of the measured values' variance that is no noise. The noise is taken to be normal.
    """
    values = (measured - measured.mean()) / measured.std()
    noise = 1 - reliability
    counts, edges = np.histogram(values, _N_BINS)
    centres = ((edges[:-1] + edges[1:]) / 2)[counts > 0]
    counts = counts[counts > 0].astype(float)
    fits = [_fit(centres, counts, n_components, noise) for n_components in range(1, _MOST_COMPONENTS + 1)]
    mixture = min(fits, key=lambda fit: _bayesian_information_criterion(fit, centres, counts))
    shape = n_draws, len(values)
    component = (mixture.log_densities(values).T + rng.gumbel(size=(*shape, len(mixture.means)))).argmax(2)
    means = mixture.means[component]
    share_of_signal = (1 - noise / mixture.variances)[component]
    drawn = means + share_of_signal * (values - means) + np.sqrt(share_of_signal * noise) * rng.standard_normal(shape)
    return np.asarray(measured.mean() + measured.std() * drawn)


def draw_normal_noiseless(measured: Floats, reliabilities: Floats, rng: np.random.Generator) -> Floats:
    """Draw noiseless values from one normal distribution, as (reliabilities, values). All rows share their luck."""
    shares = reliabilities[:, None]
    luck = measured.std() * rng.standard_normal(len(measured))
    return np.asarray(measured.mean() + shares * (measured - measured.mean()) + np.sqrt(shares * (1 - shares)) * luck)


def _fit(values: Floats, counts: Floats, n_components: int, noise: float) -> _Mixture:
    """Fit a mixture to a histogram of standardised values, by EM. No component is narrower than the noise."""
    quantiles = values[np.searchsorted(counts.cumsum(), (np.arange(n_components) + 0.5) / n_components * counts.sum())]
    mixture = _Mixture(np.full(n_components, 1 / n_components), quantiles, np.ones(n_components))
    for _ in range(_N_STEPS if n_components > 1 else 1):
        shares = np.exp(mixture.log_densities(values)) + 1e-300
        shares *= counts / shares.sum(0)
        sizes = shares.sum(1) + _TINY
        means = shares @ values / sizes
        variances = np.vecdot((values - means[:, None]) ** 2, shares) / sizes
        mixture = _Mixture(sizes / sizes.sum(), means, np.maximum(variances, noise + _TINY))
    return mixture


def _bayesian_information_criterion(mixture: _Mixture, values: Floats, counts: Floats) -> float:
    """Weigh how well a mixture fits a histogram against its number of parameters. Lower is better."""
    return float(
        3 * len(mixture.means) * np.log(counts.sum()) - 2 * counts @ logsumexp(mixture.log_densities(values), 0)
    )
