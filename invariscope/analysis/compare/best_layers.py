"""Which layers each of several brain areas is most like: the answer, and a map of all layers against all areas."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from invariscope.analysis.base import Findings, TableReader
from invariscope.errors import series
from invariscope.report.answers import Answer, Question, layer_in_words, main_models, name_of
from invariscope.report.charts import ColourScale, Figure, HeatMap, MapAxis, PageSection
from invariscope.report.curves import Models, chart_choice_of, described
from invariscope.report.styles import SEQUENTIAL, short, with_caveats
from invariscope.representations.models import MeasuredModel
from invariscope.scores.scores import Scores, best_key
from invariscope.store.records import Key

TIES = (
    "A layer tied with its model's best for an area unless its paired difference from that layer had an interval "
    "that excluded 0, with Šidák's correction for the model's other layers."
)
_MOST_NAMED = 3
_MARKS = "● is a model's best layer, and ○ is not clearly worse."


def best_layers(slices: Sequence[Scores], models: Models) -> Findings:
    """Set the areas' scores side by side. Each of `slices` is one area's."""
    if len(slices) < 2:
        return Findings()
    return Findings(answer=_answer(slices, models), sections=partial(_sections, slices, models))


def _answer(slices: Sequence[Scores], models: Models) -> Answer:
    """List, for the network that matches the areas best, the layers that tie for each area."""
    with_layers = [model for model in main_models(models) if len(model.info.layers) > 1]
    best_scores = {
        model: [scores.signed_scores[key] for scores in slices if (key := best_key(scores.signed_scores, model.label))]
        for model in with_layers
    }
    if not (candidates := [model for model, values in best_scores.items() if len(values) == len(slices)]):
        return Answer()
    model = max(candidates, key=lambda each: sum(best_scores[each]))
    tied = {short(scores.group): _tied_layers(scores, model) for scores in slices}
    first, *others = list(tied) if len(tied) <= _MOST_NAMED else [short(slices[0].group), short(slices[-1].group)]
    opening = f"area {first}" if first.isdecimal() else first
    clauses = [f"{opening} is most like {tied[first]}", *(f"{area} like {tied[area]}" for area in others)]
    sentences = [
        f"In {name_of(model)}, {', '.join(clauses[:-1])}, and {clauses[-1]}.",
        "These are the layers that are not clearly worse than the best, however low that scores.",
    ]
    if set(tied.values()) == {"no layer in particular"}:
        sentences = [f"For no area is any layer of {name_of(model)} clearly worse than its best."]
    header = ["brain area", f"layers of {name_of(model)}"]
    rows = [[area, layers] for area, layers in tied.items()]
    return Answer([Question.of("Which layers is each area most like?", header, rows, sentences, "comparison.csv")])


def _tied_layers(scores: Scores, model: MeasuredModel) -> str:
    """Name the layers of a model that tie for one area in any kind of features, such as `layer1 or layer2`."""
    tied = {key.layer for key in scores.keys if key.model == model.label and scores.cells[key]["ties_best"]}
    names = [layer_in_words(short(layer.name)) for layer in model.info.layers if layer.name in tied]
    if len(names) <= _MOST_NAMED:
        return series(names, "or")
    if len(names) == len(model.info.layers):
        return "no layer in particular"
    return f"any of {len(names)} layers from {names[0]} to {names[-1]}"


def _sections(slices: Sequence[Scores], models: Models, read_table: TableReader) -> list[PageSection]:
    """Chart the map: on the page for one model and kind of features at a time, and in print for all networks."""
    name = slices[0].table.name
    table = read_table(name)
    row_of = dict(zip(table[[*Key._fields, "group"]].itertuples(index=False, name=None), table.index, strict=True))
    by_label = {model.label: model for model in models}
    keys = list(dict.fromkeys(key for scores in slices for key in scores.keys))
    blocks = {block: list(of_block) for block, of_block in itertools.groupby(keys, lambda key: key[:2])}
    across = MapAxis([scores.group for scores in slices], "Brain area")
    best = [{best_key(scores.signed_scores, model.label) for model in models} for scores in slices]

    def chart(shown: Sequence[Key], down: MapAxis) -> HeatMap:
        """Make the map with a row for each of these layers."""
        values = np.array([[scores.estimates[key].value for scores in slices] for key in shown])
        marks = [
            ["●" if key in best[n] else "○" if each.cells[key]["ties_best"] else "" for n, each in enumerate(slices)]
            for key in shown
        ]
        low, high = np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0.01)
        scale = ColourScale(slices[0].statistic.title, SEQUENTIAL, float(low), float(high))
        rows = [row_of[(*key, scores.group)] for key in shown for scores in slices]
        return HeatMap("", values, down, across, scale, texts=marks, table=name, rows=rows, caption=_MARKS)

    chart_choices = [
        chart_choice_of(chart(shown, MapAxis([key.layer for key in shown], "Layer")), by_label[label], kind)
        for (label, kind), shown in blocks.items()
    ]
    printed = {block: shown for block, shown in blocks.items() if by_label[block[0]] in main_models(models)} or blocks
    shown = [key for of_block in printed.values() for key in of_block]
    edges = np.cumsum([0, *map(len, printed.values())]).tolist()
    down = MapAxis([key.layer for key in shown], "Layer", edges=edges, groups=[described(*block) for block in printed])
    figure = Figure("areas-and-layers", with_caveats("Each area's match to each layer", models), [chart(shown, down)])
    return [PageSection("Areas and layers", "How like each brain area each layer is.", chart_choices, [figure])]
