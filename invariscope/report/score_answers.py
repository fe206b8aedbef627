"""The answer that follows from `Scores`: each model's one score, and its verdicts."""

from collections.abc import Sequence

from invariscope.errors import counted
from invariscope.io.frames import Row
from invariscope.report.answers import MOST_ROWS, Answer, Question, layer_cell, name_of, place, value_and_interval
from invariscope.report.charts import RANKED_MENU
from invariscope.report.curves import Models
from invariscope.report.reported import Reported, reported_in, verdicts_of
from invariscope.report.score_sentences import (
    RIVALS,
    about_one_slice,
    about_several_slices,
    values_of,
    what_the_score_is,
)
from invariscope.report.styles import short
from invariscope.scores.ranking import RANKING, SIMULTANEOUS, Ranking, against_cells
from invariscope.scores.scores import Scores, numbered_axis
from invariscope.scores.shuffles import remark_on

CONTROLS_TABLE = "controls"
CONTROLS_SEED = 0
"""A run splits its stimuli as `compare` does by default, whatever its own seed, so that the two give one verdict."""
_MOST_ROWS_WITH_CONTROLS = 6


def answer_of_table(slices: Sequence[Scores], models: Models, against: str | None = None) -> Answer:
    """Say what the slices of one table show. The model `against` is among those that each model is set against."""
    if slices[0].statistic.difference_of:
        return _differences_answer(slices)
    return ranked_answer(slices, [Ranking.of(scores, models) for scores in slices], models, against)


def ranked_answer(
    slices: Sequence[Scores], rankings: Sequence[Ranking], models: Models, against: str | None = None
) -> Answer:
    """Make one question of some slices, each with its ranking."""
    by_slice = [reported_in(scores, ranking, models) for scores, ranking in zip(slices, rankings, strict=True)]
    everyone = [each for reported in by_slice for each in reported]
    main_by_slice = [
        [each for each in reported if not each.model.is_control] or reported for reported in by_slice if reported
    ]
    first = slices[0]
    if not everyone:
        return Answer(remarks=[f"No layer has a defined {first.statistic.name}: see the notices."])
    leaders = [reported[0] for reported in main_by_slice]
    sign = 1 if first.statistic.higher_is_better else -1
    top = max(leaders, key=lambda each: sign * each.interval[0])
    shown = _rows_to_show(everyone, main_by_slice)
    if len(slices) == 1:
        sentences = about_one_slice(main_by_slice[0], models, against)
    else:
        sentences = about_several_slices(leaders, [reported[0] for reported in by_slice if reported], models, against)
    sentences += what_the_score_is(shown)
    if len(slices) == 1:
        sentences += [*first.caption.notes, remark_on(first, top.best, f"{place(top.best)} of {name_of(top.model)}")]
    else:
        sentences += [note for note in first.caption.notes if all(note in each.caption.notes for each in slices)]
    text = first.caption.question or f"What is each model's {first.statistic.name}?"
    file = f"{RANKING if first.held_out else first.table.name}.csv"
    question = Question.of(text, *_table(shown, len(slices) > 1, models, against), sentences, file)
    if (n_left_out := sum(map(len, main_by_slice)) - len(shown)) > 0:
        question = question._replace(
            footnote=f"This is a selection. {file} also has {counted(n_left_out, 'other row')}."
        )
    in_top_slice = [each for each in everyone if each.scores is top.scores]
    opens_on = {axis.title: str(label) for axis, label in top.scores.labels.items()} | {RANKED_MENU: top.ranking.group}
    return Answer([question], layers={each.model.label: each.best for each in (top, *in_top_slice)}, opens_on=opens_on)


def controls_answer(rankings: Sequence[Ranking], models: Models) -> Answer:
    """List each model's differences from its controls as the rows of a run's controls.csv. Nothing is said of them."""
    rows: list[Row] = []
    for ranking in rankings:
        for model in models:
            for control in filter(model.is_compared_with, models):
                best, controls_best = ranking.best_layer(model.label), ranking.best_layer(control.label)
                if best and controls_best:
                    gap = ranking.gap(model.label, control.label)
                    values = gap[2:] if gap else (None, None, None, "unclear")
                    row = {"statistic": ranking.statistic, "group": ranking.group, **best._asdict()}
                    row |= dict(zip(("difference", "ci_low", "ci_high", "verdict"), values, strict=True))
                    rows.append(row | against_cells(controls_best))
    has_gaps = any(ranking.gaps for ranking in rankings)
    return Answer(tables={CONTROLS_TABLE: rows}, methods=[SIMULTANEOUS] if has_gaps else [])


def _rows_to_show(everyone: Sequence[Reported], main_by_slice: Sequence[Sequence[Reported]]) -> Sequence[Reported]:
    """Choose the table's rows: everyone if they are few, or else the main models, or else only each slice's leader."""
    main = [each for reported in main_by_slice for each in reported]
    if len(main_by_slice) == 1:
        return everyone if len(everyone) <= _MOST_ROWS_WITH_CONTROLS else main
    if len(main) <= MOST_ROWS:
        return main
    leaders = [reported[0] for reported in main_by_slice]
    if len(leaders) <= MOST_ROWS:
        return leaders
    printed = [each for each in leaders if each.scores.caption.is_printed]
    return printed[:: -(-len(printed) // MOST_ROWS)] if numbered_axis(leaders[0].scores) else printed[:MOST_ROWS]


def _table(
    shown: Sequence[Reported], has_axes: bool, models: Models, against: str | None
) -> tuple[list[str], list[list[str]]]:
    """Make the header and the rows. A column that stays empty is dropped later."""
    verdicts = [verdicts_of(each, models, against) for each in shown]
    rivals = list(dict.fromkeys([*RIVALS, *(rival for each in verdicts for rival in each)]))
    axis_titles = [axis.title.lower() for axis in shown[0].scores.axes] if has_axes else []
    references = [each.scores.caption.references[:1] if has_axes and not each.when else () for each in shown]
    reference_title = next((reference.label.lower() for each in references for reference in each), "")
    header = [*axis_titles, "model", "best layer", "best time", "score", "95% interval", reference_title]
    header += [f"against {rival}" for rival in rivals]
    rows = []
    for each, own_verdicts, own_references in zip(shown, verdicts, references, strict=True):
        labels = [short(label) if isinstance(label, str) else f"{label:g}" for label in each.scores.labels.values()]
        layer = "" if each.model.info.is_pixel_baseline else layer_cell(each.best)
        cells = [name_of(each.model), layer, each.when.removeprefix("at "), *value_and_interval(*each.interval)]
        cells.append("".join(values_of(one, 2) for one in own_references if one.label.lower() == reference_title))
        rows.append([*labels[: len(axis_titles)], *cells, *(own_verdicts.get(rival, "") for rival in rivals)])
    return header, rows


def _differences_answer(slices: Sequence[Scores]) -> Answer:
    """Point to a table of paired differences. Counting its intervals, or picking the widest, would claim too much."""
    first = slices[0]
    sentence = (
        f"{first.table.name}.csv has each layer's {first.statistic.difference_of} less {first.caption.subtracted}, "
        "with intervals that are not corrected for the number of layers."
    )
    return Answer(remarks=[sentence])
