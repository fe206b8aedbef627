"""The answer that follows from `Scores`: each model's one score, and its verdicts."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from invariscope.errors import counted, series, some
from invariscope.io.frames import Row
from invariscope.io.names import composed
from invariscope.report.answers import (
    MOST_ROWS,
    Answer,
    Question,
    decimals_for,
    layer_cell,
    main_models,
    name_of,
    number,
    place,
    value_and_interval,
)
from invariscope.report.charts import RANKED_MENU
from invariscope.report.curves import Models
from invariscope.report.styles import short
from invariscope.representations.models import MeasuredModel, later_copies, untrained_copies
from invariscope.scores.descriptions import TIME, ZERO, Reference
from invariscope.scores.ranking import RANKING, SIMULTANEOUS, Ranking, against_cells
from invariscope.scores.scores import Scores, best_key, numbered_axis
from invariscope.scores.shuffles import remark_on
from invariscope.store.records import Key

CONTROLS_TABLE = "controls"
CONTROLS_SEED = 0
"""A run splits its stimuli as `compare` does by default, whatever its own seed, so that the two give one verdict."""
_MOST_ROWS_WITH_CONTROLS = 6
_LEAST_COPIES = 4
"""With so many untrained copies, an answer may credit training with a difference."""
_RIVALS = {"untrained": "an untrained copy", "pixels": "the pixels"}
"""What a sentence calls each kind of control, by what the heading of a column does."""
_VERBS = {"higher": "scores higher than", "lower": "scores lower than", "unclear": "does not clearly differ from"}


class Reported(NamedTuple):
    """The one score that an answer gives of one model in one slice."""

    scores: Scores
    ranking: Ranking
    model: MeasuredModel
    best: Key
    interval: tuple[float, float | None, float | None]
    """The score, and the ends of its interval."""
    is_biased: bool
    """Whether it is that of the best of several layers, with no correction for that choice."""

    @property
    def when(self) -> str:
        """The time of its best score, as in `at 120 ms`. It is empty unless the recording is over time."""
        times = self.scores.caption.times
        return f"at {times.written(self.scores.cells[self.best][TIME])}" if times else ""


def reported_in(scores: Scores, ranking: Ranking, models: Models) -> list[Reported]:
    """List the models' scores in one slice, from the best. Each is the held-out score where there is one."""
    standings = {each.best.model: each for each in ranking.standings if each.held_out is not None}
    found = []
    later = later_copies(models)
    for model in (each for each in models if each.label not in later):
        if standing := standings.get(model.label):
            assert standing.held_out is not None
            interval = standing.held_out, standing.low, standing.high
            found.append(Reported(scores, ranking, model, standing.best, interval, False))
        elif best := best_key(scores.signed_scores, model.label):
            found.append(Reported(scores, ranking, model, best, scores.interval(best), scores.was_chosen(model.label)))
    sign = 1 if scores.statistic.higher_is_better else -1
    return sorted(found, key=lambda each: -sign * each.interval[0])


def verdicts_of(reported: Reported, models: Models, against: str | None = None) -> dict[str, str]:
    """Give a model's verdict against each kind of its controls, and against the model that `--against` names."""
    verdicts: dict[str, str] = {}
    for other in models:
        gap = reported.ranking.gap(reported.model.label, other.label)
        if not gap or gap.low is None:  # without an interval, nothing was tested
            continue
        if reported.model.is_compared_with(other):
            kind = "pixels" if other.info.is_pixel_baseline else "untrained"
            verdicts.setdefault(name_of(other) if other.baseline else kind, gap.verdict)
        elif composed(other.label) == against and not reported.model.is_control:
            verdicts[name_of(other)] = gap.verdict
    return verdicts


def _n_copies(model: MeasuredModel, models: Models) -> int:
    """Count the untrained copies that are one control of this model."""
    twins = (other for other in models if other.info.untrained and model.is_compared_with(other))
    return max((len(untrained_copies(twin, models)) for twin in twins), default=0)


def _rival_in_words(rival: str, model: MeasuredModel, models: Models) -> str:
    """Say within a sentence what the heading of a column calls a model's rival."""
    if rival == "untrained" and (count := _n_copies(model, models)) > 1:
        return f"{count} untrained copies"
    if any(other.baseline and name_of(other) == rival for other in models):
        return f"the baseline {rival}"
    return _RIVALS.get(rival, rival)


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
        sentences = _of_one_slice(main_by_slice[0], models, against)
    else:
        sentences = _of_several_slices(leaders, [reported[0] for reported in by_slice if reported], models, against)
    sentences += _what_the_score_is(shown)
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


def tally_of_verdicts(
    subject: str, reported: Sequence[Reported], models: Models, noun: str, against: str | None = None
) -> list[str]:
    """Say, with a sentence for each rival, in how many of some slices a model is higher and lower."""
    by_rival: dict[str, dict[str, str]] = {}
    for each in reported:
        for rival, verdict in verdicts_of(each, models, against).items():
            by_rival.setdefault(_rival_in_words(rival, each.model, models), {})[each.scores.group] = verdict
    sentences = []
    for rival, verdicts in by_rival.items():
        higher = [short(group) for group, verdict in verdicts.items() if verdict == "higher"]
        lower = [short(group) for group, verdict in verdicts.items() if verdict == "lower"]
        sentences.append(
            f"{subject} scores clearly higher than {rival} for {_share_in_words(len(higher), len(verdicts), noun)}"
            + (" with a verdict" if len(verdicts) < len(reported) else "")
            + (f" ({series(higher)})" if 0 < len(higher) < min(3, len(reported)) else "")
            + (f", and lower for {len(lower)}" if lower else "")
            + (f" ({series(lower)})." if 0 < len(lower) < min(3, len(reported)) else ".")
        )
    return sentences


def _share_in_words(count: int, total: int, noun: str) -> str:
    """Say how many of some things are meant.

    >>> [_share_in_words(*counts, "view") for counts in ((0, 1), (1, 1), (0, 3), (2, 3), (2, 2), (3, 3))]
    ['no view', 'the one view', 'none of the 3 views', '2 of the 3 views', 'both views', 'all 3 views']
    """
    if total == 1:
        return f"the one {noun}" if count else f"no {noun}"
    if count == total:
        return counted(total, noun).replace("2", "both", 1) if total == 2 else f"all {counted(total, noun)}"
    return f"{count or ('neither' if total == 2 else 'none')} of the {counted(total, noun)}"


def beside_reference(reported: Reported, reference: Reference) -> str:
    """Say where a model's interval lies beside a reference, such as chance."""
    _, low, high = reported.interval
    top = reference.low if reference.high is None else reference.high
    what = f"{reference.words or reference.label.lower()}, which is {_values_of(reference, decimals_for(low, high))}"
    what = "0" if reference == ZERO else what
    if low is None or high is None:
        return f"Read the score of {name_of(reported.model)} against {what}."
    verb = "lies above" if low > top else "lies below" if high < reference.low else "overlaps"
    sentence = f"The interval of {name_of(reported.model)} {verb} {what}."
    if verb == "overlaps" and reference.label.startswith("Noise ceiling") and low <= 0:
        return f"{sentence} It also includes 0, so that is no sign of a match."
    return sentence


def _values_of(reference: Reference, decimals: int) -> str:
    """Write a reference's value, or its two ends."""
    return " to ".join(number(end, decimals) for end in (reference.low, reference.high) if end is not None)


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
    rivals = list(dict.fromkeys([*_RIVALS, *(rival for each in verdicts for rival in each)]))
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
        cells.append("".join(_values_of(one, 2) for one in own_references if one.label.lower() == reference_title))
        rows.append([*labels[: len(axis_titles)], *cells, *(own_verdicts.get(rival, "") for rival in rivals)])
    return header, rows


def _of_one_slice(main: Sequence[Reported], models: Models, against: str | None) -> list[str]:
    """Say how the leading model stands to its controls, to the next model, and to the references."""
    leader = main[0]
    name = name_of(leader.model)
    statistic = leader.scores.statistic
    of_leader = verdicts_of(leader, models, against)
    verdicts = {_rival_in_words(rival, leader.model, models): each for rival, each in of_leader.items()}
    has_rival = len(main) > 1 and not leader.model.is_compared_with(main[1].model)
    if has_rival and (gap := leader.ranking.gap(leader.model.label, main[1].model.label)):
        verdicts = {name_of(main[1].model): gap.verdict} | verdicts
    rivals = {verdict: [rival for rival in verdicts if verdicts[rival] == verdict] for verdict in verdicts.values()}
    clauses = [
        f"{verb} {series(rivals[verdict], 'or' if verdict == 'unclear' else 'and')}"
        for verdict, verb in _VERBS.items()
        if verdict in rivals
    ]
    sentences = [f"{_capital(name)} {', and '.join(clauses)}."] if clauses else []
    is_trained = not leader.model.info.untrained
    if (
        is_trained
        and of_leader.get("untrained") in ("higher", "lower")
        and _n_copies(leader.model, models) >= _LEAST_COPIES
    ):
        sentences.append(
            "The difference from the untrained copies goes beyond their seeds, and so comes from training."
        )
    if "depends" in rivals:
        sentences.append(
            f"Whether {name} is above {series(rivals['depends'])} depends on the measure, since {statistic.name} and "
            f"{statistic.cross_check} disagree."
        )
    references = leader.scores.caption.references[:1]
    low = leader.interval[1]
    may_be_chance = any(each.label == "Chance" and low is not None and low <= each.low for each in references)
    if not verdicts and (may_be_chance or leader.model.info.is_pixel_baseline or len(leader.scores.keys) == 1):
        sentences.append(f"{_capital(name)} scores {value_and_interval(*leader.interval)[0]}.")
    elif not verdicts:
        where = ", ".join(filter(None, [place(leader.best), leader.when]))
        sentences.append(f"{_capital(name)} {leader.scores.caption.best_at} {where}.")
    return sentences + [beside_reference(leader, reference) for reference in references]


def _of_several_slices(
    leaders: Sequence[Reported], firsts: Sequence[Reported], models: Models, against: str | None
) -> list[str]:
    """Say where the best score is highest and lowest, which model leads, and how often it is above its controls.

    `leaders` has each slice's best model that is no control, and `firsts` its best of all.
    """
    axes = leaders[0].scores.axes
    noun = axes[0].title.lower() if len(axes) == 1 else "combination"
    ends = sorted(leaders, key=lambda each: each.interval[0])
    lowest, highest = (
        f"{value_and_interval(*each.interval)[0]} for {short(each.scores.group)}" for each in (ends[0], ends[-1])
    )
    sentences = [f"The best network's score runs from {lowest} to {highest}, which were not tested against each other."]
    (leading, count), *others = Counter(each.model for each in leaders).most_common()
    name = _capital(name_of(leading))
    if len(main_models(models)) > 1 and 2 * count > len(leaders):
        sentences.append(f"{name} has the best score for {_share_in_words(count, len(leaders), noun)}.")
    sentences += tally_of_verdicts("The leading model" if others else name, leaders, models, noun, against)
    if controls_lead := [
        short(each.scores.group) for each, first in zip(leaders, firsts, strict=True) if first is not each
    ]:
        sentences.append(
            "A control has a higher score still for "
            f"{series(controls_lead) if len(controls_lead) < 4 else counted(len(controls_lead), noun)}."
        )
    return sentences


def _what_the_score_is(shown: Sequence[Reported]) -> list[str]:
    """Explain the score and its interval."""
    scores = shown[0].scores
    what = f"The score is {scores.statistic.words or scores.statistic.name}"
    best = "the best layer and time" if scores.caption.times else "the best layer"
    if any(each.is_biased for each in shown):
        cause = (
            "the stimuli are too few to correct that, or for a verdict" if scores.held_out else "that is not corrected"
        )
        biased = dict.fromkeys(short(each.scores.group) for each in shown if each.is_biased)
        where = f" for {some(biased, 3)}" if len(biased) < len({each.scores.group for each in shown}) else ""
        sentences = [f"{what}.", f"Picking {best} biases a score upward{where}, and {cause}."]
    elif any(each.scores.has_choice for each in shown):
        sentences = [f"{what}.", f"That score is corrected for the choice of {best}, and is the one to report."]
    else:
        sentences = [f"{what}."]
    scopes = list(dict.fromkeys(each.scores.caption.generalises_to for each in shown if each.interval[1] is not None))
    return [*sentences, f"Intervals are for {' or for '.join(scopes[:3])}." if scopes else ""]


def _capital(name: str) -> str:
    """Begin a sentence with a model's name. A label stays as the user typed it."""
    return "The " + name if name.startswith("untrained ") else name


def _differences_answer(slices: Sequence[Scores]) -> Answer:
    """Point to a table of paired differences. Counting its intervals, or picking the widest, would claim too much."""
    first = slices[0]
    sentence = (
        f"{first.table.name}.csv has each layer's {first.statistic.difference_of} less {first.caption.subtracted}, "
        "with intervals that are not corrected for the number of layers."
    )
    return Answer(remarks=[sentence])
