"""Layers against brain data: how well each layer's distances between stimuli match each brain area's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA, generalises_to
from invariscope.analysis.compare import brain_match_words as words
from invariscope.analysis.compare.above_chance import scores_above_chance
from invariscope.analysis.compare.area_ceilings import ceiling_between, ceilings_shown, mean_of_own_ceilings
from invariscope.analysis.compare.best_layers import TIES, best_layers
from invariscope.analysis.compare.beyond import partial_scores, share_rows, shares_found
from invariscope.analysis.compare.layer_matches import LayerMatches, Match
from invariscope.analysis.compare.match_estimates import Choose, MatchEstimator
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.repeats_ceiling import ceiling_from_repeats
from invariscope.analysis.compare.subject_distances import subject_distances
from invariscope.errors import InputError, NoSignalError, notify, some
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import area_in_words
from invariscope.scores.descriptions import Caption, ScoreTable, Statistic
from invariscope.scores.ranking import ties_with_best
from invariscope.scores.scores import Scores
from invariscope.stats.estimates import jackknife_intervals
from invariscope.stats.rdms import Rdm
from invariscope.stats.similarity import is_constant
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
_QUESTION = "How like the brain is each model?"


class _Subject(NamedTuple):
    """What is kept of one subject's area for the comparison."""

    name: str
    rdm: Rdm | None
    """It is None unless the subject has three distances that are not all equal."""
    ceiling: tuple[float, float] | None
    """The noise ceiling from its repeats, with its standard error."""


class BrainMatch:
    """Sets every layer against one brain area after the other, on the stimuli that the brain data have.

    A recording over time has one of these for each time. They share their `matches`, and `choose` no layers alone.

    The *leading* scores are those that the answer and the ranking begin with: the partial ones under `--beyond`, the
    scores less chance for a method that has such a level, and otherwise the plain ones.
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
        self._estimator = MatchEstimator(options, self._matches.strata, choose)
        self._is_one_time_of_many = choose is not None
        self._codes = self._matches.codes
        self._area = WHOLE
        self._subjects: list[_Subject] = []
        self._scores: list[Scores] = []
        self._leading: list[Scores] = []
        self.subject_rows: list[Row] = []
        self._shares: list[Row] = []

    def add(self, subject: RecordedArea) -> None:
        """Rank one subject's distances, and find its ceiling unless an earlier subject of its area had none."""
        options = self._options
        self._area = subject.recording.area
        averages_categories = options.level != self._brain.rows_are
        distances = subject_distances(subject, self._codes if averages_categories else None, options)
        if np.count_nonzero(distances == distances) < 3 or is_constant(distances):
            self._subjects.append(_Subject(subject.recording.subject, None, None))
            return
        rdm = Rdm.of(distances, options.method, self._layers.work.device)
        del distances
        subject.forget_matrices()
        is_correlation = not options.method_used.form and (
            subject.kind != "responses" or options.distance_used == "correlation"
        )
        may_have_ceiling = is_correlation and all(each.ceiling for each in self._subjects if each.rdm)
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
        for key, match in matches.items():
            self._note_subjects(area, key, match, subjects)
        plain = {key: match.scores for key, match in matches.items()}
        estimates = self._estimator.estimates(plain)
        best_score = float(np.nanmax([each.value for each in estimates.values()], initial=-1))
        low, high = (None, None) if options.method_used.form else ceiling_between(rdms, best_score)
        repeats = mean_of_own_ceilings([subject.ceiling for subject in subjects])
        references = ceilings_shown(low, high, repeats)
        caption = Caption(
            generalises_to(options.match_leaves_out, len(subjects)),
            f"matches {area_in_words(area)} best at",
            references,
            [*([] if references else [words.why_no_ceiling(options)]), *words.why_no_interval(options)],
            question=_QUESTION,
        )
        what = options.method_used.words or f"{options.method_name} between the layer's and the brain's distances"
        statistic = Statistic(options.method_name, -1, 1, words=what)
        shuffles = np.array([match.shuffles for match in matches.values()])
        cells: Mapping[Key, Row]
        table = TABLE
        if options.method_used.has_chance:
            tested_with = None if self._is_one_time_of_many else shuffles
            above = scores_above_chance(area, matches, self._estimator, statistic, caption, tested_with)
            self._leading.append(above)
            cells = {key: {**above.cells[key], "chance": float(np.mean(matches[key].shuffles[1:]))} for key in matches}
            table = TABLE._replace(columns=(*TABLE.columns, "chance"))
            statistic = statistic._replace(ceiling_column="chance", ceiling_words="chance")
        else:
            cells = {key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()}
        if options.beyond:
            predictors = self._matches.predictors
            self._leading.append(partial_scores(area, matches, predictors, self._estimator, caption))
            self._shares += share_rows(area, matches, predictors, self._layers)
            caption = replace(caption, ranked_as="plain" if area == WHOLE else f"{area} plain")
        is_leading = not self._leading
        is_ranked = is_leading or (options.beyond and not self._is_one_time_of_many)
        scores = Scores.of(
            table,
            statistic,
            estimates,
            caption,
            at={AREA: area},
            shared_cells={"ceiling_low": low, "ceiling_high": high, "ceiling_repeats": repeats},
            cells=cells,
            held_out=self._estimator.held_out(area, estimates, plain) if is_ranked else None,
            shuffles=shuffles,
        )
        self._scores.append(scores)

    def scores(self) -> tuple[Scores, Scores]:
        """Give the plain and the leading scores of all areas, which may be the same."""
        plain = Scores.stack(self._scores)
        return plain, Scores.stack(self._leading) if self._leading else plain

    def findings(self, scores: tuple[Scores, Scores] | None = None) -> Findings:
        """Give the findings of all areas. `scores` replace its own."""
        plain, leading = scores or self.scores()
        options = self._options
        models = self._layers.models
        has_chance = options.method_used.has_chance
        ties = [TIES] if any(len(model.matrix_keys()) > 1 for model in models) else []
        statistics = words.statistics_methods(plain, leading, self._brain, options, self._matches)
        of_plain = Findings(
            [plain],
            contrasts=[] if has_chance else None,
            describes_scores=has_chance,
            tables={"subjects": self.subject_rows},
            methods=words.methods(self._scores, self._brain, options),
            statistics_methods=[*statistics, *ties],
            citations=words.citations(self._scores, self._brain, options),
        )
        if has_chance:
            return Findings([leading]).then(of_plain, best_layers(self._leading, models))
        if not options.beyond:
            return of_plain.then(best_layers(self._scores, models))
        shares = shares_found(self._shares, self._matches.predictors, models, options)
        first = Findings([leading], contrasts=[], methods=of_plain.methods)
        return first.then(shares, of_plain, best_layers(self._scores, models))

    def _note_subjects(self, area: str, key: Key, match: Match, subjects: Sequence[_Subject]) -> None:
        """Add one layer's rows of subjects.csv."""
        values = match.scores.whole
        low, high = zip(*jackknife_intervals(values, *self._estimator.jackknife(match.scores), 1), strict=True)
        columns = {
            "subject": [subject.name for subject in subjects],
            "score": values.tolist(),
            "n_pairs": match.n_pairs.tolist(),
            "depth": [self._layers.depths[key[::2]]] * len(subjects),
            "ci_low": low,
            "ci_high": high,
        }
        columns |= {} if match.chance is None else {"chance": match.chance.tolist()}
        columns |= {} if match.partial is None else {"partial": match.partial.whole.tolist()}
        whose = {**key._asdict(), "group": area}
        self.subject_rows += [
            whose | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]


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
