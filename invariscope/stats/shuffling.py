"""Statistics of RDMs under shuffles of the stimuli. Every test of one analysis gets the same shuffles from its seed."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.fft

from invariscope.io.progress import progress
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.condensed import side_of, square_of, values_at_once
from invariscope.stats.devices import Array, beside, namespace, on_host
from invariscope.stats.rdms import Rdm, as_pairs, by_pattern
from invariscope.stats.similarity import tau_a

_VALUES_AT_ONCE = 10_000_000
_ROTATED_FROM = 300_000_000
"""With more shuffles × pairs × times than this, the shuffles are rotations."""


def are_rotations(n_stimuli: int, permutations: int, n_times: int = 1) -> bool:
    """Say whether so many shuffles of so many stimuli are made as rotations. See `ShuffledSums`."""
    return (permutations + 1) * n_stimuli * (n_stimuli - 1) // 2 * n_times > _ROTATED_FROM


def shuffled_pairs(count: int, permutations: int, seed: int, most: int = 1000) -> Iterator[Integers]:
    """Yield, in batches of (shuffles, pairs), which pair's value each pair gets when `count` stimuli are shuffled.

    The very first shuffle changes nothing, so there are 1 + `permutations` in all.
    """
    n_pairs = count * (count - 1) // 2
    place = square_of(np.arange(n_pairs, dtype=np.int32))
    above = np.triu(np.ones((count, count), bool), 1)
    rng = np.random.default_rng(seed)
    orders = itertools.chain([np.arange(count)], (rng.permutation(count) for _ in range(permutations)))
    size = max(1, min(most, _VALUES_AT_ONCE // n_pairs))
    for _ in progress(range(0, permutations + 1, size), "Permutations"):
        yield np.array([place[order].take(order, 1)[above] for order in itertools.islice(orders, size)])


class ShuffledSums:
    """Weighted sums over the pairs of stimuli, as observed and when the stimuli of the weights are shuffled.

    Few pairs are shuffled one shuffle at a time. With many, the N stimuli of both sides are put on a ring in one random
    order, and the weights' ring is turned by each of its N steps. One Fourier transform gives the sums for all those
    steps. Further rings of the weights, each in a new random order, give as many more as are wanted. Each step is a
    random shuffle, and the observed data are exchangeable with each, so the test stays exact (Hemerik and Goeman,
    2018).

    Args:
        weights: some vectors with a weight for each pair.
        permutations, seed: how many shuffles to draw, and from which seed.
        n_times: how often this test is going to be made, for a recording over time.
    """

    def __init__(self, weights: Sequence[Array], permutations: int, seed: int, n_times: int = 1) -> None:
        self._count = count = side_of(len(weights[0]))
        self._permutations = permutations
        self._seed = seed
        self._weights = [] if are_rotations(count, permutations, n_times) else list(weights)
        if not self._weights:
            rng = np.random.default_rng(seed)
            orders = [rng.permutation(count) for _ in range(math.ceil((permutations + 1) / count))]
            self._order = orders[0]
            self._chosen = np.r_[0, 1 + rng.permutation(len(orders) * count - 1)[:permutations]]
            self._spectra = [_stacked(list(_spectra_on_rings(each, orders))) for each in weights]

    def of(self, rows: Sequence[Array]) -> Floats:
        """Give the (1 + permutations, rows, weights) sums of some vectors, beginning with the observed ones."""
        if self._weights:
            return self._one_at_a_time(rows)
        return np.stack([self._by_rotations(row) for row in rows], 1)

    def _one_at_a_time(self, rows: Sequence[Array]) -> Floats:
        """Shuffle the weights, of which there are few, and multiply them with all rows at once."""
        xp = namespace(rows[0])
        stacked = xp.astype(xp.stack(list(rows)), xp.float64, copy=False).T
        weights = [xp.astype(each, xp.float64, copy=False) for each in self._weights]
        sums = []
        for sources in shuffled_pairs(self._count, self._permutations, self._seed):
            places = beside(stacked, sources)
            sums.append(np.stack([on_host(each[places] @ stacked) for each in weights], -1))
        return np.concatenate(sums)

    def _by_rotations(self, row: Array) -> Floats:
        """Give one row's (1 + permutations, weights) sums, as its circular cross-correlation with each ring."""
        xp = namespace(row)
        (own,) = _spectra_on_rings(row, [self._order])
        if self._count % 2 == 0:
            own[-1][:, -1] /= 2  # the pairs that lie opposite each other are there twice
        sums = []
        for of_weights in self._spectra:
            blocks = zip(own, of_weights, strict=True)
            by_ring = sum(xp.astype(xp.vecdot(ours, theirs), xp.complex128) for ours, theirs in blocks)
            sums.append(np.fft.irfft(on_host(by_ring), self._count).ravel()[self._chosen])
        return np.transpose(sums)


def _stacked(rings: list[list[Array]]) -> list[Array]:
    """Join the same block of all rings into one array, and free the rings' own blocks one after the other."""
    xp = namespace(rings[0][0])
    return [xp.stack([ring.pop(0) for ring in rings]) for _ in range(len(rings[0]))]


def _spectra_on_rings(pairs: Array, orders: Sequence[Integers]) -> Iterator[list[Array]]:
    """Put the stimuli on a ring in each order, and yield the Fourier transform of the pairs around it.

    A ring has a column for each distance along it, from 1 to N/2, whose row i is the pair of the ith stimulus with the
    one that lies so far ahead. Each transform is a list of (frequencies, columns) blocks.
    """
    xp = namespace(pairs)
    square = square_of(xp.astype(pairs, xp.float32, copy=False))
    count = len(square)
    half = count // 2
    step = max(1, values_at_once(pairs) // count)
    for order in orders:
        twice_around = beside(square, np.r_[order, order])
        ring = xp.empty((count, half), dtype=xp.float32, device=square.device)
        if xp is np:
            for row, stimulus in enumerate(order.tolist()):
                square[stimulus].take(twice_around[row + 1 : row + 1 + half], out=ring[row], mode="clip")
        else:
            ahead = xp.arange(1, half + 1, device=square.device)
            for start in range(0, count, step):
                rows = xp.arange(start, min(count, start + step), device=square.device)
                ring[start : start + step] = square[twice_around[rows, None], twice_around[rows[:, None] + ahead]]
        fft = scipy.fft if xp is np else xp.fft  # SciPy's takes several columns in one instruction
        yield [fft.rfft(ring[:, start : start + 4 * step], axis=0) for start in range(0, half, 4 * step)]


class ShuffledScores:
    """The mean score of layers over some subjects, as observed and under shuffles of the stimuli.

    The subjects may lack some pairs, and their gaps then move with each shuffle. The layers must have every pair.
    """

    def __init__(self, subjects: Sequence[Rdm], permutations: int, seed: int, n_times: int = 1) -> None:
        self._subjects = subjects
        self._permutations = permutations
        self._seed = seed
        if subjects[0].method == "kendall":
            return
        # Subjects with the same pairs share one vector of weights.
        groups = [[subjects[position] for position in members] for members in by_pattern(subjects)]
        self._n_pairs = np.array([group[0].n_pairs for group in groups])
        weights = [sum(rdm.values / (rdm.spread * len(subjects)) for rdm in group) for group in groups]
        self._has_gaps = any(rdm.present is not None for rdm in subjects)
        if self._has_gaps:
            weights += [group[0].presence() for group in groups]
        self._sums = ShuffledSums(weights, permutations, seed, n_times)

    def of(self, layers: Sequence[Rdm]) -> Floats:
        """Give the (1 + permutations, layers) scores, beginning with the observed ones."""
        if layers[0].method == "kendall":
            return self._taus(layers)
        spreads = np.array([layer.spread for layer in layers])
        if not self._has_gaps:
            return np.asarray(self._sums.of([layer.values for layer in layers])[..., 0] / spreads / self._n_pairs)
        z_scores = [layer.values / layer.spread for layer in layers]
        sums, of_squares = np.split(self._sums.of([*z_scores, *(each**2 for each in z_scores)]), 2, 1)
        products, totals = np.split(sums, 2, -1)
        variances = np.split(of_squares, 2, -1)[1] / self._n_pairs - (totals / self._n_pairs) ** 2
        return np.asarray((products / self._n_pairs / np.sqrt(np.where(variances > 1e-12, variances, np.nan))).sum(-1))

    def _taus(self, layers: Sequence[Rdm]) -> Floats:
        """Compute Kendall's tau anew under each shuffle, since it is no weighted sum."""
        left, right = as_pairs(layers), as_pairs(self._subjects)

        def taus(source: Integers) -> list[float]:
            """Compute each layer's mean under one shuffle of the subjects' pairs."""
            brains = [(has[source], levels[source]) for has, levels in zip(right.present, right.levels, strict=True)]
            return [float(np.mean([tau_a(own[has], other[has]) for has, other in brains])) for own in left.levels]

        batches = shuffled_pairs(side_of(left.values.shape[1]), self._permutations, self._seed, 10)
        return np.array([taus(source) for batch in batches for source in batch])
