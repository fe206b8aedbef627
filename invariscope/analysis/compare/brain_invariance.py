"""The brain's own pair invariance, corrected for trial noise, to set beside the layers'."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import notify
from invariscope.io.frames import Row, numeric, table_of_rows
from invariscope.measures.invariance import scores as invariance
from invariscope.measures.invariance.charts import invariance_section, relative_section
from invariscope.report.answers import Answer, Question, number, value_and_interval
from invariscope.report.charts import PageSection
from invariscope.representations.base import NoiseInPatterns
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import Reference
from invariscope.stats.arrays import Integers
from invariscope.stats.invariance import RELATIVE_COLUMNS, corrected_invariance
from invariscope.stats.similarity import is_constant
from invariscope.store.records import WHOLE

_CORRECTION = (
    "A recording's invariance was divided by how well an image correlated with itself, which also took the place of 1 "
    "in its relative invariance. That was the squared mean of the roots of the images' reliabilities, 1 − noise / "
    "total, with the noise estimated from the repeats. What the repeats' baselines added to the correlations was "
    "subtracted."
)


class AreaInvariance(NamedTuple):
    """The invariance of one area's subjects."""

    area: str
    rows: list[Row]
    """Their rows of brain_invariance.csv."""
    is_lower_bound: bool
    """Whether some subject has no repeats, so that its trial noise could not be corrected for."""

    def by_category(self, column: str) -> list[Row]:
        """List the rows for the stimuli's own categories that have a value in this column."""
        return [row for row in self.rows if row.get("by", "category") == "category" and row[column] is not None]


def labellings_of(layers: Representations, brain: BrainData, options: CompareOptions) -> dict[str, Integers]:
    """Give each recorded stimulus's label, or −1 for none, under the categories and under each column of `--by`."""
    if brain.rows_are == "category":
        return {"category": brain.positions}
    labellings = {"category": layers.stimuli.codes[brain.positions]}
    for name in options.by or ():
        labellings[name] = layers.labellings.get("--by", name).codes[brain.positions]
    return {name: codes for name, codes in labellings.items() if (codes >= 0).any()}


def invariance_of_area(
    subjects: Sequence[RecordedArea], labellings: Mapping[str, Integers], brain: BrainData, options: CompareOptions
) -> AreaInvariance:
    """Measure one area's subjects. Distances have no invariance, since they are on no fixed scale."""
    area = subjects[0].recording.area
    if brain.kind == "distance" or not labellings:
        return AreaInvariance(area, [], False)
    if brain.rows_are == "category" and is_constant(np.array([np.diagonal(each.whole) for each in subjects])):
        notify("The brain data have no similarities within categories, and so no invariance.")
        return AreaInvariance(area, [], False)
    rows: dict[str, list[Row]] = {name: [] for name in labellings}
    is_lower_bound = False
    for subject in subjects:
        noise = subject.noise()
        is_lower_bound |= noise is None
        for name, codes in labellings.items():
            if row := _row(subject, noise, codes, brain, {"by": name} if options.by else {}):
                rows[name].append(row)
    return AreaInvariance(area, [row for of_labelling in rows.values() for row in of_labelling], is_lower_bound)


def invariance_findings(areas: Sequence[AreaInvariance], layers: Representations, options: CompareOptions) -> Findings:
    """Give the table, and charts of the layers' invariance in which each area's mean is a line."""
    if not (areas := [area for area in areas if area.rows]):
        return Findings()
    methods = [invariance.DEFINITION]
    if any(area.is_lower_bound for area in areas):
        notify("Without repeated responses, the brain's invariance keeps its trial noise, and is a lower bound.")
    if not all(area.is_lower_bound for area in areas):
        methods.append(_CORRECTION)
    of_layers = []
    if invariance.has_invariance(layers.stimuli):
        of_layers = [invariance.row_by_category(layer, layers.stimuli.codes) for layer in layers.with_matrices]
    name = invariance.INVARIANCE_TABLE.name
    return Findings(
        tables={"brain_invariance": [row for area in areas for row in area.rows], name: of_layers},
        only_shown=[name],
        sections=partial(_sections, areas, of_layers, layers, options) if of_layers else list,
        answer=_answer(areas),
        methods=methods,
        statistics_methods=[invariance.JACKKNIFE],
        citations=[invariance.CITATION],
    )


def _row(
    subject: RecordedArea, noise: NoiseInPatterns | None, codes: Integers, brain: BrainData, labelling: Row
) -> Row | None:
    """Measure one subject under one labelling, whose cell is given. The code −1 means that an image has no label."""
    if brain.rows_are == "image":
        found, uncorrected = invariance.denoised_invariance(subject, codes, noise)
    else:  # the diagonal holds the similarities within the categories
        found = corrected_invariance(subject.whole)
        uncorrected = found.difference
    recording = subject.recording
    if np.isnan(uncorrected):
        notify(f"Subject {recording.subject} ({recording.area}) has too few pairs for an invariance.")
        return None
    # A value that is corrected for noise can pass its limit by chance, so its interval is not cut off there.
    limit = 1 if noise is None else np.inf
    are_correlations = brain.kind == "responses" or np.nanmax(abs(subject.whole)) <= 1 + 1e-6
    relative = found.relative.with_interval(high=limit) if found.relative and are_correlations else (None,) * 3
    limits = (-2 * limit, 2 * limit) if brain.kind == "responses" else ()
    mean = found.mean.with_interval(*limits) if found.mean else (None,) * 3
    return {
        "group": recording.area,
        "subject": recording.subject,
        **dict(zip(("mean", "ci_low", "ci_high"), mean, strict=True)),
        **labelling,
        **dict(zip(RELATIVE_COLUMNS, relative, strict=True)),
        "uncorrected": uncorrected,
    }


def _answer(areas: Sequence[AreaInvariance]) -> Answer:
    """Give each area's relative invariance by category."""
    rows = []
    for area in areas:
        name = "" if area.area == WHOLE else area.area
        if not (subjects := area.by_category("relative")):
            rows.append([name, "undefined", "", "", ""])
            continue
        values = [row["relative"] for row in subjects]
        if len(subjects) > 1:
            cells = [number(float(np.mean(values))), "", f"{number(min(values))} to {number(max(values))}"]
        else:
            cells = [*value_and_interval(*(subjects[0][column] for column in RELATIVE_COLUMNS)), ""]
        cells[0] = f"at least {cells[0]}" if area.is_lower_bound else cells[0]
        rows.append([name, *cells, str(len(subjects))])
    if not any(row[-1] for row in rows):
        return Answer()
    sentences = ["Relative invariance is the share of the difference between images that is ignored within a category."]
    if not all(area.is_lower_bound for area in areas):
        sentences.append(
            "The correction for trial noise can take it past 1. A subject with too much noise is left out."
        )
    if any(area.is_lower_bound for area in areas):
        sentences.append("Without repeats, trial noise cannot be corrected for, and the value is a lower bound.")
    header = [
        "brain area",
        "relative invariance",
        "95% interval for new categories",
        "range over the subjects",
        "subjects",
    ]
    text = "How much does the brain itself group the images by category?"
    return Answer([Question.of(text, header, rows, sentences, "brain_invariance.csv")])


def _sections(
    areas: Sequence[AreaInvariance], of_layers: Sequence[Row], layers: Representations, options: CompareOptions
) -> list[PageSection]:
    """Chart the layers' invariance beside the areas'. Scaling only the brain's units would distort its `mean`."""
    rows = numeric(table_of_rows(of_layers, list(of_layers[0])))
    sections = [relative_section(rows, layers.models, _references(areas, "relative"))]
    if not options.zscore:
        sections.append(invariance_section(rows, layers.models, _references(areas, "mean")))
    return sections


def _references(areas: Sequence[AreaInvariance], column: str) -> list[Reference]:
    """Average one column of the rows by category over each area's subjects."""
    references = []
    for area in areas:
        if rows := area.by_category(column):
            name = "Brain" if area.area == WHOLE else f"Brain, {area.area}"
            name += " (lower bound)" if area.is_lower_bound else ""
            references.append(Reference(name, float(np.mean([row[column] for row in rows]))))
    return references
