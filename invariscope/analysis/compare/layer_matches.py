"""Each layer's scores against some subjects' distances: on all stimuli, on subsets of them, and under shuffles."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from invariscope.analysis.compare.distances import LayerRdms, Obstacle, comparable
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.predictors import predictors_of
from invariscope.errors import InputError, series
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.stats import partial, resampling
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import halves
from invariscope.stats.matrix_scores import matrix_scores
from invariscope.stats.rdms import Rdm, by_pattern, correlate
from invariscope.stats.shuffling import ShuffledScores, are_rotations
from invariscope.stats.subsets import MOST_RESCORED, LayersOnSubsets, SubsetScores
from invariscope.store.records import Key

_PAIRS_AT_ONCE = 2**23
"""A batch of layers has at most so many pairs in all, so that a killed command loses only seconds."""
_MOST_KEPT_BYTES = 2**29
"""The most that the layers' ranks on subsets may take between two areas or times."""


class Match(NamedTuple):
    """One layer's match to one area. All arrays but `shuffles` begin with the axis of the subjects."""

    scores: SubsetScores
    n_pairs: Integers
    shuffles: Floats
    """The mean score, as observed and then under each shuffle."""
    chance: Floats | None = None
    """The mean under the shuffles, for a method that is above 0 for unrelated data."""
    partial: SubsetScores | None = None
    shares: Floats | None = None
    """Of the variance: what only the layer, both, and only the other predictors explain."""


class LayerMatches:
    """Matches the layers to one area or time after the other, and keeps for the next what it has found of the layers.

    Attributes:
        codes: the category of each stimulus that the brain data have.
        strata: for each case that the jackknife leaves out, the number of its stratum.
        are_rotated: whether the shuffles are rotations.
        predictors: what `--beyond` names.
    """

    def __init__(self, layers: Representations, brain: BrainData, options: CompareOptions) -> None:
        self._layers = layers
        self._options = options
        self.codes = layers.stimuli.codes[brain.positions] if brain.rows_are == "image" else brain.positions
        self._rdms = LayerRdms(layers, options, brain.rows_are, brain.positions)
        by_category = options.level == "image" and options.leave_out == "categories"
        cases = self.codes if by_category else np.arange(self._rdms.n_stimuli)
        self._cases = np.unique(cases, return_inverse=True)[1]
        # A method that takes whole matrices has no derivatives to stand in for its many subsets.
        is_grouped = options.method_used.form and self._cases.max() >= MOST_RESCORED
        if is_grouped:
            self._cases = resampling.jackknife_groups(self._cases, options.seed)
        self.strata = np.zeros(self._cases.max() + 1, int)
        if options.level == "image" and not (by_category or is_grouped):
            self.strata = resampling.strata_of(self.codes)
        self._halves = halves(self.strata, options.seed)
        if options.leave_out == "subjects":  # the stimuli are given, so only the subjects are split
            self._halves = [np.full(len(self.strata), True) for _ in self._halves]
        spare_bytes = layers.work.spare_bytes if brain.times or len(brain.by_area) > 1 or options.beyond else 0
        self._bytes_of_rdms = spare_bytes // 2 if brain.times or len(brain.by_area) > 1 else 0
        self._bytes_of_a_layer = min(_MOST_KEPT_BYTES, spare_bytes // 4) // max(1, len(layers.with_matrices))
        n_times = len(brain.at_times) or 1
        self._shuffling = options.permutations, options.seed, n_times
        self.are_rotated = options.method in ("spearman", "pearson") and are_rotations(
            self._rdms.n_stimuli, options.permutations, n_times
        )
        self._on_subsets: dict[tuple[Key, ...], LayersOnSubsets] = {}
        self.predictors = predictors_of(options.beyond or (), layers)
        self._others = self._rdms_of_predictors()

    def of(self, step: str, subjects: Sequence[Rdm]) -> dict[Key, Match]:
        """Match each layer that can be compared to some subjects. `step` is a name that no other area has."""
        work = self._layers.work
        match_alike = self._by_matrices(subjects) if self._options.method_used.form else self._by_pairs(subjects)

        def compute(layers: Sequence[Representation]) -> list[Match | Obstacle]:
            """Match a batch of layers, which share the making of the shuffles."""
            read = {layer.key: self._rdms.of(layer, self._bytes_of_rdms) for layer in layers}
            rdms = {key: each for key, each in read.items() if isinstance(each, Rdm)}
            keys = list(rdms)
            found: dict[Key, Match | Obstacle] = {key: each for key, each in read.items() if isinstance(each, str)}
            for positions in by_pattern(list(rdms.values())):
                alike = {keys[position]: rdms[keys[position]] for position in positions}
                n_pairs = np.array([rdms[keys[positions[0]]].n_shared_pairs(subject) for subject in subjects])
                found |= dict(zip(alike, match_alike(alike, n_pairs), strict=True))
            return [found[key] for key in read]

        bytes_a_pair = 400 if self._options.method_used.form else 64
        at_once = min(_PAIRS_AT_ONCE, work.spare_bytes // bytes_a_pair) // self._rdms.n_pairs
        by_layer = work.each(step, self._layers.with_matrices, compute, at_once, [Match, SubsetScores])
        results = {layer.key: result for layer, result in by_layer}
        comparable(results, {key: result for key, result in results.items() if isinstance(result, str)})
        return {key: result for key, result in results.items() if isinstance(result, Match)}

    def _by_pairs(self, subjects: Sequence[Rdm]) -> Callable[[dict[Key, Rdm], Integers], list[Match]]:
        """Make the function that correlates layers which have the same pairs with these subjects."""
        shuffled_for_all_pairs = cache(lambda: ShuffledScores(subjects, *self._shuffling))
        others = _OtherPredictors(self._others, subjects, lambda rdms: LayersOnSubsets(rdms, self._cases, self._halves))

        def match(alike: dict[Key, Rdm], n_pairs: Integers) -> list[Match]:
            """Match them. Layers that left images out are tested on the images that they have."""
            rdms = list(alike.values())
            if (present := rdms[0].present) is None:
                shuffles = shuffled_for_all_pairs().of(rdms)
            else:
                shuffled = ShuffledScores([each.without_gaps(present) for each in subjects], *self._shuffling)
                shuffles = shuffled.of([each.without_gaps(present) for each in rdms])
            on_subsets = self._subsets_of(alike)
            scores = on_subsets.scores(subjects)
            matches = [Match(scores.of_layer(n), n_pairs, shuffles[:, n]) for n in range(len(rdms))]
            if not self._others:
                return matches
            partials, shares = others.taken_out(rdms[0], on_subsets, scores)
            return [each._replace(partial=partials.of_layer(n), shares=shares[n]) for n, each in enumerate(matches)]

        return match

    def _by_matrices(self, subjects: Sequence[Rdm]) -> Callable[[dict[Key, Rdm], Integers], list[Match]]:
        """Make that function for a method that takes whole matrices."""
        options = self._options
        n_cases = len(self.strata)
        # An empty subset has no score, and so gives no interval.
        without_one = ~np.eye(n_cases, dtype=bool) & options.method_used.has_jackknife
        subsets = list(np.vstack([without_one, self._halves])[:, self._cases])

        def match(alike: dict[Key, Rdm], n_pairs: Integers) -> list[Match]:
            """Score every subset and every shuffle anew."""
            found = matrix_scores(
                [*alike.values()], subjects, options.neighbours_used, subsets, options.permutations, options.seed
            )
            return [
                Match(
                    SubsetScores(whole, *np.split(on_subsets, [n_cases], -1)),
                    n_pairs,
                    np.r_[whole.mean(), shuffled.mean(0)],
                    shuffled.mean(1) if options.method_used.has_chance else None,
                )
                for whole, on_subsets, shuffled in zip(*found, strict=True)
            ]

        return match

    def _subsets_of(self, rdms: dict[Key, Rdm]) -> LayersOnSubsets:
        """Set up some layers for scoring on subsets, or take them from the last area or time."""
        if (keys := tuple(rdms)) in self._on_subsets:
            return self._on_subsets[keys]
        found = LayersOnSubsets([*rdms.values()], self._cases, self._halves, len(keys) * self._bytes_of_a_layer)
        if found.keeps_ranks:
            self._on_subsets[keys] = found
        return found

    def _rdms_of_predictors(self) -> list[Rdm]:
        """Read what `--beyond` names. Refuse predictors that have no distances, or that repeat each other."""
        rdms = []
        for predictor in self.predictors:
            rdm = self._rdms.of(self._layers.by_key[predictor.key])
            if not isinstance(rdm, Rdm) or rdm.present is not None:
                cause = "all its distances are equal" if rdm == "constant" else "some image has no distances in it"
                raise InputError(f"--beyond {predictor.name} cannot be taken out, since {cause}. Leave it out.")
            rdms.append(rdm)
        if rdms and (repeating := partial.repeating(correlate(rdms, rdms))):
            names = series(self.predictors[position].name for position in repeating)
            raise InputError(
                f"--beyond: {names} repeat each other, since one's distances follow from the rest. Leave one out."
            )
        return rdms


class _OtherPredictors:
    """Takes some predictors out of the layers' and the subjects' distances, on the pairs that both have."""

    def __init__(
        self, others: Sequence[Rdm], subjects: Sequence[Rdm], on_subsets: Callable[[Sequence[Rdm]], LayersOnSubsets]
    ) -> None:
        self._others = others
        self._subjects = subjects
        self._on_subsets = on_subsets
        self._of_subjects: dict[tuple[bytes, int], tuple[Floats, Floats]] = {}

    def taken_out(self, like: Rdm, layers: LayersOnSubsets, plain: SubsetScores) -> tuple[SubsetScores, Floats]:
        """Give the partial scores of layers with the pairs of `like`, and their (layers, subjects, 3) shares."""
        correlations = plain.joined()
        partials = np.empty(correlations.shape)
        shares = np.empty((*plain.whole.shape, 3))
        for columns in by_pattern(self._subjects):
            alike = [self._subjects[column] for column in columns]
            others = [each.among(like.present).among(alike[0].present) for each in self._others]
            if (key := (like.pattern, columns[0])) not in self._of_subjects:
                both = self._on_subsets(others).scores([*alike, *others]).joined()
                self._of_subjects[key] = both[:, : len(alike)], both[:, len(alike) :]
            found = partial.beyond(correlations[:, columns], layers.scores(others).joined(), *self._of_subjects[key])
            partials[:, columns] = found.partial
            shares[:, columns] = np.stack(found[1:], -1)[:, :, 0]
        n_cases = plain.left_out.shape[-1]
        return SubsetScores(partials[..., 0], *np.split(partials[..., 1:], [n_cases], -1)), shares
