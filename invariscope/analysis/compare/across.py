"""Tolerance across a variation of the user's own stimuli, as `--across` asks, for layers and brain areas alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.analysis.base import Findings, TableReader
from invariscope.analysis.brain_words import (
    areas_generalise_to,
    check_no_model_is_called_brain,
    over_subjects_in_words,
    values_of,
)
from invariscope.analysis.compare.across_charts import levels_section
from invariscope.analysis.compare.area_answers import tolerance_answer
from invariscope.analysis.compare.brain_invariance import BETWEEN_AREAS, CORRECTION, LOWER_BOUNDS
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.variations import ALL_LEVELS, VARIATION, Variation
from invariscope.errors import InputError, notify, series, some
from invariscope.io.frames import Row
from invariscope.report.answers import Answer
from invariscope.report.area_charts import AreasAndLayers, areas_section
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import Quantity
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import AreaGap, AreaScore, Interval, gaps_between
from invariscope.scores.descriptions import Caption, ScoreTable, Statistic
from invariscope.scores.ranking import by_halves_in_words, held_out_by_halves
from invariscope.scores.scores import Scores
from invariscope.stats.across import POOLED, TOLERANCE, LevelPair, ToleranceOfLevels, tolerances_across
from invariscope.stats.arrays import Integers
from invariscope.stats.choosing import halves, on_halves_from_jackknife
from invariscope.store.records import BRAIN, Key

TABLE = ScoreTable(
    "tolerance_across",
    "Tolerance",
    "How alike one object stays from one level to another. It is 1 where the change makes no difference.",
    columns=(
        *(*Key._fields, "depth", "by", "across", "level_a", "level_b"),
        *("same", "different", TOLERANCE, "ci_low", "ci_high"),
    ),
    value=TOLERANCE,
    figure=TOLERANCE,
)
_STATISTIC = Statistic(TOLERANCE, high=1, words="tolerance, which is 1 where the change makes no difference")


class TolerancesAcross:
    """Measures the layers, and one brain area after the other, on the stimuli that all of them have."""

    def __init__(self, layers: Representations, brain: BrainData | None, options: CompareOptions) -> None:
        assert options.across
        if brain and (brain.kind == "distance" or brain.rows_are == "category") and not layers.models:
            raise InputError("--across needs responses or correlations for single images, or else a run.")
        if layers.models:
            layers.require_image_matrices("--across")
        if brain:
            check_no_model_is_called_brain(layers)
        self._layers = layers
        self._options = options
        self._across = options.across
        self._has_images = bool(brain and brain.rows_are == "image")
        self._positions = brain.positions if brain and self._has_images else np.arange(len(layers.stimuli.ids))
        self._variations = [
            Variation.of(layers.labellings, by, options.across, self._positions) for by in options.by or ["category"]
        ]
        self._are_stimuli_new = options.leave_out != "subjects"
        self._cases = values_of(options.by or ["category"]) if self._are_stimuli_new else "subjects"
        self._areas: dict[str, list[AreaScore]] = {}
        self._measured: dict[RecordedArea, list[dict[LevelPair, ToleranceOfLevels]]] = {}
        self._area_rows: list[Row] = []
        self._subject_rows: list[Row] = []

    def add(self, subject: RecordedArea) -> None:
        """Measure one subject's area for each labelling."""
        self._measured[subject] = []
        if self._has_images and subject.holds_correlations:
            self._measured[subject] = [
                _measure(subject, variation, np.searchsorted(self._positions, variation.images))
                for variation in self._variations
            ]

    def end_area(self) -> None:
        """Average the subjects that were added."""
        measured, self._measured = self._measured, {}
        subjects = list(measured)
        if not all(measured.values()):
            notify("The brain has no tolerance: that takes responses to single images, or similarities from −1 to 1.")
            return
        key = subjects[0].key
        limit = 1 if not all(subject.has_noise_estimate for subject in subjects) else np.inf
        for position, variation in enumerate(self._variations):
            by_subject = {subject.recording.subject: own[position] for subject, own in measured.items()}
            for pair in sorted({pair for found in by_subject.values() for pair in found}):
                own = {name: found[pair] for name, found in by_subject.items() if pair in found}
                estimates = {name: each.estimate for name, each in own.items()}
                area = AreaScore.of(subjects, estimates, self._are_stimuli_new)
                same, different = np.mean([each[:2] for each in own.values()], 0).tolist()
                cells = _cells(variation, pair, ToleranceOfLevels(same, different, None)) | _values(
                    area.interval(high=limit)
                )
                self._area_rows.append({**key._asdict(), "depth": None, **cells})
                if pair != POOLED:
                    continue
                self._areas.setdefault(variation.by, []).append(area)
                for name, estimate in estimates.items():
                    whose = {"group": key.layer, "subject": name, "by": variation.by, "across": self._across}
                    self._subject_rows.append(whose | _values(estimate and estimate.with_interval(high=limit)))

    @property
    def has_areas(self) -> bool:
        """Whether some area that was added has rows."""
        return bool(self._areas)

    def findings(self) -> Findings:
        """Measure the layers, and give their tables, answers and charts with those of the areas that were added."""
        slices = []
        rows: list[Row] = []
        for variation in self._variations if self._layers.models else ():
            found = {layer.key: _measure(layer, variation, variation.images) for layer in self._layers.with_matrices}
            if undefined := [key for key, of_layer in found.items() if not (of_layer and of_layer[POOLED].estimate)]:
                notify(
                    f"These have no tolerance across {self._across}, since they do not tell the images apart, or since "
                    f"some image has no correlation: {some(undefined)}."
                )
            if defined := {key: of_layer for key, of_layer in found.items() if key not in undefined}:
                slices.append(self._scores(variation, {key: of_layer[POOLED] for key, of_layer in defined.items()}))
            rows += [
                self._layer_row(key, variation, pair, tolerance)
                for key, of_layer in defined.items()
                for pair, tolerance in of_layer.items()
                if pair != POOLED
            ]
        if not (slices or self._areas):
            raise InputError(f"Nothing has a tolerance across {self._across}: see the notices.")
        gaps = {
            by: gaps_between(areas, f"tolerance by {by}", self._are_stimuli_new) for by, areas in self._areas.items()
        }
        pair_rows = [{"by": by, "across": self._across} | gap.row() for by, of_by in gaps.items() for gap in of_by]
        has_verdicts = any(row["verdict"] for row in pair_rows)
        return Findings(
            [Scores.stack(slices)] if slices else [],
            tables={
                TABLE.name: rows + self._area_rows,
                "brain_tolerance": self._subject_rows,
                "area_tolerance_pairs": pair_rows,
            },
            sections=self._sections,
            answer=self._answer(gaps),
            methods=self._methods(),
            statistics_methods=self._statistics_methods(slices) + ([BETWEEN_AREAS] if has_verdicts else []),
            citations=["biscione2021convolutional"],
        )

    def _scores(self, variation: Variation, pooled: dict[Key, ToleranceOfLevels]) -> Scores:
        """Hand over the layers' pooled tolerance. Each model's layer is chosen on half of the objects."""
        seed = self._options.seed
        estimates = {key: each.estimate for key, each in pooled.items() if each.estimate}
        masks = halves(np.zeros(len(variation.objects.names), int), seed)
        on_halves = {key: on_halves_from_jackknife(estimate, masks) for key, estimate in estimates.items()}
        question = f"How tolerant is each model to a change of {variation.across}?"
        return Scores.of(
            TABLE,
            _STATISTIC,
            estimates,
            Caption(f"new {values_of([variation.by])}", "is most tolerant at", question=question),
            at={VARIATION: variation.label},
            cells={key: _cells(variation, POOLED, pooled[key]) for key in estimates},
            held_out=held_out_by_halves(estimates, on_halves, seed),
        )

    def _layer_row(self, key: Key, variation: Variation, pair: LevelPair, tolerance: ToleranceOfLevels) -> Row:
        """Make one layer's row for two levels."""
        interval = tolerance.estimate and tolerance.estimate.with_interval(high=1)
        cells = _cells(variation, pair, tolerance) | _values(interval)
        return {**key._asdict(), "depth": self._layers.by_key[key].depth, **cells}

    def _answer(self, gaps: Mapping[str, Sequence[AreaGap]]) -> Answer:
        """Put the areas' tolerance into words. The runner does that for the layers'."""
        if not self._areas:
            return Answer()
        by = next(iter(self._areas))
        of_pairs = [row for row in self._area_rows if row["by"] == by and row["level_a"] != row["level_b"]]
        return tolerance_answer(self._areas, gaps[by], self._across, of_pairs, self._cases)

    def _methods(self) -> list[str]:
        """Describe the measure and its correction."""
        sentences = [
            f"Tolerance across {self._across} was (s − d) / (1 − d) for each two of its levels, where s is the mean "
            f"correlation between images with the same {series(self._options.by or ['category'], 'or the same')}, one "
            "at each level, and d that between images with different ones (after Biscione and Bowers, 2021).",
            "The pooled value took all pairs of different levels, each weighted in both means by its pairs in s.",
        ]
        if any(not area.is_lower_bound for areas in self._areas.values() for area in areas):
            sentences += [
                CORRECTION,
                "For tolerance, the roots were averaged at each of the two levels, and multiplied.",
            ]
        if any(area.is_lower_bound for areas in self._areas.values() for area in areas):
            sentences.append(LOWER_BOUNDS)
        return sentences

    def _statistics_methods(self, slices: Sequence[Scores]) -> list[str]:
        """Describe the intervals, and the choice of layers if there was any."""
        objects = values_of(self._options.by or ["category"])
        sentences = [f"The 95% intervals of tolerance came from a jackknife over the {objects}."]
        areas = [area for of_labelling in self._areas.values() for area in of_labelling]
        sentences += over_subjects_in_words(TOLERANCE, self._cases, areas)
        if any(each.has_choice for each in slices):
            sentences += by_halves_in_words(objects, TOLERANCE)
        return sentences

    def _sections(self, read_table: TableReader) -> list[PageSection]:
        """Chart the areas beside the layers, and then each two levels."""
        table = read_table(TABLE.name)
        is_pooled = table["level_a"] == ALL_LEVELS
        by_labelling = {
            by: AreasAndLayers(table[is_pooled & (table["by"] == by)], areas, areas_generalise_to(self._cases, areas))
            for by, areas in self._areas.items()
        }
        quantity = Quantity(
            TABLE.name,
            TOLERANCE,
            Axis("Tolerance"),
            f"95% interval for new {values_of(self._options.by or ['category'])}",
        )
        title = f"Tolerance across {self._across}"
        models = self._layers.models
        of_brain = (table["model"] == BRAIN) & bool(self._areas)
        return [
            areas_section(title, TABLE.note, "tolerance-areas", quantity, by_labelling, models),
            levels_section(table[~is_pooled & ~of_brain], table[~is_pooled & of_brain], self._variations, models),
        ]


def _measure(
    representation: Representation, variation: Variation, among: Integers
) -> dict[LevelPair, ToleranceOfLevels]:
    """Measure a layer or a subject's area alike. `among` has the places of the variation's images in its matrix.

    `same` and `different` stay as they were measured, whatever the correction for noise takes from them.
    """
    matrix = representation.correlation(among)
    if np.isnan(matrix).any() and not representation.omits:
        return {}
    codes = variation.objects.codes, variation.levels.codes
    as_measured = tolerances_across(matrix, *codes)
    if (noise := representation.noise()) is None:
        return as_measured
    corrected = tolerances_across(matrix - noise.shared[np.ix_(among, among)], *codes, noise.reliabilities[among])
    return {pair: as_measured[pair]._replace(estimate=each.estimate) for pair, each in corrected.items()}


def _cells(variation: Variation, pair: LevelPair, tolerance: ToleranceOfLevels) -> dict[str, object]:
    """Give a row's cells from `by` to `different`."""
    level_a, level_b = (ALL_LEVELS if pair == POOLED else variation.levels.names[level] for level in pair)
    which = {"by": variation.by, "across": variation.across, "level_a": level_a, "level_b": level_b}
    return {**which, "same": tolerance.same, "different": tolerance.different}


def _values(interval: Interval | None) -> dict[str, object]:
    return dict(zip((TOLERANCE, "ci_low", "ci_high"), interval or (None, None, None), strict=True))
