"""The sentences of an answer that follow from the models' reported scores."""

from collections import Counter
from collections.abc import Sequence

from invariscope.errors import counted, series, some
from invariscope.report.answers import decimals_for, main_models, name_of, number, place, value_and_interval
from invariscope.report.curves import Models
from invariscope.report.reported import Reported, verdicts_of
from invariscope.report.styles import short
from invariscope.representations.models import MeasuredModel, untrained_copies
from invariscope.scores.descriptions import ZERO, Reference

_LEAST_COPIES = 4
"""With so many untrained copies, an answer may credit training with a difference."""
RIVALS = {"untrained": "an untrained copy", "pixels": "the pixels"}
"""What a sentence calls each kind of control, by what the heading of a column does."""
_VERBS = {"higher": "scores higher than", "lower": "scores lower than", "unclear": "does not clearly differ from"}


def about_one_slice(main: Sequence[Reported], models: Models, against: str | None) -> list[str]:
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
    return sentences + [_beside_reference(leader, reference) for reference in references]


def about_several_slices(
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


def what_the_score_is(shown: Sequence[Reported]) -> list[str]:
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


def _beside_reference(reported: Reported, reference: Reference) -> str:
    """Say where a model's interval lies beside a reference, such as chance."""
    _, low, high = reported.interval
    top = reference.low if reference.high is None else reference.high
    what = f"{reference.words or reference.label.lower()}, which is {values_of(reference, decimals_for(low, high))}"
    what = "0" if reference == ZERO else what
    if low is None or high is None:
        return f"Read the score of {name_of(reported.model)} against {what}."
    verb = "lies above" if low > top else "lies below" if high < reference.low else "overlaps"
    sentence = f"The interval of {name_of(reported.model)} {verb} {what}."
    if verb == "overlaps" and reference.label.startswith("Noise ceiling") and low <= 0:
        return f"{sentence} It also includes 0, so that is no sign of a match."
    return sentence


def values_of(reference: Reference, decimals: int) -> str:
    """Write a reference's value, or its two ends."""
    return " to ".join(number(end, decimals) for end in (reference.low, reference.high) if end is not None)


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
    return RIVALS.get(rival, rival)
