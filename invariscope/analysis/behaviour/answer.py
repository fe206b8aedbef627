"""The answer of `behaviour`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from invariscope.errors import series
from invariscope.measures.decisions.decided import DECISIONS
from invariscope.report.answers import MOST_MODELS, gap_in_words, main_and_rivals, number, place
from invariscope.report.curves import Models
from invariscope.scores.descriptions import ScoreAxis
from invariscope.scores.ranking import Ranking
from invariscope.scores.scores import Scores
from invariscope.store.records import Key

STATISTIC = ScoreAxis("statistic", "Statistic")

ByName = Mapping[str, Scores]
"""Holds the scores of the networks' own decisions, or those of the read-outs, by the name of their statistic."""


def answer_of(scores: Sequence[Scores], models: Models, by: str, conflict: str | None, held_out: str) -> list[str]:
    """Say how each network decides beside people, and then at which layer a read-out is most like them."""
    defined = [
        each
        for each in scores
        if each.labels[STATISTIC] != "kappa" or np.isfinite(list(each.signed_scores.values())).any()
    ]
    own = {each.labels[STATISTIC]: each for each in defined if next(iter(each.estimates)).features == DECISIONS}
    read_out = {each.labels[STATISTIC]: each for each in defined if next(iter(each.estimates)).features != DECISIONS}
    sentences = [*_of_decisions(own, models, by, conflict), *_of_read_outs(read_out, models, by)]
    if len(defined) < len(scores):
        sentences.append("Error consistency (κ) is undefined where neither the model nor a subject ever errs.")
    if read_out:
        sentences.append(
            f"The read-outs are scored on held-out data: {held_out}. A read-out is told the right answers for "
            "other images, so compare layers with each other, and not with a network's own decisions."
        )
    return sentences


def _in_order(by_name: ByName, models: Models) -> Iterator[tuple[Ranking, int, str]]:
    """Yield the best few models' places in the ranking by κ or else accuracy, each with a sentence on its rivals."""
    if not by_name:
        return
    scores = by_name.get("kappa", by_name["accuracy"])
    ranking = Ranking.of(scores, models)
    labels = [standing.best.model for standing in ranking.standings]
    for label, rivals in list(main_and_rivals(ranking, models).items())[:MOST_MODELS]:
        gaps = [gap_in_words(gap, models) for rival in rivals if (gap := ranking.gap(label, rival))]
        yield ranking, labels.index(label), f"In {scores.statistic.name}, {label} {series(gaps)}." if gaps else ""


def _with_interval(value: float, low: float | None, high: float | None, scores: Scores) -> str:
    """Write a value, and its interval if it has one."""
    if low is None or high is None or np.isnan(value):
        return "undefined" if np.isnan(value) else number(value)
    return f"{number(value)} (95% interval for {scores.caption.generalises_to} {number(low)} to {number(high)})"


def _beside_people(scores: Scores, key: Key, whose: str = "people's") -> str:
    """Write one observer's value with its interval, and people's own if it is known."""
    people = scores.cells[key]["people"]
    return _with_interval(*scores.interval(key), scores) + (
        "" if people is None else f", and {whose} is {number(people)}"
    )


def _of_decisions(by_name: ByName, models: Models, by: str, conflict: str | None) -> Iterator[str]:
    """Yield a paragraph on each network's own decisions."""
    for ranking, position, comparison in _in_order(by_name, models):
        key = ranking.standings[position].best
        sentences = [f"The accuracy of {key.model} is {_beside_people(by_name['accuracy'], key)}."]
        if kappa := by_name.get("kappa"):
            sentences += [
                f"Its error consistency (κ) with people is {_beside_people(kappa, key, 'that between people')}.",
                f"Its accuracy allows a κ of at most {number(kappa.cells[key]['kappa_max'])}.",
            ]
        if bias := by_name.get("bias"):
            sentences.append(f"Its bias towards {by}, against {conflict}, is {_beside_people(bias, key)}.")
        yield " ".join(filter(None, [*sentences, comparison]))


def _of_read_outs(by_name: ByName, models: Models, by: str) -> Iterator[str]:
    """Yield a paragraph on each model's best layer."""
    for ranking, position, comparison in _in_order(by_name, models):
        key, score, held_out, low, high = ranking.standings[position]
        accuracy = by_name["accuracy"]
        kappa = by_name.get("kappa")
        sentences = [f"A read-out of {key.model} is most accurate at {place(key)}, with {number(score)}."]
        if kappa:
            sentences = [
                f"A read-out of {key.model} errs most like people at {place(key)}, with κ = {number(score)}. Its "
                f"accuracy there is {number(accuracy.estimates[key].value)}, which allows at most "
                f"{number(kappa.cells[key]['kappa_max'])}."
            ]
        if bias := by_name.get("bias"):
            sentences.append(f"Its bias towards {by} there is {_beside_people(bias, key)}.")
        if held_out is None:
            sentences.append("That layer was picked on these same data, which biases its value upward.")
        else:
            value = _with_interval(held_out, low, high, kappa or accuracy)
            sentences.append(f"With the layer chosen on other data, {'κ' if kappa else 'the accuracy'} is {value}.")
        yield " ".join(filter(None, [*sentences, comparison]))
