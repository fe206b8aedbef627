"""The answer for tolerance: which views each model's deepest measured layer tolerates, and the models' verdicts.

The deepest layer is described because it is nearest to what a network hands on. The most tolerant one is often the
first, once pooled.
"""

from collections import defaultdict
from collections.abc import Mapping

import pandas as pd

from invariscope.config.transforms import View, view_of
from invariscope.errors import series
from invariscope.measures.tolerance.scores import VIEW, scores_by_view
from invariscope.measures.tolerance.views import changing_views, deepest_layer, middle_views
from invariscope.report.answers import (
    MOST_ROWS,
    Answer,
    Question,
    layer_cell,
    name_of,
    number,
    place,
    value_and_interval,
)
from invariscope.report.curves import Models
from invariscope.report.reported import reported_in
from invariscope.report.score_answers import CONTROLS_SEED, controls_answer
from invariscope.report.score_sentences import tally_of_verdicts
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.scores.ranking import Ranking, by_halves_in_words
from invariscope.scores.scores import Scores
from invariscope.store.records import Key

_MOST_COLUMNS = 4
_OF_VERDICTS = "The verdicts, in controls.csv, are on each model's most tolerant layer, which is often an early one."
_MEANING = (
    "At 1 a change makes no difference to the layer, and at 0 the changed image is no more like its original than like "
    "other images."
)

Tolerances = Mapping[View, tuple[float, float, float]]
"""One layer's tolerance to each view, with the ends of its interval."""


def tolerance_answer(table: pd.DataFrame, models: Models) -> Answer:
    """Speak of the models that are no controls. Views that change no image are left out."""
    if not any(changing_views(model.measurements) for model in models):
        return Answer(remarks=["No view changes any image, so there is no tolerance to report."])
    main = [model for model in models if not model.is_control and model.keys()]
    by_model = {model: values for model in main if (values := _at_deepest_layer(model, table))}
    verdicts, controls = _against_controls(models, next(iter(by_model), None))
    if not by_model:
        return Answer.joined([Answer(remarks=["No deepest layer has a defined tolerance: see the notices."]), controls])
    columns = list(by_model)[:_MOST_COLUMNS]
    every_view = list(dict.fromkeys(view for model in columns for view in by_model[model]))
    views = every_view if len(every_view) <= MOST_ROWS else middle_views(every_view)
    header = ["change", *map(_heading, columns)]
    rows = []
    for view in views:
        cells = [by_model[model].get(view) for model in columns]
        if len(columns) == 1 and cells[0]:
            rows.append([view.label, *value_and_interval(*cells[0])])
        else:
            rows.append([view.label, *(number(each[0]) if each else "" for each in cells), ""])
    sentences = [_most_and_least(columns[0], by_model[columns[0]]), _MEANING, *verdicts]
    if len(columns) == 1:
        sentences.append("Intervals are for new images.")
    text = "Which changes does the deepest measured layer tolerate?"
    question = Question.of(text, [*header, "95% interval"], rows, sentences, "tolerance.csv")
    if len(views) < len(every_view) or len(by_model) > len(columns):
        limits = ["the middle level of each transform"] if len(views) < len(every_view) else []
        limits += [f"the first {len(columns)} of {len(by_model)} models"] if len(by_model) > len(columns) else []
        question = question._replace(footnote=f"This shows {series(limits)}. tolerance.csv has the rest.")
    layers = {model.label: deepest_layer(model) for model in by_model}
    opens_on = {VIEW.title: middle_views(every_view)[0].label}
    return Answer.joined([Answer([question], layers=layers, opens_on=opens_on), controls])


def _heading(model: MeasuredModel) -> str:
    """Name a model's column. The pixels have no layers to tell apart."""
    return name_of(model) if model.info.is_pixel_baseline else f"{name_of(model)}, {layer_cell(deepest_layer(model))}"


def _at_deepest_layer(model: MeasuredModel, table: pd.DataFrame) -> Tolerances:
    """Read the tolerances of that layer that are defined, to the views that change some image."""
    rows = table[(table[list(Key._fields)] == list(deepest_layer(model))).all(axis=1)].dropna(subset="tolerance")
    changing = changing_views(model.measurements)
    views = map(view_of, rows["transform"], rows["level"])
    values = rows[["tolerance", "ci_low", "ci_high"]].to_numpy(float).tolist()
    return {view: tuple(each) for view, each in zip(views, values, strict=True) if view in changing}


def _most_and_least(model: MeasuredModel, values: Tolerances) -> str:
    """Name the views to which one model's deepest layer is most and least tolerant."""
    ordered = sorted(values, key=lambda view: -values[view][0])
    most, least = (f"{view.label} ({number(values[view][0])})" for view in (ordered[0], ordered[-1]))
    subject = name_of(model) if model.info.is_pixel_baseline else f"{place(deepest_layer(model))} of {name_of(model)}"
    if len(ordered) == 1:
        return f"The tolerance of {subject} to {ordered[0].label} is {number(values[ordered[0]][0])}."
    return f"The tolerance of {subject} is highest for {most}, and lowest for {least}."


def _against_controls(models: Models, first: MeasuredModel | None) -> tuple[list[str], Answer]:
    """Set each model against its controls. Give the sentence on the first model, and the rows of controls.csv."""
    by_view = defaultdict(list)
    for model in models:
        if any(model.is_compared_with(other) or other.is_compared_with(model) for other in models):
            for view, scores in scores_by_view(Representations.of([model]), CONTROLS_SEED).items():
                by_view[view].append(scores)
    slices = list(map(Scores.of_all_models, by_view.values()))
    rankings = [Ranking.of(scores, models, against_controls_only=True) for scores in slices]
    controls = controls_answer(rankings, models)
    if any(scores.has_choice for scores in slices):
        controls.methods[:0] = by_halves_in_words("images", "tolerance")
    reported = [each for pair in zip(slices, rankings, strict=True) for each in reported_in(*pair, models)]
    of_first = [each for each in reported if each.model is first]
    if not (first and of_first):
        return [], controls
    sentences = tally_of_verdicts(name_of(first), of_first, models, "view")
    return [_OF_VERDICTS, *sentences] if sentences else [], controls
