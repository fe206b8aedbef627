"""Layers against brain data: how well each layer's distances between stimuli match each brain area's."""

from collections.abc import Sequence

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA, generalises_to
from invariscope.analysis.compare.best_layers import TIES, best_layers
from invariscope.analysis.compare.distances import distances_of
from invariscope.analysis.compare.options import RSA_CITATION, CompareOptions
from invariscope.errors import InputError, counted, notify, some
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.halves import HALVINGS, noisy_matrices
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores import shuffles
from invariscope.scores.descriptions import Caption, Reference, ScoreTable, Statistic
from invariscope.scores.ranking import by_halves_in_words, held_out_by_halves, ties_with_best
from invariscope.scores.scores import Scores
from invariscope.stats import ceilings, resampling
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import halves, on_halves_of_subjects
from invariscope.stats.estimates import LEAST_SUBJECTS, Estimate
from invariscope.stats.invariance import block_means
from invariscope.stats.similarity import Pairs, is_constant, upper
from invariscope.stats.subsets import MOST_RESCORED, subset_scores
from invariscope.store.records import WHOLE, Key

_TABLE = ScoreTable(
    "comparison",
    "Match to the brain",
    "The interval speaks of new data. The p-values in the table speak of these images, so the two can disagree.",
    columns=(
        *(*Key._fields, "group", "score", "ci_low", "ci_high", "ceiling_low", "ceiling_high"),
        *("p", "p_adjusted", "p_family", "ceiling_repeats", "depth", "ties_best"),
    ),
    figure="brain",
)
_SUBJECT_COLUMNS = (*Key._fields, "group", "subject", "score", "n_pairs", "depth", "ci_low", "ci_high")
_QUESTION = "How like the brain is each model?"
_NO_CEILING = "There is no noise ceiling: it takes enough repeats in every subject, or subjects with the same pairs."
_CEILING_MARGIN = 0.08
"""A ceiling from the repeats is given only if its 95% margin of error is at most this."""
_SHARED_PAIRS = 0.9
"""The share of each subject's pairs that all subjects must have, for their ranks to be pooled."""


class BrainMatch:
    """Every layer's distances between the stimuli that the brain data have, to be set against each area in turn."""

    def __init__(self, layers: Representations, brain: BrainData, options: CompareOptions) -> None:
        self._models = layers.models
        self._brain = brain
        self._options = options
        self._depths = layers.depths
        self.codes = layers.stimuli.codes[brain.positions] if brain.rows_are == "image" else brain.positions
        self._keys, self._n_stimuli, distances = distances_of(layers, options.level, brain.rows_are, brain.positions)
        self._layers = Pairs(distances, options.method)
        by_category = options.level == "image" and options.leave_out == "categories"
        _, self._cases = np.unique(self.codes if by_category else np.arange(self._n_stimuli), return_inverse=True)
        self._strata = np.zeros(self._cases.max() + 1, int)
        if options.level == "image" and not by_category:
            self._strata = resampling.strata_of(self.codes)
        self._scores: list[Scores] = []
        self._subject_rows: list[Row] = []

    def findings(self) -> Findings:
        """Give the scores of all areas that were added."""
        scores = Scores.stack(self._scores)
        ties = [TIES] if any(len(model.matrix_keys()) > 1 for model in self._models) else []
        return Findings(
            [scores],
            tables={"subjects": self._subject_rows},
            methods=_methods(scores.slices(), self._brain, self._options),
            statistics_methods=[*_statistics_methods(scores, self._brain, self._options, self.codes), *ties],
            citations=_citations(scores.slices()),
        ).then(best_layers(self._scores, self._models))

    def add(self, members: Sequence[RecordedArea]) -> None:
        """Score each layer against each subject of one area, with intervals, noise ceilings and tests."""
        name = members[0].recording.area
        options = self._options
        keys = self._keys
        members, subjects = self._usable(name, members)
        masks = halves(self._strata, options.seed)
        if options.leave_out == "subjects":  # the stimuli are given, so only the subjects are split
            masks = [np.full(len(self._strata), True) for _ in masks]
        by_chunk = [subset_scores(chunk, subjects, self._cases, masks) for chunk in self._layers.in_chunks()]
        by_subject, left_out, on_halves = (np.concatenate(parts) for parts in zip(*by_chunk, strict=True))
        left_out = resampling.within_strata(left_out, self._strata)
        degrees = len(self._strata) - len(np.unique(self._strata))
        estimates = {}
        for key, values, without, present in zip(keys, by_subject, left_out, self._layers.present, strict=True):
            estimates[key] = Estimate.of_subjects(values, without, degrees)
            if options.leave_out == "subjects":
                estimates[key] = Estimate(float(values.mean()), None, values)
            for n, member in enumerate(members):
                _, *ends = Estimate(float(values[n]), without[n], degrees=degrees).with_interval(-1, 1)
                n_pairs = int((present & subjects.present[n]).sum())
                cells = name, member.recording.subject, float(values[n]), n_pairs, self._depths[key[::2]], *ends
                self._subject_rows.append(dict(zip(_SUBJECT_COLUMNS, (*key, *cells), strict=True)))
        are_subjects_new = estimates[keys[0]].subjects is not None
        on_halves = on_halves_of_subjects(on_halves, are_subjects_new, options.seed)
        low, high = _ceiling_between(subjects, float(np.nanmax(by_subject.mean(1), initial=-1)))
        repeats = self._ceiling_from_repeats(members)
        references = _ceilings_shown(low, high, repeats)
        best_at = f"matches {'the brain' if name == WHOLE else name} best at"
        scores = Scores.of(
            _TABLE,
            Statistic(
                options.method_name, -1, 1, words=f"{options.method_name} between the layer's and the brain's distances"
            ),
            estimates,
            Caption(
                generalises_to(options.leave_out, len(members)),
                best_at,
                references,
                [] if references else [_NO_CEILING],
                question=_QUESTION,
            ),
            at={AREA: name},
            shared_cells={"ceiling_low": low, "ceiling_high": high, "ceiling_repeats": repeats},
            cells={key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()},
            held_out=held_out_by_halves(estimates, dict(zip(keys, on_halves, strict=True)), options.seed),
            shuffles=self._shuffles(subjects).T,
        )
        self._scores.append(scores)

    def _distances(self, matrix: Floats) -> Floats:
        """Turn a subject's matrix into its distances for each pair, at the level that is compared."""
        matrix = matrix if self._brain.kind == "distance" else 1 - matrix
        return upper(matrix if self._options.level == self._brain.rows_are else block_means(matrix, self.codes))

    def _usable(self, area: str, members: Sequence[RecordedArea]) -> tuple[list[RecordedArea], Pairs]:
        """Keep the subjects that have three distances which are not all equal, and give their distances too."""
        distances = np.array([self._distances(member.whole) for member in members])
        usable = np.array([(~np.isnan(row)).sum() >= 3 and not is_constant(row) for row in distances])
        if not usable.any():
            raise InputError(f"The brain data (group {area}) have no subject with 3 distances that are not all equal.")
        if self._options.leave_out == "subjects" and usable.sum() < 2:
            raise InputError(f"--leave-out subjects needs two subjects, and group {area} has one. Leave it out.")
        if lost := [members[n].recording.subject for n in np.flatnonzero(~usable).tolist()]:
            notify(f"Group {area}: left out subjects with under 3 distances, or all equal: {some(lost)}.")
        if np.isnan(distances[usable]).any():
            notify("Some pairs are missing. Each subject is compared on its own, which subjects.csv counts.")
        n_pairs = np.isfinite(distances).sum(1)
        is_sparse = usable & (10 * n_pairs < n_pairs.max())
        if sparse := [members[n].recording.subject for n in np.flatnonzero(is_sparse).tolist()]:
            notify(
                f"Group {area}: these subjects have under a tenth of the pairs, and still count as much as any other, "
                f"which widens the intervals or leaves them empty: {some(sparse)}."
            )
        return [members[n] for n in np.flatnonzero(usable).tolist()], Pairs(distances[usable], self._options.method)

    def _ceiling_from_repeats(self, members: Sequence[RecordedArea]) -> float | None:
        """Average the subjects' own noise ceilings. There is none unless every subject has repeats."""
        options = self._options
        found = []
        is_within = upper(self.codes[:, None] == self.codes) == 1
        for member in members:
            if (matrices := noisy_matrices(member, options.seed)) is None:
                return None
            measured = self._distances(member.whole)
            copies = ceilings.NoisyCopies(
                measured,
                self._distances(matrices.adjusted),
                (np.array([self._distances(half) for half in both]) for both in matrices.halves),
                upper(matrices.kinds) if options.level == self._brain.rows_are else np.zeros(len(measured)),
                is_within if options.level == "image" else np.full(len(measured), False),
            )
            found.append(ceilings.repeats_ceiling(copies, options.method, options.seed))
        values, errors = np.transpose(found)
        if not 1.96 * np.linalg.norm(errors) / len(errors) <= _CEILING_MARGIN:
            notify(
                f"The repeats cannot fix a noise ceiling within {_CEILING_MARGIN}, so ceiling_repeats is left empty."
            )
            return None
        return float(values.mean())

    def _shuffles(self, subjects: Pairs) -> Floats:
        """Score the layers under shuffled stimuli. A layer that left images out is tested on the images that it has."""
        layers = self._layers
        options = self._options
        if layers.present.all():
            return resampling.score_shuffles(layers, subjects, self._n_stimuli, options.permutations, options.seed)
        values = np.empty((options.permutations + 1, len(layers.values)))
        first, second = np.triu_indices(self._n_stimuli, 1)
        for rows in layers.alike:
            present = layers.present[rows[0]]
            left, right = (Pairs(each[:, present], options.method) for each in (layers.values[rows], subjects.values))
            n_kept = len(np.union1d(first[present], second[present]))
            values[:, rows] = resampling.score_shuffles(left, right, n_kept, options.permutations, options.seed)
        return values


def _ceiling_between(subjects: Pairs, best_score: float) -> tuple[float | None, float | None]:
    """Give the lower and the upper noise ceiling between subjects, if they have enough of the same pairs.

    Ranks among different pairs are on different scales, and would make subjects who agree seem not to.
    """
    if len(subjects.values) < 2:
        return None, None
    low, high = ceilings.noise_ceiling(subjects)
    shared = subjects.present.all(0).sum() / subjects.present.sum(1).max()
    if shared < _SHARED_PAIRS or (shared < 1 and not high >= max(low, best_score)):
        notify("The subjects have too few of the same pairs for a noise ceiling, which is left empty.")
        return None, None
    return low, high


def _ceilings_shown(low: float | None, high: float | None, repeats: float | None) -> list[Reference]:
    """Turn an area's noise ceilings into references for its chart and its answer."""
    references = []
    if low is not None and high is not None and np.isfinite(low):
        references.append(Reference("Noise ceiling (subjects)", low, high, "the noise ceiling between subjects"))
    if repeats is not None and np.isfinite(repeats):
        references.append(Reference("Noise ceiling (repeats)", repeats, words="the noise ceiling from the repeats"))
    return references


def _any_has(scores: Sequence[Scores], column: str) -> bool:
    return any(row[column] is not None for each in scores for row in each.cells.values())


def _citations(scores: Sequence[Scores]) -> list[str]:
    """List the keys of the works that the methods of these scores cite."""
    keys = [RSA_CITATION, shuffles.CITATION]
    if any(estimate.by_subject is not None for each in scores for estimate in each.estimates.values()):
        keys.append("schutt2023statistical")
    if _any_has(scores, "ceiling_repeats"):
        keys.append("bovy2011extreme")
    return keys


def _methods(scores: Sequence[Scores], brain: BrainData, options: CompareOptions) -> list[str]:
    """Describe the comparison and its ceilings for the methods."""
    n_subjects = max(map(len, brain.by_area.values()))
    responses = f"1 − Pearson's r of the {'z-scored ' if options.zscore else ''}responses"
    source = {"responses": responses, "similarity": "1 − similarity", "distance": "as given"}[brain.kind]
    whose, averaged = (
        (f"each of {n_subjects} subjects", ", and the scores averaged") if n_subjects > 1 else ("one subject", "")
    )
    stimuli = counted(len(brain.positions), brain.rows_are)
    if options.level != brain.rows_are:
        stimuli = f"the categories of {stimuli}"
    sentences = [
        f"Each layer's {options.distances_in_words} were compared by {options.method_name} with the distances "
        f"({source}) of {whose}, over all pairs of {stimuli}{averaged} "
        "(Kriegeskorte et al., 2008)."
    ]
    if _any_has(scores, "ceiling_low"):
        pooled = "z-scores" if options.method == "pearson" else "ranks"
        sentences.append(
            f"The noise ceiling between subjects spans each one's mean score against the averaged {pooled} of the "
            "others, and of all."
        )
    if _any_has(scores, "ceiling_repeats"):
        sentences.append(
            "The noise ceiling from repeats estimates what a subject's noiseless distances would score. The distances' "
            f"reliability came from two sets with independent noise, over {HALVINGS} seeded draws, and the spread of "
            "the noiseless ones from deconvolution with a normal mixture (Bovy, Hogg and Roweis, 2011)."
        )
    return sentences


def _statistics_methods(of_all_areas: Scores, brain: BrainData, options: CompareOptions, codes: Integers) -> list[str]:
    """Describe the intervals, the test and the choice of layers for the methods."""
    scores = of_all_areas.slices()
    n_subjects = max(map(len, brain.by_area.values()))
    sentences = [_intervals_in_words(scores, brain, options, codes)]
    sentences.append(shuffles.shuffles_in_methods(options.permutations, options.seed, shuffles.family_of(of_all_areas)))
    if any(each.has_choice for each in scores):
        has_new_subjects = n_subjects >= LEAST_SUBJECTS and options.leave_out != "subjects"
        sentences.extend(
            by_halves_in_words(
                f"{options.leave_out}{' and the subjects' if has_new_subjects else ''}", "match to the brain"
            )
        )
    return sentences


def _intervals_in_words(scores: Sequence[Scores], brain: BrainData, options: CompareOptions, codes: Integers) -> str:
    """Say where the intervals come from, and what they generalise to. `codes` has each stimulus's category."""
    n_cases = len(np.unique(codes)) if options.leave_out == "categories" else len(brain.positions)
    origin = f"{'an infinitesimal' if n_cases > MOST_RESCORED else 'a'} jackknife over {options.leave_out}"
    if options.leave_out == "images" and resampling.strata_of(codes).any():
        origin += ", stratified by category"
    if options.leave_out == "subjects":
        origin = "the t distribution over subjects"
    elif max(map(len, brain.by_area.values())) >= LEAST_SUBJECTS:
        origin += (
            ", plus the variance over subjects, with the noise of subject × stimulus counted once (Schütt et al., "
            "2023) and Welch–Satterthwaite degrees of freedom"
        )
    scope = " or ".join(dict.fromkeys(each.caption.generalises_to for each in scores))
    return f"The 95% intervals of the match to the brain came from {origin}, and were for {scope}."
