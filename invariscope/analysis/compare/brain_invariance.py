"""The brain's own pair invariance, corrected for trial noise, to set beside the layers'."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.brain.matrices import Matrices, NoiseInPatterns
from invariscope.brain.recordings import BrainData
from invariscope.errors import notify
from invariscope.io.frames import Row, numeric, table_of_rows
from invariscope.report.answers import number
from invariscope.report.charts import Topic
from invariscope.report.score_charts import invariance_topic, relative_topic
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import Reference
from invariscope.stats.arrays import Integers
from invariscope.stats.invariance import RELATIVE_COLUMNS, block_means, corrected_invariance
from invariscope.stats.similarity import is_constant
from invariscope.store.records import WHOLE
from invariscope.study import invariance

_CORRECTION = (
    "A recording's invariance was divided by how well an image correlated with itself, which also took the place of 1 "
    "in its relative invariance. That was the squared mean of the roots of the images' reliabilities, 1 − noise / "
    "total, with the noise estimated from the repeats. What the repeats' baselines added to the correlations was "
    "subtracted."
)
_MOST_AREAS = 4


class BrainInvariance:
    """Gathers each subject's invariance, one area at a time, under the categories and the labellings of `--by`."""

    def __init__(self, layers: Representations, brain: BrainData, options: CompareOptions) -> None:
        self._layers = layers
        self._brain = brain
        self._options = options
        self._rows: list[Row] = []
        self._uncorrected_areas: set[str] = set()
        self._labellings = {
            "category": layers.stimuli.codes[brain.positions] if brain.unit == "image" else brain.positions
        }
        if brain.unit == "image":
            for name in options.by or ():
                self._labellings[name] = layers.labellings.get("--by", name).codes[brain.positions]

    def add(self, subjects: Sequence[Matrices]) -> None:
        """Measure one area's subjects. Distances have no invariance, since they are on no fixed scale."""
        labellings = {name: codes for name, codes in self._labellings.items() if (codes >= 0).any()}
        if self._brain.kind == "distance" or not labellings:
            return
        if self._brain.unit == "category" and is_constant(np.array([np.diagonal(each.whole) for each in subjects])):
            notify("The brain data have no similarities within categories, and so no invariance.")
            return
        rows: dict[str, list[Row]] = {name: [] for name in labellings}
        for subject in subjects:
            if (noise := subject.noise_in_patterns()) is None:
                self._uncorrected_areas.add(subject.recording.group)
            for name, codes in labellings.items():
                if row := self._row(subject, noise, name, codes):
                    rows[name].append(row)
        self._rows += [row for of_labelling in rows.values() for row in of_labelling]

    def findings(self) -> Findings:
        """Give the table, and charts of the layers' invariance in which each area's mean is a line."""
        if not self._rows:
            return Findings()
        methods = [invariance.DEFINITION, invariance.JACKKNIFE]
        if self._uncorrected_areas:
            notify("Without repeated responses, the brain's invariance keeps its trial noise, and is a lower bound.")
        if self._uncorrected_areas != {row["group"] for row in self._rows}:
            methods.append(_CORRECTION)
        of_layers = []
        if invariance.has_invariance(self._layers.stimuli):
            of_layers = [
                invariance.row_by_category(each, self._layers.stimuli.codes) for each in self._layers.with_matrices
            ]
        return Findings(
            tables={"brain_invariance": self._rows, invariance.INVARIANCE_TABLE.name: of_layers},
            only_shown=[invariance.INVARIANCE_TABLE.name],
            topics=partial(self._topics, of_layers) if of_layers else list,
            answer=self._answer(),
            methods=methods,
            citations=[invariance.CITATION],
        )

    def _by_area(self, column: str) -> dict[str, list[Row]]:
        """Sort the rows by category that have a value in this column by their area."""
        by_area = defaultdict(list)
        for row in self._rows:
            if row.get("by", "category") == "category" and row[column] is not None:
                by_area[row["group"]].append(row)
        return by_area

    def _references(self, column: str) -> list[Reference]:
        """Average one column of the rows by category over each area's subjects."""
        references = []
        for area, rows in self._by_area(column).items():
            name = "Brain" if area == WHOLE else f"Brain, {area}"
            name += " (lower bound)" if area in self._uncorrected_areas else ""
            references.append(Reference(name, float(np.mean([row[column] for row in rows]))))
        return references

    def _answer(self) -> list[str]:
        """Give the relative invariance of the first few areas."""
        sentences = []
        for area, rows in list(self._by_area("relative").items())[:_MOST_AREAS]:
            values = [row["relative"] for row in rows]
            text = f"The relative invariance by category of {'the recordings' if area == WHOLE else area} is "
            text += number(float(np.mean(values)))
            if len(rows) > 1:
                text += f", as the mean of {len(rows)} subjects from {number(min(values))} to {number(max(values))}"
            elif rows[0]["relative_low"] is not None:
                ends = f"{number(rows[0]['relative_low'])} to {number(rows[0]['relative_high'])}"
                text += f", 95% interval for new categories {ends}"
            is_bound = area in self._uncorrected_areas
            sentences.append(f"{text}.{' Without repeats, that is a lower bound.' if is_bound else ''}")
        return [" ".join(sentences)] if sentences else []

    def _topics(self, of_layers: Sequence[Row]) -> list[Topic]:
        """Chart the layers' invariance beside the areas'. Scaling only the brain's units would distort its `mean`."""
        models = self._layers.models
        rows = numeric(table_of_rows(of_layers, list(of_layers[0])))
        topics = [relative_topic(rows, models, self._references("relative"))]
        if not self._options.zscore:
            topics.append(invariance_topic(rows, models, self._references("mean")))
        return topics

    def _row(self, subject: Matrices, noise: NoiseInPatterns | None, labelling: str, codes: Integers) -> Row | None:
        """Measure one subject under one labelling, in which −1 means that an image has no label."""
        group, name = subject.recording.group, subject.recording.subject
        has_label = codes >= 0
        pairs = np.ix_(has_label, has_label)
        # By category, the diagonal must hold the similarities within the categories.
        means = block_means(subject.whole[pairs], codes[has_label]) if self._brain.unit == "image" else subject.whole
        found = as_measured = corrected_invariance(means)
        if np.isnan(as_measured.difference):
            notify(f"Subject {name} ({group}) has too few pairs for an invariance.")
            return None
        if self._brain.unit == "image" and noise is not None:
            means = block_means((subject.whole - noise.shared)[pairs], codes[has_label])
            categories = np.unique(codes[has_label], return_inverse=True)[1]
            found = corrected_invariance(means, noise.reliabilities[has_label], categories)
        # A value that is corrected for noise can pass its limit by chance, so its interval is not cut off there.
        limit = 1 if noise is None else np.inf
        are_correlations = self._brain.kind == "responses" or np.nanmax(abs(subject.whole)) <= 1 + 1e-6
        relative = found.relative.with_interval(high=limit) if found.relative and are_correlations else (None,) * 3
        limits = (-2 * limit, 2 * limit) if self._brain.kind == "responses" else ()
        mean = found.mean.with_interval(*limits) if found.mean else (None,) * 3
        return (
            {"group": group, "subject": name}
            | dict(zip(("mean", "ci_low", "ci_high"), mean, strict=True))
            | ({"by": labelling} if self._options.by else {})
            | dict(zip(RELATIVE_COLUMNS, relative, strict=True))
            | {"uncorrected": as_measured.difference}
        )
