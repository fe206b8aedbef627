"""The brain's own pair invariance, corrected for trial noise, to set beside the layers'."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.brain.matrices import Matrices
from invariscope.brain.recordings import BrainData
from invariscope.errors import notify, some
from invariscope.io.frames import Row, numeric, table_of_rows
from invariscope.report.answers import number
from invariscope.report.charts import Topic
from invariscope.report.score_charts import invariance_topic, relative_topic
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.invariance import RELATIVE_COLUMNS, block_means, corrected_invariance
from invariscope.stats.similarity import is_constant
from invariscope.store.records import WHOLE
from invariscope.study import invariance
from invariscope.study.layers import Layers
from invariscope.study.scores import Reference

_CORRECTION = (
    "A recording's invariance was divided by how well an image correlated with itself, which also took the place of 1 "
    "in its relative invariance. That was the squared mean of the roots of the images' reliabilities, 1 − noise / "
    "total, with the noise estimated from the repeats."
)


class BrainInvariance:
    """Gathers each subject's invariance, one area at a time, under the categories and the labellings of `--by`."""

    def __init__(self, layers: Layers, brain: BrainData, options: CompareOptions) -> None:
        self._layers = layers
        self._brain = brain
        self._options = options
        self._rows: list[Row] = []
        self._uncorrected_areas: set[str] = set()
        self._labellings = {"category": layers.run.codes[brain.positions] if brain.unit == "image" else brain.positions}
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
        reliabilities = [subject.reliabilities() for subject in subjects]
        if any(each is None for each in reliabilities):
            self._uncorrected_areas.add(subjects[0].recording.group)
        for name, codes in labellings.items():
            for subject, of_subject in zip(subjects, reliabilities, strict=True):
                self._add_row(subject, of_subject, name, codes)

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
        if invariance.has_invariance(self._layers.run):
            of_layers = list(map(invariance.row_by_category, self._layers.with_matrices))
        return Findings(
            tables={"brain_invariance": self._rows},
            shown_tables={invariance.INVARIANCE_TABLE.name: of_layers},
            topics=partial(self._topics, of_layers) if of_layers else list,
            answer=self._answer(),
            methods=methods,
            citations=[invariance.CITATION],
        )

    def _references(self, column: str) -> list[Reference]:
        """Average one column of the rows by category over each area's subjects."""
        by_area = defaultdict(list)
        for row in self._rows:
            if row.get("by", "category") == "category" and row[column] is not None:
                name = "Brain" if row["group"] == WHOLE else f"Brain, {row['group']}"
                by_area[name + (" (lower bound)" if row["group"] in self._uncorrected_areas else "")].append(
                    row[column]
                )
        return [Reference(name, float(np.mean(values))) for name, values in by_area.items()]

    def _answer(self) -> list[str]:
        """Give the relative invariance of the first few areas."""
        values = [f"{number(each.low)} for {each.label}" for each in self._references("relative")]
        return [f"The recordings' relative invariance by category is {some(values, 4)}."] if values else []

    def _topics(self, of_layers: Sequence[Row]) -> list[Topic]:
        """Chart the layers' invariance beside the areas'. Scaling only the brain's units would distort its `mean`."""
        models = self._layers.models
        rows = numeric(table_of_rows(of_layers, list(of_layers[0])))
        topics = [relative_topic(rows, models, self._references("relative"))]
        if not self._options.zscore:
            topics.append(invariance_topic(rows, models, self._references("mean")))
        return topics

    def _add_row(self, subject: Matrices, reliabilities: Floats | None, labelling: str, codes: Integers) -> None:
        """Measure one subject under one labelling, in which −1 means that an image has no label."""
        group, name = subject.recording.group, subject.recording.subject
        means = subject.whole  # by category, its diagonal must hold the similarities within the categories
        if self._brain.unit == "image":
            has_label = codes >= 0
            means = block_means(subject.whole[np.ix_(has_label, has_label)], codes[has_label])
        if self._brain.unit == "image" and reliabilities is not None:
            categories = np.unique(codes[has_label], return_inverse=True)[1]
            found = corrected_invariance(means, reliabilities[has_label], categories)
        else:
            found = corrected_invariance(means)
        if np.isnan(found.uncorrected):
            notify(f"Subject {name} ({group}) has too few pairs for an invariance.")
            return
        are_correlations = self._brain.kind == "responses" or np.nanmax(abs(subject.whole)) <= 1 + 1e-6
        relative = found.relative.with_interval(high=1) if found.relative and are_correlations else (None,) * 3
        mean = found.mean.with_interval(*((-2, 2) if self._brain.kind == "responses" else ()))
        self._rows.append(
            {"group": group, "subject": name}
            | dict(zip(("mean", "ci_low", "ci_high"), mean, strict=True))
            | ({"by": labelling} if self._options.by else {})
            | dict(zip(RELATIVE_COLUMNS, relative, strict=True))
            | {"uncorrected": found.uncorrected}
        )
