"""Each layer's scores against some subjects' distances: on all stimuli, on subsets of them, and under shuffles."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from invariscope.analysis.compare.distances import LayerRdms, Obstacle, comparable
from invariscope.analysis.compare.options import CompareOptions
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.stats import resampling
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import halves
from invariscope.stats.rdms import Rdm, by_pattern
from invariscope.stats.shuffling import ShuffledScores, are_rotations
from invariscope.stats.subsets import LayersOnSubsets
from invariscope.store.records import Key

_PAIRS_AT_ONCE = 2**23
"""A batch of layers has at most so many pairs in all, so that a killed command loses only seconds."""
_MOST_KEPT_BYTES = 2**29
"""The most that the layers' ranks on subsets may take between two areas or times."""


class Match(NamedTuple):
    """One layer's match to one area. The first four arrays begin with the axis of the subjects."""

    whole: Floats
    left_out: Floats
    on_halves: Floats
    n_pairs: Integers
    shuffles: Floats
    """The mean score, as observed and then under each shuffle."""


class LayerMatches:
    """Matches the layers to one area or time after the other, and keeps for the next what it has found of the layers.

    Attributes:
        codes: the category of each stimulus that the brain data have.
        strata: for each case that the jackknife leaves out, the number of its stratum.
        are_rotated: whether the shuffles are rotations.
    """

    def __init__(self, layers: Representations, brain: BrainData, options: CompareOptions) -> None:
        self._layers = layers
        self.codes = layers.stimuli.codes[brain.positions] if brain.rows_are == "image" else brain.positions
        self._rdms = LayerRdms(layers, options.level, options.method, brain.rows_are, brain.positions)
        by_category = options.level == "image" and options.leave_out == "categories"
        cases = self.codes if by_category else np.arange(self._rdms.n_stimuli)
        self._cases = np.unique(cases, return_inverse=True)[1]
        self.strata = np.zeros(self._cases.max() + 1, int)
        if options.level == "image" and not by_category:
            self.strata = resampling.strata_of(self.codes)
        self._halves = halves(self.strata, options.seed)
        if options.leave_out == "subjects":  # the stimuli are given, so only the subjects are split
            self._halves = [np.full(len(self.strata), True) for _ in self._halves]
        spare_bytes = layers.work.spare_bytes if brain.times or len(brain.by_area) > 1 else 0
        self._bytes_of_rdms = spare_bytes // 2
        self._bytes_of_a_layer = min(_MOST_KEPT_BYTES, spare_bytes // 4) // max(1, len(layers.with_matrices))
        n_times = len(brain.at_times) or 1
        self._shuffling = options.permutations, options.seed, n_times
        self.are_rotated = options.method != "kendall" and are_rotations(
            self._rdms.n_stimuli, options.permutations, n_times
        )
        self._on_subsets: dict[tuple[Key, ...], LayersOnSubsets] = {}

    def of(self, step: str, subjects: Sequence[Rdm]) -> dict[Key, Match]:
        """Match each layer that can be compared to some subjects. `step` is a name that no other area or time has."""
        work = self._layers.work
        shuffled_for_all_pairs = cache(lambda: ShuffledScores(subjects, *self._shuffling))

        def shuffles_of(rdms: Sequence[Rdm]) -> Floats:
            """Test layers that have the same pairs.

            Those that left images out are tested on the images that they have.
            """
            if (present := rdms[0].present) is None:
                return shuffled_for_all_pairs().of(rdms)
            shuffled = ShuffledScores([each.without_gaps(present) for each in subjects], *self._shuffling)
            return shuffled.of([each.without_gaps(present) for each in rdms])

        def compute(layers: Sequence[Representation]) -> list[Match | Obstacle]:
            """Match a batch of layers, which share the making of the shuffles."""
            read = {layer.key: self._rdms.of(layer, self._bytes_of_rdms) for layer in layers}
            rdms = {key: each for key, each in read.items() if isinstance(each, Rdm)}
            keys = list(rdms)
            found: dict[Key, Match | Obstacle] = {key: each for key, each in read.items() if isinstance(each, str)}
            for positions in by_pattern(list(rdms.values())):
                alike = {keys[position]: rdms[keys[position]] for position in positions}
                n_pairs = np.array([rdms[keys[positions[0]]].n_shared_pairs(subject) for subject in subjects])
                on_subsets = self._subsets_of(alike).scores(subjects)
                for key, *scores, shuffles in zip(alike, *on_subsets, shuffles_of([*alike.values()]).T, strict=True):
                    found[key] = Match(scores[0], scores[1], scores[2], n_pairs, shuffles)
            return [found[key] for key in read]

        at_once = min(_PAIRS_AT_ONCE, work.spare_bytes // 64) // self._rdms.n_pairs
        results = {
            layer.key: result
            for layer, result in work.each(step, self._layers.with_matrices, compute, at_once, [Match])
        }
        comparable(results, {key: result for key, result in results.items() if isinstance(result, str)})
        return {key: result for key, result in results.items() if isinstance(result, Match)}

    def _subsets_of(self, rdms: dict[Key, Rdm]) -> LayersOnSubsets:
        """Set up some layers for scoring on subsets, or take them from the last area or time."""
        if (keys := tuple(rdms)) in self._on_subsets:
            return self._on_subsets[keys]
        found = LayersOnSubsets([*rdms.values()], self._cases, self._halves, len(keys) * self._bytes_of_a_layer)
        if found.keeps_ranks:
            self._on_subsets[keys] = found
        return found
