"""Charts of what each label is taken for."""

from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.analysis.brain_words import AREA
from invariscope.analysis.decode.tasks import DecodingTask
from invariscope.report.answers import place
from invariscope.report.charts import ChartChoice, ColourScale, Figure, HeatMap, MapAxis, PageSection
from invariscope.report.curves import chart_choice_of
from invariscope.report.styles import SHARES, with_caveats
from invariscope.representations.models import MeasuredModel
from invariscope.scores.areas import area_in_words
from invariscope.scores.descriptions import LABELLING
from invariscope.scores.scores import best_key
from invariscope.stats.arrays import Integers
from invariscope.store.records import BRAIN, WHOLE, Key

_MOST_MAPPED_CLASSES = 200
_MOST_COUNTED_CLASSES = 30
"""With more classes than these, the confusions are not charted, or their counts are not written in the cells."""


def confusions(tasks: Sequence[DecodingTask], models: Sequence[MeasuredModel]) -> list[PageSection]:
    """Chart the confusions of the best layer of each model and kind of features."""
    chart_choices = []
    figures = []
    for task in tasks:
        if not (len(task.names) <= _MOST_MAPPED_CLASSES):
            continue
        when = {LABELLING.title: [task.by]} if len(tasks) > 1 else {}
        for model, kind in [(each, kind) for each in models for kind in each.info.kinds]:
            signed_scores: Mapping[Key, float] = {
                key: each.value for key, each in task.estimates.items() if key.features == kind
            }
            if key := best_key(signed_scores, model.label):
                chart = _confusion_map(task, [task.predictions[key]])
                chart_choices.append(
                    chart_choice_of(chart, model, kind, when, f"{task.by}, at its best layer, {key.layer}")
                )
                if not model.is_control:
                    title = with_caveats(f"Confusions of {task.by}: {model.label}, {place(key)}", [model])
                    figures.append(Figure(f"confusions-{task.by}-{model.label}-{kind}", title, [chart]))
    note = "What each label is taken for. A number counts the images, and a colour gives their share of the row."
    return [PageSection("Confusions", note, chart_choices, figures), _of_areas(tasks, note)]


def _of_areas(tasks: Sequence[DecodingTask], note: str) -> PageSection:
    """Chart the confusions of each brain area, with those of its subjects added up."""
    chart_choices = []
    figures = []
    for task in [task for task in tasks if len(task.names) <= _MOST_MAPPED_CLASSES]:
        when = {LABELLING.title: [task.by]} if len(tasks) > 1 else {}
        for area, fits in task.areas.items():
            chart = _confusion_map(task, [fit.predictions for fit in fits.values()])
            name = area_in_words(area)
            name += f", all {len(fits)} subjects together" if len(fits) > 1 else ""
            chart_choices.append(ChartChoice(chart, f"{task.by}, in {name}", {AREA.title: [area], **when}))
            file_name = f"confusions-{task.by}-{BRAIN}" + ("" if area == WHOLE else f"-{area}")
            figures.append(Figure(file_name, f"Confusions of {task.by}: {name}", [chart]))
    return PageSection("Confusions in the brain", note, chart_choices, figures)


def _confusion_map(task: DecodingTask, predictions: Sequence[Integers]) -> HeatMap:
    """Count how often each true label was taken for each other by some read-outs."""
    names = task.names
    counts = np.zeros((len(names), len(names)), int)
    for predicted in predictions:
        np.add.at(counts, (task.labels[predicted >= 0], predicted[predicted >= 0]), 1)
    texts = [[str(count or "") for count in row] for row in counts] if len(names) <= _MOST_COUNTED_CLASSES else []
    axes = MapAxis(names, "True label"), MapAxis(names, "Predicted label")
    scale = ColourScale("Share of the row's images", SHARES, 0, 1)
    return HeatMap("", counts / counts.sum(1, keepdims=True).clip(1), *axes, scale, texts=texts, is_square=True)
