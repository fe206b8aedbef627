"""The answer for tolerance: which views a network's last layer tolerates, and how it compares with its controls.

The last layer is described because it is what a network hands on. The most tolerant one is often the first, once
pooled.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from invariscope.config.transforms import View, view_of
from invariscope.errors import counted, series
from invariscope.measures.tolerance.scores import scores_by_view
from invariscope.measures.tolerance.views import changing_views
from invariscope.report.answers import CONTROLS_SEED, MOST_MODELS, Answer, answer_against_controls, number, place
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.scores.scores import Scores
from invariscope.store.records import Key

_GRADES = {"tolerant": 0.8, "partly tolerant": 0.5, "sensitive": -np.inf}
"""The least tolerance that earns each word."""
_KEY = "Tolerant means a tolerance of at least four fifths, and sensitive of under a half."


def tolerance_answer(table: pd.DataFrame, models: Sequence[MeasuredModel]) -> Answer:
    """Speak of each model that is no control. Views that change no image are left out."""
    if not any(changing_views(model.measurements) for model in models):
        return Answer(["No view changes any image, so there is no tolerance to report."])
    main = [model for model in models if not model.is_control and model.keys()]
    answer = Answer.joined(_of_last_layer(model, table) for model in main[:MOST_MODELS])
    if len(main) > MOST_MODELS:
        answer.sentences.append(f"tolerance.csv has the {counted(len(main) - MOST_MODELS, 'other model')}.")
    answer.sentences.append(_KEY if answer.layers else "No last layer has a defined tolerance: see the notices.")
    by_view = defaultdict(list)
    for model in models:
        if any(model.is_compared_with(other) or other.is_compared_with(model) for other in models):
            for view, scores in scores_by_view(Representations.of([model]), CONTROLS_SEED).items():
                by_view[view].append(scores)
    if not by_view:
        return answer
    return Answer.joined([answer, answer_against_controls(list(map(Scores.of_all_models, by_view.values())), models)])


def _of_last_layer(model: MeasuredModel, table: pd.DataFrame) -> Answer:
    """Grade the views at one model's last layer."""
    last = _last_layer(model)
    rows = table[(table[list(Key._fields)] == list(last)).all(axis=1)].dropna(subset="tolerance")
    changing = changing_views(model.measurements)
    measured = zip(map(view_of, rows["transform"], rows["level"]), rows["tolerance"], strict=True)
    if not (values := {view: value for view, value in measured if view in changing}):
        return Answer()
    graded = defaultdict(list)
    for view, value in values.items():
        graded[next(grade for grade, least in _GRADES.items() if value >= least)].append(view)
    clauses = [f"{grade} to {_listed(graded[grade], values)}" for grade in _GRADES if grade in graded]
    sentence = f"The last layer of {model.label}, {place(last)}, is {'; '.join(clauses)}."
    return Answer([sentence], layers={model.label: last})


def _last_layer(model: MeasuredModel) -> Key:
    """Find what a network hands on: its last layer's class token, or else that layer's pooled or raw features."""
    layer = [layer for layer in model.info.layers if layer.widths][-1]
    return Key(model.label, next(kind for kind in ("cls", "pooled", "raw") if kind in layer.widths), layer.name)


def _listed(views: Sequence[View], values: Mapping[View, float]) -> str:
    """List some of the views that have `values`, with those, as in `flip (0.9) and shift 1 px/2 px (0.8)`."""
    parts = []
    for transform in dict.fromkeys(view.transform for view in views):
        listed = [view for view in views if view.transform == transform]
        has_every_level = len(listed) == sum(view.transform == transform for view in values) and len(listed) > 2
        levels = "at every level" if has_every_level else "/".join(view.level_label for view in listed)
        least, most = (number(pick(values[view] for view in listed)) for pick in (min, max))
        parts.append(
            f"{transform} {levels}".strip() + (f" ({least})" if least == most else f" (between {least} and {most})")
        )
    return series(parts)
