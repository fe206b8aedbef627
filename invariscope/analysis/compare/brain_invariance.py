"""The brain's own pair invariance, corrected for trial noise: in each subject, in each area, and beside the layers'."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings, TableReader
from invariscope.analysis.brain_words import areas_generalise_to, over_subjects_in_words, values_of
from invariscope.analysis.compare.area_answers import invariance_answer
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import notify, series, some
from invariscope.io.frames import Row
from invariscope.io.tables import heading
from invariscope.measures.invariance import scores as invariance
from invariscope.report.area_charts import AreasAndLayers, areas_section
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import Quantity
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import AreaScore, gaps_between
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import RELATIVE_COLUMNS, Corrected, corrected_invariance, invariance_row
from invariscope.stats.similarity import is_constant
from invariscope.store.records import BRAIN

_MEAN_COLUMNS = ("mean", "ci_low", "ci_high")
SIDE_BY_SIDE = "brain_and_layers"
NO_LABELS = "No subject has two labels of two stimuli each, which invariance takes. Choose another --by."
CORRECTION = (
    "A recording's correlations were set against how well an image correlated with itself, which is 1 for a layer. "
    "That was the squared mean of the roots of the images' reliabilities, 1 − noise / total, with the noise estimated "
    "from the repeats. What the repeats' baselines added to the correlations was subtracted, and a gain that all units "
    "shared in a trial did not count as noise."
)
LOWER_BOUNDS = (
    "Where a subject lacked repeated responses, nothing was corrected, and its area's value was a lower bound."
)
_IN_INVARIANCE = (
    "An image's correlation with itself divided a recording's invariance, and took the place of 1 in the relative one."
)
BETWEEN_AREAS = (
    "Differences between areas were paired within the subjects that had both, on the stimuli that both had. For areas "
    "without a common subject, the variance of each one's subjects was added. The intervals were simultaneous over all "
    "pairs of areas, by Šidák's rule."
)


class _OfSubject(NamedTuple):
    """One subject's invariance in one area, under one labelling."""

    values: Corrected
    uncorrected: float
    is_corrected: bool
    n_units: int


class _OfArea(NamedTuple):
    """One area's invariance under one labelling."""

    subjects: dict[str, _OfSubject]
    counted: list[_OfSubject]
    """Those of the subjects that its means are of."""
    mean: AreaScore
    relative: AreaScore


class AreaInvariances:
    """Measures one area after the other, under the stimuli's categories and under each column of `--by`."""

    def __init__(self, layers: Representations, brain: BrainData, options: CompareOptions) -> None:
        self._layers = layers
        self._brain = brain
        self._options = options
        self._are_stimuli_new = options.leave_out != "subjects"
        self._cases = values_of(options.by or ["category"]) if self._are_stimuli_new else "subjects"
        # Distances have no invariance, since they are on no fixed scale.
        self._labellings = {} if brain.kind == "distance" else _labellings_of(layers, brain, options)
        self._areas: dict[str, list[_OfArea]] = {}
        self._measured: dict[RecordedArea, dict[str, _OfSubject | None]] = {}
        self._diagonals: list[Floats] = []

    def add(self, subject: RecordedArea) -> None:
        """Measure one subject's area under each labelling."""
        if self._labellings:
            self._measured[subject] = {by: self._measure(subject, codes) for by, codes in self._labellings.items()}
            self._diagonals += [np.diagonal(subject.whole)] if self._brain.rows_are == "category" else []

    def end_area(self) -> None:
        """Average the subjects that were added."""
        by_subject, self._measured = self._measured, {}
        diagonals, self._diagonals = self._diagonals, []
        if diagonals and is_constant(np.array(diagonals)):
            notify("The brain data have no similarities within categories, and so no invariance.")
            return
        subjects = list(by_subject)
        for by in self._labellings:
            measured = {subject.recording.subject: own[by] for subject, own in by_subject.items()}
            for name in (name for name, each in measured.items() if not each):
                notify(f"Subject {name} ({subjects[0].recording.area}) has too few pairs for an invariance by {by}.")
            if not (found := {name: each for name, each in measured.items() if each}):
                continue
            relative = {name: each.values.relative for name, each in found.items()}
            of_relative = AreaScore.of(subjects, relative, self._are_stimuli_new)
            if of_relative.estimate and (noisy := [name for name in found if name not in of_relative.by_subject]):
                notify(
                    f"The invariance by {by} of {of_relative.name} leaves out these subjects, whose responses do not "
                    f"clearly tell the images apart: {some(noisy)}."
                )
            counted = {name: found[name] for name in of_relative.by_subject} or found
            mean = {name: each.values.mean for name, each in counted.items()}
            of_mean = AreaScore.of(subjects, mean, self._are_stimuli_new)
            self._areas.setdefault(by, []).append(_OfArea(found, list(counted.values()), of_mean, of_relative))

    def findings(self) -> Findings:
        """Give the tables, the answer and the charts of all areas that were added."""
        by_labelling = {by: self._areas[by] for by in self._labellings if by in self._areas}
        if not by_labelling:
            return Findings()
        everything = [(by, area) for by, areas in by_labelling.items() for area in areas]
        bounds = dict.fromkeys(area.relative.name for _, area in everything if area.relative.is_lower_bound)
        if bounds and self._brain.kind == "responses":
            notify(
                f"Some subject has no repeated responses in {some(bounds)}. There the invariance keeps its trial "
                "noise, and is a lower bound."
            )
        relative = {by: [area.relative for area in areas] for by, areas in by_labelling.items()}
        gaps = {
            by: gaps_between(areas, f"invariance by {by}", self._are_stimuli_new, partial(self._on_shared_stimuli, by))
            for by, areas in relative.items()
        }
        of_layers = self.layer_rows(by_labelling)
        asked = [by for by in self._options.by or by_labelling if by in by_labelling]
        return Findings(
            tables={
                "areas": [self._area_row(by, area) for by, area in everything],
                "area_pairs": [{"by": by} | gap.row() for by, of_by in gaps.items() for gap in of_by],
                "brain_invariance": self._subject_rows(everything),
                SIDE_BY_SIDE: [self._row_as_a_layer(by, area) for by, area in everything] + of_layers,
            },
            sections=partial(self._sections, list(dict.fromkeys([*asked, *by_labelling]))),
            answer=invariance_answer({by: relative[by] for by in asked}, gaps, of_layers, self._layers, self._cases),
            methods=self._methods(list(by_labelling)),
            statistics_methods=[
                invariance.JACKKNIFE,
                *over_subjects_in_words(
                    invariance.INVARIANCE_TABLE.name, self._cases, [area.relative for _, area in everything]
                ),
                *([BETWEEN_AREAS] if any(gap.verdict for of_by in gaps.values() for gap in of_by) else []),
            ],
            citations=[invariance.CITATION],
        )

    def _measure(self, subject: RecordedArea, codes: Integers) -> _OfSubject | None:
        """Measure one subject under one labelling. The code −1 means that an image has no label."""
        noise = subject.noise()
        if self._brain.rows_are == "image":
            values, uncorrected = invariance.denoised_invariance(subject, codes, noise)
        else:  # the diagonal holds the similarities within the categories
            values = corrected_invariance(subject.whole)
            uncorrected = values.difference
        if np.isnan(uncorrected):
            return None
        values = values if subject.holds_correlations else values._replace(relative=None)
        return _OfSubject(values, uncorrected, subject.has_noise_estimate, subject.n_units)

    def _on_shared_stimuli(self, by: str, subject: str, *areas: str) -> tuple[Estimate, Estimate] | None:
        """Measure two of a subject's areas again, on the stimuli that both have."""
        brain = self._brain
        recordings = [next(each for each in brain.by_area[area] if each.subject == subject) for area in areas]
        both = [RecordedArea(each, brain.kind, brain.positions, self._options.zscore) for each in recordings]
        is_shared = both[0].has_stimulus & both[1].has_stimulus
        for each in both:
            each.whole[~is_shared] = each.whole[:, ~is_shared] = np.nan
        first, second = (self._measure(each, self._labellings[by]) for each in both)
        if first and second and first.values.relative and second.values.relative:
            return first.values.relative, second.values.relative
        return None

    def _cells(self, mean: Estimate | None, relative: Estimate | None, is_corrected: bool) -> tuple[Row, Row]:
        """Give the cells of both measures with their intervals.

        A value that is corrected for noise can pass its limit by chance, so its interval is not cut off there.
        """
        limit = np.inf if is_corrected else 1
        limit_of_mean = 2 * limit if self._brain.kind == "responses" else np.inf
        of_mean = mean.with_interval(-limit_of_mean, limit_of_mean) if mean else (None,) * 3
        of_relative = relative.with_interval(high=limit) if relative else (None,) * 3
        return dict(zip(_MEAN_COLUMNS, of_mean, strict=True)), dict(zip(RELATIVE_COLUMNS, of_relative, strict=True))

    def _subject_rows(self, everything: Sequence[tuple[str, _OfArea]]) -> list[Row]:
        """List the rows of brain_invariance.csv, area by area."""
        order = list(self._brain.by_area)
        rows: list[Row] = []
        for by, area in sorted(everything, key=lambda each: order.index(each[1].mean.area)):
            for name, subject in area.subjects.items():
                mean, relative = self._cells(subject.values.mean, subject.values.relative, subject.is_corrected)
                whose = {"group": area.mean.area, "subject": name}
                labelling = {"by": by} if self._options.by else {}
                rows.append({**whose, **mean, **labelling, **relative, "uncorrected": subject.uncorrected})
        return rows

    def _area_row(self, by: str, area: _OfArea) -> Row:
        """Make one area's row of areas.csv."""
        subjects = area.counted
        mean, relative = self._cells(area.mean.estimate, area.relative.estimate, not area.mean.is_lower_bound)
        identical = None if area.mean.is_lower_bound else float(np.mean([each.values.identical for each in subjects]))
        return {
            "by": by,
            "area": area.mean.area,
            **mean,
            **relative,
            "uncorrected": float(np.mean([each.uncorrected for each in subjects])),
            "identical": identical,
            "n_subjects": len(subjects),
            "n_units": sum(each.n_units for each in subjects) or None,
        }

    def _row_as_a_layer(self, by: str, area: _OfArea) -> Row:
        """Make one area's row of the table in which it stands beside the layers."""
        mean, relative = self._cells(area.mean.estimate, area.relative.estimate, not area.mean.is_lower_bound)
        whose = {"model": BRAIN, "features": self._brain.kind, "layer": area.mean.area, "depth": None}
        return {"by": by, **whose, **mean, **relative}

    def layer_rows(self, labellings: Iterable[str]) -> list[Row]:
        """Measure each layer under some labellings, on just the stimuli that were recorded."""
        rows: list[Row] = []
        for by, layer in itertools.product(labellings, self._layers.with_matrices):
            cells = self._of_layer(layer, self._labellings[by])
            values = {column: cells[column] for column in (*_MEAN_COLUMNS, *RELATIVE_COLUMNS)}
            rows.append({"by": by, **layer.key._asdict(), "depth": layer.depth, **values})
        return rows

    def _of_layer(self, layer: Representation, codes: Integers) -> Row:
        """Compute one layer's cells of a table of invariance. `codes` has the label of each recorded stimulus."""
        positions = self._brain.positions
        categories = self._layers.stimuli.codes
        if self._brain.rows_are == "category":
            means, sizes = layer.category_blocks(categories)
            return invariance_row(means[np.ix_(positions, positions)], sizes[positions], None)
        if np.array_equal(codes, categories):  # the run has saved these means
            return invariance_row(*layer.category_blocks(categories), None)
        has_label = codes >= 0
        matrix = layer.correlation(positions[has_label])
        return invariance_row(*invariance.means_by_label(matrix, codes[has_label], layer.omits), None)

    def _methods(self, labellings: Sequence[str]) -> list[str]:
        """Describe the measure and its correction."""
        sentences = [invariance.DEFINITION, f"Each brain area's invariance was measured by {series(labellings)}."]
        subjects = [each for areas in self._areas.values() for area in areas for each in area.subjects.values()]
        if self._options.zscore:
            sentences.append("Each unit's responses were first z-scored over the stimuli.")
        if any(each.is_corrected for each in subjects):
            sentences += [CORRECTION, _IN_INVARIANCE]
        if not all(each.is_corrected for each in subjects):
            sentences.append(LOWER_BOUNDS)
        return sentences

    def _sections(self, labellings: Sequence[str], read_table: TableReader) -> list[PageSection]:
        """Chart the areas beside the layers. Scaling only the brain's units would distort its `mean`."""
        table = read_table(SIDE_BY_SIDE)

        def section(column: str, ends: tuple[str, str], title: str, note: str, stem: str) -> PageSection:
            """Chart one of the two measures."""
            by_labelling = {}
            for by in labellings:
                areas = [getattr(area, column) for area in self._areas[by]]
                scope = areas_generalise_to(values_of([by]) if self._are_stimuli_new else "subjects", areas)
                by_labelling[by] = AreasAndLayers(table[table["by"] == by], areas, scope)
            interval = f"95% interval for new {values_of(labellings)}"
            quantity = Quantity(SIDE_BY_SIDE, column, Axis(title), interval, ends=ends)
            return areas_section(title, note, stem, quantity, by_labelling, self._layers.models)

        title = invariance.RELATIVE_INVARIANCE.title
        sections = [section("relative", RELATIVE_COLUMNS[1:], title, invariance.RELATIVE_NOTE, "invariance-areas")]
        if not (self._options.zscore and self._layers.models):
            note = f"{invariance.INVARIANCE_TABLE.note} In the brain it depends on how the units are scaled."
            title = invariance.PAIR_INVARIANCE.title
            sections.append(section("mean", _MEAN_COLUMNS[1:], title, note, "pair-invariance-areas"))
        return sections


def _labellings_of(layers: Representations, brain: BrainData, options: CompareOptions) -> dict[str, Integers]:
    """Give each recorded stimulus's label, or −1 for none, under the categories and under each column of `--by`."""
    if brain.rows_are == "category":
        return {"category": brain.positions}
    names = list(options.by or ())
    if layers.labellings.has("category"):
        names.insert(0, next((name for name in names if heading(name) == "category"), "category"))
    labellings = {name: layers.labellings.get("--by", name).codes[brain.positions] for name in names}
    return {name: codes for name, codes in labellings.items() if (codes >= 0).any()}
