"""The answer of `behaviour`: how each network decides beside people, and then what its layers' read-outs do."""

from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.analysis.behaviour.task import Task
from invariscope.measures.decisions.decided import DECISIONS
from invariscope.report.answers import Answer, Question, main_models, name_of, number, value_and_interval
from invariscope.report.charts import RANKED_MENU
from invariscope.report.curves import Models
from invariscope.report.reported import Reported, reported_in, verdicts_of
from invariscope.report.score_answers import ranked_answer
from invariscope.scores.descriptions import ScoreAxis
from invariscope.scores.ranking import Ranking
from invariscope.scores.scores import Scores

STATISTIC = ScoreAxis("statistic", "Statistic")

ByStatistic = Mapping[str, Scores]
"""Holds the scores of the networks' own decisions, or those of the read-outs, by the name of their statistic."""


def answer_of(slices: Sequence[Scores], models: Models, task: Task) -> Answer:
    """Answer for the networks' own decisions, and then for the read-outs. Both lead with κ if it is defined."""
    own = {}
    read_out = {}
    remarks = []
    for scores in slices:
        if scores.labels[STATISTIC] == "kappa" and not np.isfinite(list(scores.signed_scores.values())).any():
            remarks.append("Error consistency (κ) is undefined where neither the model nor a subject ever errs.")
        elif scores.keys[0].features == DECISIONS:
            own[scores.labels[STATISTIC]] = scores
        else:
            read_out[scores.labels[STATISTIC]] = scores
    answers = [_of_decisions(own, models, task)] if own else []
    if read_out:
        leading = read_out.get("kappa", read_out["accuracy"])
        answers.append(ranked_answer([leading], [Ranking.of(leading, models)], models, task.options.against))
    return Answer.joined([*answers, Answer(remarks=remarks)])


def _of_decisions(by_statistic: ByStatistic, models: Models, task: Task) -> Answer:
    """Give each network's statistics beside people's, and describe the network that leads."""
    reported = {
        name: {each.model: each for each in reported_in(scores, Ranking.of(scores, models), models)}
        for name, scores in by_statistic.items()
    }
    leading = "kappa" if "kappa" in reported else "accuracy"
    in_order = main_models(list(reported[leading]) or list(reported["accuracy"]))
    rows = [_row(each[model], models) for model in in_order for each in reported.values() if model in each]
    first = {name: each[in_order[0]] for name, each in reported.items() if in_order[0] in each}
    sentences = [_kappa_in_words(first["kappa"])] if "kappa" in first else []
    if sentences and first["accuracy"].interval[0] in (0, 1):
        sentences = [
            f"{name_of(in_order[0])} is always right or always wrong, so its κ can only be 0, and says nothing."
        ]
    sentences.append(_accuracy_in_words(first["accuracy"], task))
    if "bias" in first:
        sentences.append(
            f"The bias is the share of decisions that follow the {task.options.by}, of those that follow it or a "
            f"conflicting {task.options.conflict}."
        )
    if "kappa" in first:
        highest = number(first["kappa"].scores.cells[first["kappa"].best]["kappa_max"])
        sentences.append(
            f"Error consistency (κ) is 0 for independent errors, and these accuracies allow at most {highest}."
        )
    scopes = dict.fromkeys(each.scores.caption.generalises_to for each in first.values())
    of_kappa = f", and that of κ for {list(scopes)[1]}" if len(scopes) > 1 else ""
    sentences.append(f"Intervals are for {next(iter(scopes))}{of_kappa}.")
    text = "Does each network decide as people do?" if task.people else "How does each network decide?"
    header = ["model", "statistic", "score", "95% interval", "people", "against untrained"]
    question = Question.of(text, header, rows, sentences, "behaviour.csv")
    return Answer([question], opens_on={STATISTIC.title: leading, RANKED_MENU: leading})


def _row(reported: Reported, models: Models) -> list[str]:
    """Make the table's row for one statistic of one network."""
    people = reported.scores.cells[reported.best]["people"]
    return [
        name_of(reported.model),
        reported.scores.statistic.name,
        *value_and_interval(*reported.interval),
        "" if people is None else number(people),
        verdicts_of(reported, models).get("untrained", ""),
    ]


def _accuracy_in_words(reported: Reported, task: Task) -> str:
    """Count the images that a network gets right, beside chance."""
    n_images = int(task.is_scored.sum())
    n_labels = len(np.unique(task.right))
    return (
        f"{name_of(reported.model)} is right on {round(reported.interval[0] * n_images):,} of {n_images:,} images, "
        f"where guessing among the {n_labels} labels would give an accuracy of {number(1 / n_labels)}."
    )


def _kappa_in_words(reported: Reported) -> str:
    """Say whether a network's errors are like people's, by where its interval lies."""
    _, low, high = reported.interval
    people = reported.scores.cells[reported.best]["people"]
    subject = f"The errors of {name_of(reported.model)} and of people"
    if low is None or high is None:
        return f"{subject} have an error consistency of {number(reported.interval[0])}."
    to_chance = "more alike than" if low > 0 else "less alike than" if high < 0 else "not clearly more alike than"
    sentence = f"{subject} are {to_chance} chance would make them"
    if people is not None and not low <= people <= high:
        sentence += f", and {'less' if high < people else 'more'} alike than these people's are with each other"
    return f"{sentence}."
