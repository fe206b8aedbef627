"""Layers against brain data: how well each layer's distances between stimuli match each brain area's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA, generalises_to
from invariscope.analysis.compare import brain_match_words as words
from invariscope.analysis.compare.area_ceilings import ceiling_between, ceilings_shown, mean_of_own_ceilings
from invariscope.analysis.compare.best_layers import TIES, best_layers
from invariscope.analysis.compare.beyond import PARTIAL, SHARES, in_words, shares_found
from invariscope.analysis.compare.layer_matches import LayerMatches, Match
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.repeats_ceiling import ceiling_from_repeats
from invariscope.analysis.compare.subject_distances import subject_distances
from invariscope.errors import InputError, NoSignalError, notify, some
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import area_in_words
from invariscope.scores.descriptions import ZERO, Caption, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves, ties_with_best
from invariscope.scores.scores import Scores
from invariscope.stats import resampling
from invariscope.stats.arrays import Floats
from invariscope.stats.choosing import on_halves_of_subjects
from invariscope.stats.estimates import Estimate, jackknife_intervals
from invariscope.stats.rdms import Rdm
from invariscope.stats.similarity import is_constant
from invariscope.stats.subsets import SubsetScores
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
ABOVE_CHANCE = ScoreTable(
    "above_chance",
    "Match to the brain, less chance",
    "Unrelated data score above 0 by this method, some more than others. So verdicts rest on this difference, which "
    "can be at most 1 less chance.",
    columns=(*Key._fields, "depth", "group", "score", "ci_low", "ci_high"),
    figure="above-chance",
)
_QUESTION = "How like the brain is each model?"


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
        self._choose = choose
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
        estimates = self._estimates(plain)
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
            above = self._above_chance(matches, statistic, caption, shuffles)
            cells = {key: {**above.cells[key], "chance": float(np.mean(matches[key].shuffles[1:]))} for key in matches}
            table = TABLE._replace(columns=(*TABLE.columns, "chance"))
            statistic = statistic._replace(ceiling_column="chance", ceiling_words="chance")
        else:
            cells = {key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()}
        if options.beyond:
            self._beyond(matches, caption)
            caption = replace(caption, ranked_as="plain" if area == WHOLE else f"{area} plain")
        is_leading = not self._leading
        is_ranked = is_leading or (options.beyond and not self._choose)
        scores = Scores.of(
            table,
            statistic,
            estimates,
            caption,
            at={AREA: area},
            shared_cells={"ceiling_low": low, "ceiling_high": high, "ceiling_repeats": repeats},
            cells=cells,
            held_out=self._held_out(estimates, plain) if is_ranked else None,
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

    def _above_chance(
        self, matches: Mapping[Key, Match], statistic: Statistic, caption: Caption, shuffles: Floats
    ) -> Scores:
        """Note one area's scores less chance, which each subject has a level of its own for."""
        above = {
            key: SubsetScores(
                match.scores.whole - match.chance, *(each - match.chance[:, None] for each in match.scores[1:])
            )
            for key, match in matches.items()
            if match.chance is not None
        }
        estimates = self._estimates(above)
        scores = Scores.of(
            ABOVE_CHANCE,
            Statistic(
                f"{statistic.name} less chance", -1, 1, words=f"{statistic.words}, less its mean for shuffled images"
            ),
            estimates,
            replace(caption, references=[ZERO]),
            at={AREA: self._area},
            cells={key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()},
            held_out=self._held_out(estimates, above),
            shuffles=None if self._choose else shuffles,
        )
        self._leading.append(scores)
        return scores

    def _beyond(self, matches: Mapping[Key, Match], caption: Caption) -> None:
        """Note one area's partial scores, and its shares of the variance."""
        predictors = self._matches.predictors
        taken_out = {each.key for each in predictors}
        partials = {key: match.partial for key, match in matches.items() if match.partial and key not in taken_out}
        if not partials:
            raise InputError("--beyond names every layer, so none is left to explain anything beyond them.")
        shared = {"beyond": ", ".join(each.name for each in predictors)}
        for key in partials:
            whose = {**key._asdict(), "depth": self._layers.depths[key[::2]], "group": self._area}
            self._shares.append(
                whose | shared | dict(zip(SHARES, np.asarray(matches[key].shares).mean(0).tolist(), strict=True))
            )
        estimates = self._estimates(partials)
        if undefined := [key for key, each in estimates.items() if np.isnan(each.value)]:
            notify(f"These have no partial score, since nothing is left of them or of a subject: {some(undefined)}.")
        name = self._options.method_name
        where = area_in_words(self._area)
        caption = replace(
            caption,
            best_at=f"has its highest partial score for {where} at",
            references=[ZERO],
            notes=(),
            question=f"What does each model explain of the brain, beyond {in_words(predictors)}?",
        )
        statistic = Statistic(
            f"partial {name}",
            -1,
            1,
            words=f"the partial correlation: {name} once the simple models are taken out of both sides",
        )
        held_out = self._held_out(estimates, partials)
        at = {AREA: self._area}
        self._leading.append(
            Scores.of(PARTIAL, statistic, estimates, caption, at=at, shared_cells=shared, held_out=held_out)
        )

    def _held_out(
        self, estimates: Mapping[Key, Estimate], scores: Mapping[Key, SubsetScores]
    ) -> Mapping[str, Estimate | None]:
        """Choose each model's layer on one half of the data, and score it on the other."""
        seed = self._options.seed
        are_subjects_new = next(iter(estimates.values())).subjects is not None
        averaged = on_halves_of_subjects(np.array([each.on_halves for each in scores.values()]), are_subjects_new, seed)
        on_halves = dict(zip(scores, averaged, strict=True))
        if self._choose:
            return self._choose(self._area, estimates, on_halves)
        return held_out_by_halves(estimates, on_halves, seed)

    def _estimates(self, scores: Mapping[Key, SubsetScores]) -> dict[Key, Estimate]:
        """Estimate each layer's mean over the subjects."""
        if self._options.match_leaves_out == "subjects" and len(next(iter(scores.values())).whole) > 1:
            return {key: Estimate(float(each.whole.mean()), None, each.whole) for key, each in scores.items()}
        return {key: Estimate.of_subjects(each.whole, *self._jackknife(each)) for key, each in scores.items()}

    def _jackknife(self, scores: SubsetScores) -> tuple[Floats, int]:
        """Give each subject's values of the stratified jackknife, and its degrees of freedom."""
        strata = self._matches.strata
        return resampling.within_strata(scores.left_out, strata), len(strata) - int(strata.max()) - 1

    def _note_subjects(self, area: str, key: Key, match: Match, subjects: Sequence[_Subject]) -> None:
        """Add one layer's rows of subjects.csv."""
        values = match.scores.whole
        low, high = zip(*jackknife_intervals(values, *self._jackknife(match.scores), 1), strict=True)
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
