"""The cluster-based permutation test of Maris and Oostenveld (2007), on maps of layers × times.

A cell's *mass* is its statistic where that passes the threshold, and 0 elsewhere. Cells with a mass that touch along a
side form a cluster. The maps of all flips or shuffles would not fit in memory, so they come one time after the other.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri, stdtrit

from invariscope.stats.arrays import Floats, Integers, Mask

LEAST_SUBJECTS_FOR_FLIPS = 6
"""Five subjects have 32 patterns of signs, which leaves hardly any room below p = 0.05."""
THRESHOLD_P = 0.05


class Clusters(NamedTuple):
    """The clusters of one map, from the heaviest."""

    numbers: Integers
    """For each (layer, time), the number of its cluster, from 1. It is 0 outside all."""
    masses: Floats
    p: Floats

    @classmethod
    def of(cls, cell_masses: Floats, largest: Floats) -> "Clusters":
        """Find the clusters of a (layers, times) map, and set each against the `largest` mass of each flip."""
        labels, count = scipy.ndimage.label(cell_masses > 0)
        masses = np.bincount(labels.ravel(), cell_masses.ravel(), count + 1)[1:].astype(float)
        order = np.argsort(-masses, kind="stable")
        n_smaller = np.searchsorted(np.sort(largest), masses[order] * (1 - 1e-9))  # which allows for rounding
        return cls(np.r_[0, 1 + np.argsort(order)][labels], masses[order], (len(largest) - n_smaller) / len(largest))

    @property
    def is_clear(self) -> Mask:
        """Whether each cell lies in a cluster with p < 0.05."""
        return np.asarray(np.r_[False, self.p < 0.05][self.numbers])


class GrowingClusters:
    """Follows the clusters of one map under each flip or shuffle, as its times come. The first is the observed one.

    Attributes:
        largest: for each flip or shuffle, the mass of its heaviest cluster so far.
        observed: for each time so far, the observed mass of each layer.
    """

    def __init__(self, n_rows: int, n_layers: int) -> None:
        self.largest = np.zeros(n_rows)
        self.observed: list[Floats] = []
        self._cluster_of_cell = np.full(n_rows * n_layers, -1)  # at the last time
        self._masses = np.zeros(0)

    def add(self, cell_masses: Floats) -> None:
        """Take the (flips, layers) masses of the next time. A time without data has zeros."""
        n_layers = cell_masses.shape[1]
        self.observed.append(cell_masses[0].copy())
        cells = np.flatnonzero(cell_masses)
        # Neighbouring layers form a run, and a run joins each cluster of the last time that it touches.
        starts_run = (np.diff(cells, prepend=-2) > 1) | (cells % n_layers == 0)
        runs = np.cumsum(starts_run) - 1
        n_runs = int(starts_run.sum())
        earlier = self._cluster_of_cell[cells]
        ends = runs[earlier >= 0], n_runs + earlier[earlier >= 0]
        links = scipy.sparse.csr_array((np.ones(len(ends[0])), ends), (n_runs + len(self._masses),) * 2)
        joined = connected_components(links, directed=False)[1]
        masses = np.bincount(joined, np.r_[np.bincount(runs, cell_masses.ravel()[cells]), self._masses])
        still_open, of_runs = np.unique(joined[:n_runs], return_inverse=True)
        self._masses = masses[still_open].astype(float)
        self._cluster_of_cell.fill(-1)
        self._cluster_of_cell[cells] = of_runs[runs]
        # A cluster only gains mass, so its final one is the greatest that it ever has.
        np.maximum.at(self.largest, cells[starts_run] // n_layers, self._masses[of_runs])


def sign_flips(n_subjects: int, permutations: int, seed: int) -> Floats:
    """Give (flips, subjects) signs, of which the first row flips none. All patterns are taken if they are so few."""
    if 2**n_subjects <= permutations + 1:
        return np.array(list(itertools.product([1.0, -1.0], repeat=n_subjects)))
    drawn = np.random.default_rng([seed, n_subjects]).choice([1.0, -1.0], (permutations, n_subjects))
    return np.vstack([np.ones(n_subjects), drawn])


def masses_of_t(values: Floats, signs: Floats) -> Floats:
    """Give the (flips, layers) t of (subjects, layers) values where it passes the one-sided threshold, and else 0.

    A subject whose value is NaN does not count in that cell.
    """
    counts = np.isfinite(values).sum(0)
    known = np.nan_to_num(values)
    lengths = np.sqrt(counts * np.square(known).sum(0))
    # A flip leaves the sum of squares as it is. So t rises with the cosine between the signs and the values.
    cosines = signs @ (known / np.where((counts > 1) & (lengths > 0), lengths, np.inf))
    degrees = np.maximum(counts - 1, 1)
    threshold = stdtrit(degrees, 1 - THRESHOLD_P)
    cells = np.flatnonzero(cosines > threshold / np.sqrt(degrees + threshold**2))
    passing = cosines.ravel()[cells]
    masses = np.zeros(cosines.shape)
    masses.ravel()[cells] = passing * np.sqrt(degrees[cells % len(degrees)] / (1 - passing**2).clip(1e-12))
    return masses


def masses_of_z(standardised: Floats) -> Floats:
    """Keep standardised scores where they pass the one-sided threshold of 1.645, and give 0 elsewhere."""
    return np.where(standardised > ndtri(1 - THRESHOLD_P), standardised, 0)


def fishers_z(correlations: Floats) -> Floats:
    return np.asarray(np.arctanh(correlations.clip(-1 + 1e-12, 1 - 1e-12)))
