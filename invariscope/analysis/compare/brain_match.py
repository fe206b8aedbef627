"""Layers against brain data: how well each layer's distances between stimuli match each brain area's."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA, generalises_to
from invariscope.analysis.compare import brain_match_words as words
from invariscope.analysis.compare.best_layers import TIES, best_layers
from invariscope.analysis.compare.layer_matches import LayerMatches, Match
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.repeats_ceiling import ceiling_from_repeats
from invariscope.errors import InputError, NoSignalError, notify, some
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import Caption, Reference, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves, ties_with_best
from invariscope.scores.scores import Scores
from invariscope.stats import ceilings, resampling
from invariscope.stats.arrays import Floats
from invariscope.stats.choosing import on_halves_of_subjects
from invariscope.stats.estimates import Estimate, jackknife_intervals
from invariscope.stats.invariance import block_means
from invariscope.stats.rdms import Rdm
from invariscope.stats.similarity import is_constant, upper
from invariscope.store.records import WHOLE, Key

TABLE = ScoreTable(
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


class _Subject(NamedTuple):
    """What is kept of one subject's area for the comparison."""

    name: str
    rdm: Rdm | None
    """It is None unless the subject has three distances that are not all equal."""
    ceiling: tuple[float, float] | None
    """The noise ceiling from its repeats, with its standard error."""


Choose = Callable[[str, Mapping[Key, Estimate], Mapping[Key, Floats]], Mapping[str, Estimate | None]]
"""Takes an area, and its layers' estimates and scores on the halves. Gives each model's held-out score."""


class BrainMatch:
    """Sets every layer against one brain area after the other, on the stimuli that the brain data have.

    A recording over time has one of these for each time. They share their `matches`, and `choose` no layers alone.
    """

    def __init__(
        self,
        layers: Representations,
        brain: BrainData,
        options: CompareOptions,
        matches: LayerMatches | None = None,
        choose: Choose | None = None,
    ) -> None:
        self._layers = layers
        self._brain = brain
        self._options = options
        self._matches = matches or LayerMatches(layers, brain, options)
        self._choose = choose or (
            lambda _, estimates, on_halves: held_out_by_halves(estimates, on_halves, options.seed)
        )
        self._codes = self._matches.codes
        self._area = WHOLE
        self._subjects: list[_Subject] = []
        self._scores: list[Scores] = []
        self._subject_rows: list[Row] = []

    def add(self, subject: RecordedArea) -> None:
        """Rank one subject's distances, and find its ceiling unless an earlier subject of its area had none."""
        options = self._options
        self._area = subject.recording.area
        averages_categories = options.level != self._brain.rows_are
        if averages_categories:
            distances = upper(block_means(1 - subject.correlation(), self._codes))
        else:
            distances = subject.distances()
        if np.count_nonzero(distances == distances) < 3 or is_constant(distances):
            self._subjects.append(_Subject(subject.recording.subject, None, None))
            return
        rdm = Rdm.of(distances, options.method, self._layers.work.device)
        del distances
        subject.forget_matrices()
        may_have_ceiling = all(each.ceiling for each in self._subjects if each.rdm)
        ceiling = ceiling_from_repeats(subject, self._codes, averages_categories, options) if may_have_ceiling else None
        self._subjects.append(_Subject(subject.recording.subject, rdm, ceiling))

    def end_area(self) -> None:
        """Score each layer against the subjects that were added, with intervals, noise ceilings and tests."""
        options = self._options
        area = self._area
        subjects = _usable(area, self._subjects, options)
        self._subjects = []
        rdms = [subject.rdm for subject in subjects if subject.rdm]
        matches = self._matches.of("Comparing" if area == WHOLE else f"Comparing with {area}", rdms)
        estimates = {key: self._estimate(area, key, match, subjects) for key, match in matches.items()}
        are_subjects_new = next(iter(estimates.values())).subjects is not None
        on_halves = np.array([match.on_halves for match in matches.values()])
        on_halves = on_halves_of_subjects(on_halves, are_subjects_new, options.seed)
        low, high = _ceiling_between(rdms, float(np.nanmax([each.value for each in estimates.values()], initial=-1)))
        repeats = _ceiling_from_repeats(subjects)
        references = _ceilings_shown(low, high, repeats)
        what = f"{options.method_name} between the layer's and the brain's distances"
        caption = Caption(
            generalises_to(options.leave_out, len(subjects)),
            f"matches {'the brain' if area == WHOLE else area} best at",
            references,
            [] if references else [_NO_CEILING],
            question=_QUESTION,
        )
        scores = Scores.of(
            TABLE,
            Statistic(options.method_name, -1, 1, words=what),
            estimates,
            caption,
            at={AREA: area},
            shared_cells={"ceiling_low": low, "ceiling_high": high, "ceiling_repeats": repeats},
            cells={key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()},
            held_out=self._choose(area, estimates, dict(zip(matches, on_halves, strict=True))),
            shuffles=np.array([match.shuffles for match in matches.values()]),
        )
        self._scores.append(scores)

    def findings(self) -> Findings:
        """Give the scores of all areas."""
        scores = Scores.stack(self._scores)
        models = self._layers.models
        ties = [TIES] if any(len(model.matrix_keys()) > 1 for model in models) else []
        return Findings(
            [scores],
            tables={"subjects": self._subject_rows},
            methods=words.methods(scores.slices(), self._brain, self._options),
            statistics_methods=[
                *words.statistics_methods(scores, self._brain, self._options, self._codes, self._matches.are_rotated),
                *ties,
            ],
            citations=words.citations(scores.slices()),
        ).then(best_layers(self._scores, models))

    def _estimate(self, area: str, key: Key, match: Match, subjects: Sequence[_Subject]) -> Estimate:
        """Note one layer's score in each subject, and estimate its mean over them."""
        left_out = resampling.within_strata(match.left_out, self._matches.strata)
        degrees = len(self._matches.strata) - len(np.unique(self._matches.strata))
        ends = jackknife_intervals(match.whole, left_out, degrees, 1)
        depth = self._layers.depths[key[::2]]
        for subject, value, n_pairs, own in zip(
            subjects, match.whole.tolist(), match.n_pairs.tolist(), ends, strict=True
        ):
            cells = *key, area, subject.name, value, n_pairs, depth, *own
            self._subject_rows.append(dict(zip(_SUBJECT_COLUMNS, cells, strict=True)))
        if self._options.leave_out == "subjects":
            return Estimate(float(match.whole.mean()), None, match.whole)
        return Estimate.of_subjects(match.whole, left_out, degrees)


def _usable(area: str, subjects: Sequence[_Subject], options: CompareOptions) -> list[_Subject]:
    """Keep the subjects that have an RDM. Refuse an area with too few, and give notices on the others."""
    n_pairs = {subject.name: subject.rdm.n_pairs for subject in subjects if subject.rdm}
    if not n_pairs:
        raise NoSignalError(f"The brain data (group {area}) have no subject with 3 distances that are not all equal.")
    if options.leave_out == "subjects" and len(n_pairs) < 2:
        raise InputError(f"--leave-out subjects needs two subjects, and group {area} has one. Leave it out.")
    if lost := [subject.name for subject in subjects if not subject.rdm]:
        notify(f"Group {area}: left out subjects with under 3 distances, or all equal: {some(lost)}.")
    if any(subject.rdm and subject.rdm.present is not None for subject in subjects):
        notify("Some pairs are missing. Each subject is compared on its own, which subjects.csv counts.")
    if sparse := [name for name, count in n_pairs.items() if 10 * count < max(n_pairs.values())]:
        notify(
            f"Group {area}: these subjects have under a tenth of the pairs, and still count as much as any other, "
            f"which widens the intervals or leaves them empty: {some(sparse)}."
        )
    return [subject for subject in subjects if subject.rdm]


def _ceiling_from_repeats(subjects: Sequence[_Subject]) -> float | None:
    """Average the subjects' own noise ceilings. There is none unless every subject has repeats."""
    if not all(subject.ceiling for subject in subjects):
        return None
    values, errors = np.array([subject.ceiling for subject in subjects]).T
    if not 1.96 * np.linalg.norm(errors) / len(errors) <= _CEILING_MARGIN:
        notify(f"The repeats cannot fix a noise ceiling within {_CEILING_MARGIN}, so ceiling_repeats is left empty.")
        return None
    return float(values.mean())


def _ceiling_between(subjects: Sequence[Rdm], best_score: float) -> tuple[float | None, float | None]:
    """Give the lower and the upper noise ceiling between subjects, if they have enough of the same pairs.

    Ranks among different pairs are on different scales, and would make subjects who agree seem not to.
    """
    if len(subjects) < 2:
        return None, None
    low, high = ceilings.noise_ceiling(subjects)
    masks = [subject.present for subject in subjects if subject.present is not None]
    shared = np.count_nonzero(reduce(np.logical_and, masks)) / max(each.n_pairs for each in subjects) if masks else 1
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
