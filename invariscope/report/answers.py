"""The few plain sentences that a command ends with, and that a page opens on.

Each sentence names its subject, and each number in it stands in a table. The differences from the controls, which no
other table has, go into `controls.csv`.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from invariscope.errors import counted, series, some
from invariscope.io.frames import Row, table_of_rows
from invariscope.io.names import composed
from invariscope.report.styles import KIND_NAMES
from invariscope.representations.models import MeasuredModel, with_depths
from invariscope.scores.ranking import Gap, Ranking
from invariscope.scores.scores import Scores, best_key, numbered_axis, shares_figure
from invariscope.scores.shuffles import remark_on
from invariscope.store.records import WHOLE, Key

MOST_MODELS = 4
"""An answer speaks of at most so many models."""
CONTROLS_TABLE = "controls"
CONTROLS_SEED = 0
"""A run splits its stimuli as `compare` does by default, whatever its own seed, so that the two give one verdict."""
AGAINST_COLUMNS = ("against", "difference", "ci_low", "ci_high", "against_features", "against_layer")


@dataclass
class Answer:
    """Some sentences, and what else a report needs to know of them."""

    sentences: list[str] = field(default_factory=list)
    controls: list[Row] = field(default_factory=list)
    """The rows of controls.csv: each difference from a control that the sentences rest on."""
    layers: dict[str, Key] = field(default_factory=dict)
    """The layer that the sentences speak of, by the model's label. The page opens on the first one's features."""
    picks_best: bool = False
    """Whether a layer was picked for having the best score."""
    is_ranked: bool = False
    """Whether the sentences give scores whose layer was chosen on other data."""

    @classmethod
    def joined(cls, answers: Iterable["Answer"]) -> "Answer":
        """Put several answers one after the other. Of two layers for one model, the earlier answer's is kept."""
        whole = cls()
        for answer in answers:
            whole.sentences += answer.sentences
            whole.controls += answer.controls
            whole.layers = whole.layers | answer.layers | whole.layers
            whole.picks_best |= answer.picks_best
            whole.is_ranked |= answer.is_ranked
        return whole

    def controls_table(self, models: Sequence[MeasuredModel]) -> pd.DataFrame:
        """Make the table of the differences from the controls."""
        table = table_of_rows(self.controls, ("statistic", *Key._fields, "group", *AGAINST_COLUMNS))
        return with_depths(table, models).assign(verdict=[row["verdict"] for row in self.controls])


class SummaryRows(NamedTuple):
    """Asks a command to print the row of a table in which each model's value is best."""

    title: str
    table: pd.DataFrame
    by: Sequence[str]
    """The columns whose every combination gets a row."""
    value: str
    higher_is_better: bool = True


def against_cells(key: Key) -> dict[str, str]:
    """Name, in the columns of a table of differences, the layer that was subtracted."""
    return {"against": key.model, "against_features": key.features, "against_layer": key.layer}


def number(value: float) -> str:
    """Write a number with three decimals and a true minus sign."""
    return f"{value:.3f}".replace("-0.000", "0.000").replace("-", "−")


def place(key: Key) -> str:
    """Name a layer with its kind of features, such as `layer3 (raw features)`."""
    return f"{key.layer} ({KIND_NAMES.get(key.features, key.features)})"


def answer_of_table(groups: Sequence[Scores], models: Sequence[MeasuredModel], against: str | None = None) -> Answer:
    """Say what the groups of one table show. The model `against` is among those that each model is set against."""
    if groups[0].statistic.difference_of:
        return _differences_answer(groups)
    if numbered_axis(groups[0]):
        return _peaks_answer(groups, models)
    return _scores_answer(groups, [Ranking.of(scores, models) for scores in groups], models, against)


def answer_against_controls(groups: Sequence[Scores], models: Sequence[MeasuredModel]) -> Answer:
    """Say what a run's scores show, and list each model's differences from its controls as the rows of controls.csv."""
    rankings = [Ranking.of(scores, models, against_controls_only=True) for scores in groups]
    if shares_figure(groups[0]):
        answer = _verdicts_by_group(groups, rankings, models, None)
    else:  # a run has no table of held-out scores, so it states only their differences
        answer = Answer.joined(_best_layers_answer(*each, models) for each in zip(groups, rankings, strict=True))
    for ranking, model, control in itertools.product(rankings, models, models):
        best = ranking.best_layer(model.label)
        controls_best = ranking.best_layer(control.label)
        if best and controls_best and model.is_compared_with(control):
            gap = ranking.gap(model.label, control.label)
            values = gap[2:] if gap else (None, None, None, "unclear")
            row = (
                {"statistic": ranking.statistic, "group": ranking.group} | best._asdict() | against_cells(controls_best)
            )
            answer.controls.append(row | dict(zip(("difference", "ci_low", "ci_high", "verdict"), values, strict=True)))
    return answer


def _scores_answer(
    groups: Sequence[Scores], rankings: Sequence[Ranking], models: Sequence[MeasuredModel], against: str | None
) -> Answer:
    """Give the models' scores and verdicts for each group. Of many groups, such as views, give only the verdicts."""
    if shares_figure(groups[0]):
        return _verdicts_by_group(groups, rankings, models, against)
    answers = []
    for scores, ranking in zip(groups, rankings, strict=True):
        is_ranked = bool(ranking.standings) and all(each.held_out is not None for each in ranking.standings)
        answers.append(
            _ranked_answer(scores, ranking, models, against)
            if is_ranked
            else _best_layers_answer(scores, ranking, models)
        )
        answers.append(Answer(list(scores.caption.notes)))
    return Answer.joined(answers)


def closing(answer: Answer, models: Sequence[MeasuredModel]) -> list[str]:
    """Give the cautions that hold for the whole answer."""
    cautions = []
    if answer.picks_best and any(len(model.info.layers) > 1 for model in models):
        cautions.append(
            "Each best layer was picked on these same data, which biases its own value upward (selection bias)."
        )
    if answer.is_ranked:
        cautions.append("A held-out score has its layer chosen on other data, so it is free of selection bias.")
    has_controls = any(model.origin.has_controls for model in models)
    if answer.layers and not (has_controls or any(a.is_compared_with(b) for a in models for b in models)):
        cautions.append("No controls were run: --controls adds the untrained network and the pixels.")
    return [" ".join(cautions)] if cautions else []


def main_and_rivals(
    ranking: Ranking, models: Sequence[MeasuredModel], against: str | None = None
) -> dict[str, list[str]]:
    """List the ranking's models that are no controls, from the best, each with the models that it is set against.

    Those are the next one in the ranking, its own controls, and the model `against`.
    """
    by_label = {model.label: model for model in models}
    labels = [standing.best.model for standing in ranking.standings]
    main = [label for label in labels if not by_label[label].is_control] or labels
    rivals = {}
    for position, label in enumerate(main):
        controls = [other.label for other in models if by_label[label].is_compared_with(other)]
        named = [other for other in labels if composed(other) == against]
        rivals[label] = list(dict.fromkeys([*main[position + 1 : position + 2], *controls, *named]))
    return rivals


def _ranked_answer(scores: Scores, ranking: Ranking, models: Sequence[MeasuredModel], against: str | None) -> Answer:
    """Give each model's held-out score and its best layer, and say whether it is above its controls and its rival."""
    standings = {each.best.model: each for each in ranking.standings}
    main = main_and_rivals(ranking, models, against)
    answer = Answer(layers={label: standings[label].best for label in (*main, *standings)}, is_ranked=scores.has_choice)
    for label in list(main)[:MOST_MODELS]:
        best, score, held_out, low, high = standings[label]
        assert held_out is not None
        has_choice = sum(key.model == label for key in scores.estimates) > 1
        name = scores.statistic.name
        text = f"{label} reaches a {'held-out ' if has_choice else ''}{name} of"
        text += f" {number(held_out)}"
        text += "" if ranking.group == WHOLE else f" for {ranking.group}"
        if low is not None and high is not None:
            text += f", 95% interval for {scores.caption.generalises_to} {number(low)} to {number(high)}"
        sentences = [f"{text}."]
        if has_choice:
            sentences.append(f"On all the data, {label} {scores.caption.best_at} {place(best)}, with {number(score)}.")
        sentences.append(remark_on(scores, best))
        sentences += _verdicts(scores, ranking, label, main[label], models)
        answer.sentences.append(" ".join(filter(None, sentences)))
    if len(main) > MOST_MODELS:
        answer.sentences.append(f"The tables have the {counted(len(main) - MOST_MODELS, 'other model')}.")
    return answer


def _verdicts(
    scores: Scores, ranking: Ranking, label: str, rivals: Sequence[str], models: Sequence[MeasuredModel], lead: str = ""
) -> list[str]:
    """Say whether one model is above each of its rivals. The first sentence begins with `lead`."""
    sentences = []
    gaps = [gap for rival in rivals if (gap := ranking.gap(label, rival))]
    if clear := [gap_in_words(gap, models) for gap in gaps if gap.verdict != "depends"]:
        sentences.append(f"{lead}{label} {series(clear)}.")
    relative = {each.best.model: scores.cross_check.get(each.best, math.nan) for each in ranking.standings}
    for gap in gaps:
        if gap.verdict != "depends":
            continue
        sentences.append(
            f"Whether {label} is above {_name_of(gap.other, models)} depends on the measure: its "
            f"{scores.statistic.name} is {'higher' if gap.value > 0 else 'lower'} "
            f"({_difference_in_words(*gap[2:5])}), and the {scores.statistic.cross_check} of its best layer is "
            f"{'lower' if gap.value > 0 else 'higher'} ({number(relative[label])} against "
            f"{number(relative[gap.other])})."
        )
    return sentences


def gap_in_words(gap: Gap, models: Sequence[MeasuredModel]) -> str:
    """Say how a model's held-out score compares with another's, in words that follow the first one's name."""
    verb = {"higher": "beats", "lower": "falls short of"}.get(gap.verdict, "does not clearly differ from")
    verb = "is set against" if gap.low is None else verb
    name = _name_of(gap.other, models)
    difference = _difference_in_words(gap.value, gap.low, gap.high)
    return (
        f"{verb} {name} ({difference})"
        if name == gap.other
        else f"{verb} an untrained copy ({gap.other}; {difference})"
    )


def _name_of(label: str, models: Sequence[MeasuredModel]) -> str:
    """Name a model within a verdict. An untrained control is one seed's copy, and says nothing of other seeds."""
    is_copy = any(model.label == label and model.is_control and model.info.untrained for model in models)
    return f"an untrained copy ({label})" if is_copy else label


def _difference_in_words(value: float, low: float | None, high: float | None) -> str:
    """Write a difference and its interval."""
    if low is None or high is None:
        return f"difference {number(value)}, with too few stimuli for an interval"
    return f"difference {number(value)}, {number(low)} to {number(high)}"


def _verdicts_by_group(
    groups: Sequence[Scores], rankings: Sequence[Ranking], models: Sequence[MeasuredModel], against: str | None
) -> Answer:
    """Say, for each two models, in which groups the first is above the second, and in which below."""
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for ranking in rankings:
        for label, rivals in list(main_and_rivals(ranking, models, against).items())[:MOST_MODELS]:
            for rival in rivals:
                pairs.setdefault(frozenset([label, rival]), (label, rival))
    statistic = groups[0].statistic.name
    has_choice = any(each.has_choice for each in groups)
    sentences = []
    for label, rival in list(pairs.values())[: 3 * MOST_MODELS]:
        by_verdict: dict[str, list[str]] = defaultdict(list)
        for ranking in rankings:
            if (gap := ranking.gap(label, rival)) and (best := ranking.best_layer(label)):
                by_verdict[gap.verdict].append(f"{ranking.group} at {place(best)}" if has_choice else ranking.group)
        words = {"higher": "higher", "lower": "lower", "unclear": "not clearly different"}
        if clauses := [f"{word} for {some(by_verdict[name], 3)}" for name, word in words.items() if name in by_verdict]:
            whose = f"the {'highest ' if has_choice else ''}{statistic} of {label}"
            sentences.append(f"Against {_name_of(rival, models)}, {whose} is {'; '.join(clauses)}.")
    if sentences and has_choice:
        sentences.append(
            f"Those verdicts take each model's layer of highest {statistic}, which is often an early one. For verdicts "
            "on a layer of your choice, name it in `invariscope compare` with --layers and --features."
        )
    return Answer(sentences, is_ranked=bool(sentences) and has_choice)


def _best_layers_answer(scores: Scores, ranking: Ranking, models: Sequence[MeasuredModel]) -> Answer:
    """Name each model's best layer with its interval, and give the verdicts that the ranking has."""
    signed_scores = scores.signed_scores
    best = {model.label: key for model in models if (key := best_key(signed_scores, model.label))}
    main = sorted(
        (m.label for m in models if not m.is_control and m.label in best), key=lambda m: -signed_scores[best[m]]
    )
    answer = Answer(layers={label: best[label] for label in (*main, *best)}, picks_best=True)
    answer.is_ranked = bool(ranking.gaps) and scores.has_choice
    rivals = main_and_rivals(ranking, models)
    lead = "By held-out scores, " if answer.is_ranked else ""
    for label in main[:MOST_MODELS]:
        value, low, high = scores.interval(best[label])
        text = f"{label} {scores.caption.best_at} {place(best[label])}: {scores.statistic.name} {number(value)}"
        if low is not None and high is not None:
            text += f", 95% interval for {scores.caption.generalises_to} {number(low)} to {number(high)}"
        verdicts = _verdicts(scores, ranking, label, rivals.get(label, ()), models, lead)
        answer.sentences.append(" ".join(filter(None, [f"{text}.", remark_on(scores, best[label]), *verdicts])))
    if len(main) > MOST_MODELS:
        answer.sentences.append(f"The table has the {counted(len(main) - MOST_MODELS, 'other model')}.")
    if not main:
        answer.sentences.append(f"No layer has a defined {scores.statistic.name}: see the notices.")
    elif len(best) > 1 and any(each.held_out is None for each in ranking.standings):
        what = scores.statistic.name + ("" if ranking.group == WHOLE else f" for {ranking.group}")
        answer.sentences.append(
            f"Some models have no verdict on their {what}, since the stimuli are too "
            "few to choose a layer on one half and score it on the other."
        )
    return answer


def _peaks_answer(slices: Sequence[Scores], models: Sequence[MeasuredModel]) -> Answer:
    """Say where each model scores best, over its layers and over axes of which one is numbered."""
    answer = Answer(picks_best=True)
    for model in [model for model in models if not model.is_control][:MOST_MODELS]:
        bests = [(scores, key) for scores in slices if (key := best_key(scores.signed_scores, model.label))]
        if bests:
            scores, key = max(bests, key=lambda best: best[0].signed_scores[best[1]])
            value = f"{scores.statistic.name} {number(scores.estimates[key].value)}"
            sentence = f"{model.label} {scores.caption.best_at} {place(key)} and {scores.group}: {value}."
            answer.sentences.append(f"{sentence} {remark_on(scores, key)}".strip())
            answer.layers[model.label] = key
    return answer


def _differences_answer(groups: Sequence[Scores]) -> Answer:
    """Point to a table of paired differences.

    Counting its intervals, or picking the widest gap, would claim too much.
    """
    statistic = groups[0].statistic.difference_of
    subtracted = series(dict.fromkeys(scores.caption.subtracted for scores in groups))
    return Answer(
        [
            f"{groups[0].table.name}.csv has each layer's {statistic} less {subtracted}. Each of its intervals holds "
            "by itself, and is not corrected for the number of layers."
        ]
    )
