"""The distances between all pairs of stimuli (an RDM), ranked once and kept small, on the CPU or on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from invariscope.stats.arrays import Floats, Mask
from invariscope.stats.condensed import parts_of, values_at_once
from invariscope.stats.devices import CPU, Array, Device, beside, device_of, namespace, on_device, on_host
from invariscope.stats.methods import METHODS
from invariscope.stats.similarity import Pairs, score

_MOST_IN_FLOAT64 = 2**17
"""More pairs than these are kept in float32. That holds every rank of 4,000 stimuli, and others to seven digits."""


class Rdm(NamedTuple):
    """One representation's distances, in the form in which one method correlates them."""

    values: Array
    """For each pair, its rank less the mean rank, or for `pearson` its z-score. A pair that is missing has 0.

    A method that takes whole matrices keeps the distances themselves, on the CPU.
    """
    spread: float
    """The standard deviation of those values. It is NaN if they are all equal."""
    present: Mask | None
    """Which pairs have a value. It is None if all do."""
    method: str

    @classmethod
    def of(cls, distances: Floats, method: str, device: Device = CPU) -> Self:
        """Prepare distances, which have NaN for a missing pair. Their array is used up."""
        is_missing = np.isnan(distances)
        present = ~is_missing if is_missing.any() else None
        if METHODS[method].form:
            return cls(np.nan_to_num(distances, copy=False), 1, present, method)
        known = on_device(distances if present is None else distances[present], device)
        xp = namespace(known)
        dtype = xp.float64 if len(distances) <= _MOST_IN_FLOAT64 else xp.float32
        values, spread = (_z_scores if method == "pearson" else _centred_ranks)(known, dtype)
        if present is not None:
            known = values
            values = xp.zeros(len(present), dtype=dtype, device=known.device)
            values[beside(known, present)] = known
        return cls(values, spread or np.nan, present, method)

    @classmethod
    def of_rows(cls, distances: Floats, method: str, device: Device = CPU) -> list[Self]:
        """Prepare each row of (rows, pairs) distances, and leave those as they are."""
        return [cls.of(np.array(row, float), method, device) for row in distances]

    @property
    def n_pairs(self) -> int:
        return len(self.values) if self.present is None else int(np.count_nonzero(self.present))

    @property
    def pattern(self) -> bytes:
        """A key that RDMs with the same pairs share."""
        return b"" if self.present is None else np.packbits(self.present).tobytes()

    def n_shared_pairs(self, other: Self) -> int:
        """Count the pairs that both have."""
        if self.present is None or other.present is None:
            return min(self.n_pairs, other.n_pairs)
        return int(np.count_nonzero(self.present & other.present))

    def presence(self, pairs: slice = slice(None)) -> Array:
        """Give 1 for each of a range of the pairs that it has, and 0 for the others."""
        xp = namespace(self.values)
        if self.present is None:
            return xp.ones_like(self.values[pairs])
        return xp.astype(beside(self.values, self.present[pairs]), self.values.dtype)

    def as_row(self) -> Floats:
        """Give a copy of the values in NumPy, with NaN for the missing pairs. They correlate as the distances do."""
        row = on_host(self.values).astype(float)
        if self.present is not None:
            row[~self.present] = np.nan
        return row

    def among(self, present: Mask | None) -> Self:
        """Keep only those of its pairs that are also marked here, and rank them among themselves."""
        if present is None or (self.present is not None and not (self.present & ~present).any()):
            return self
        row = self.as_row()
        row[~present] = np.nan
        return self.of(row, self.method, device_of(self.values))

    def without_gaps(self, present: Mask) -> Self:
        """Cut out the pairs that are not marked, as if their stimuli had never been shown."""
        return self.of(self.as_row()[present], self.method, device_of(self.values))


def by_pattern(rdms: Sequence[Rdm]) -> list[list[int]]:
    """Group the positions of some RDMs by which pairs they have."""
    groups: dict[bytes, list[int]] = {}
    for position, rdm in enumerate(rdms):
        groups.setdefault(rdm.pattern, []).append(position)
    return list(groups.values())


def as_pairs(rdms: Sequence[Rdm], keeps_bytes: int = 0) -> Pairs:
    return Pairs(np.array([rdm.as_row() for rdm in rdms]), rdms[0].method, keeps_bytes)


def correlate(left: Sequence[Rdm], right: Sequence[Rdm]) -> Floats:
    """Score each left RDM against each right one, on the pairs that both have. With under 3 of those, give NaN."""
    if left[0].method == "kendall":
        return score(as_pairs(left), as_pairs(right))
    scores = np.full((len(left), len(right)), np.nan)
    for rows in by_pattern(left):
        for columns in by_pattern(right):
            down = [left[row].among(right[columns[0]].present) for row in rows]
            across = [right[column].among(left[rows[0]].present) for column in columns]
            if down[0].n_pairs >= 3:
                spreads = np.outer([rdm.spread for rdm in down], [rdm.spread for rdm in across])
                products = inner_products(*([rdm.values for rdm in side] for side in (down, across)))
                scores[np.ix_(rows, columns)] = products / spreads / down[0].n_pairs
    return scores.clip(-1, 1)


def inner_products(left: Sequence[Array], right: Sequence[Array]) -> Floats:
    """Compute the inner product of each left with each right vector in float64, without a float64 copy of any."""
    xp = namespace(left[0])
    step = max(2**12, values_at_once(left[0]) // (len(left) + len(right)))
    total = 0
    for start in range(0, len(left[0]), step):
        down, across = (xp.stack([each[start : start + step] for each in side]) for side in (left, right))
        total = total + xp.astype(down, xp.float64) @ xp.astype(across, xp.float64).T
    return on_host(total)


def _z_scores(values: Array, dtype: object) -> tuple[Array, float]:
    """Standardise float64 values in place, and give them in that dtype with their spread, which is 1 or else 0."""
    xp = namespace(values)
    if not len(values) or xp.min(values) == xp.max(values):
        return xp.zeros(len(values), dtype=dtype, device=values.device), 0
    values -= xp.mean(values)
    values /= xp.sqrt(values @ values / len(values))
    return xp.astype(values, dtype), 1


def _centred_ranks(values: Array, dtype: object) -> tuple[Array, float]:
    """Rank float64 values with ties averaged, and take off the mean rank. Also give the ranks' standard deviation.

    Sorting plain integers is several times faster than finding the order of floats. So each value is overwritten by an
    integer that sorts as it does, and whose lowest bits hold its position. That leaves at least 24 bits of its digits.
    """
    xp = namespace(values)
    count = len(values)
    bits = count.bit_length()
    values += 0.0  # which turns −0 into 0
    packed = values.view(xp.int64)
    for part in parts_of(packed):
        keys = packed[part]
        keys = xp.where(keys < 0, keys ^ (2**63 - 1), keys)  # the bits of negative floats run backwards
        packed[part] = keys >> bits << bits | xp.arange(part.start, part.start + len(keys), device=keys.device)
    if xp is np:
        packed.sort()  # in place
    else:
        packed = xp.sort(packed)
    ranks = xp.empty(count, dtype=dtype, device=values.device)
    squares = 0.0
    for part in parts_of(packed):
        keys = packed[part] >> bits
        # A run of equal values may reach into the parts before and after this one.
        ends = xp.searchsorted(packed, xp.stack([keys[0], keys[-1] + 1]) << bits)
        is_new = keys[1:] != keys[:-1]
        edges = xp.concat([ends[:1], xp.nonzero(is_new)[0] + part.start + 1, ends[1:]])
        of_runs = xp.astype(edges[:-1] + edges[1:] - count, xp.float64) / 2
        centred = (
            of_runs
            if len(of_runs) == len(keys)
            else of_runs[xp.cumulative_sum(xp.astype(is_new, xp.int64), include_initial=True)]
        )
        ranks[packed[part] & (2**bits - 1)] = xp.astype(centred, dtype)
        squares += float(centred @ centred)
    return ranks, (squares / max(1, count)) ** 0.5
