"""Accuracy, error consistency and bias, of the networks' own decisions and of each layer's read-out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from invariscope.analysis import holding_out
from invariscope.analysis.behaviour.answer import STATISTIC
from invariscope.analysis.behaviour.task import Task
from invariscope.analysis.brain_words import generalises_to
from invariscope.analysis.readouts import Classifiers, Folds, read_out_every_layer
from invariscope.errors import notify
from invariscope.measures.decisions.decided import DECISIONS
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import Caption, Reference, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves
from invariscope.scores.scores import Scores
from invariscope.stats import agreement
from invariscope.stats.accuracy import ClassifiedFold, plain_accuracy, predictions_of, with_refits
from invariscope.stats.agreement import Tally, mean_of_defined
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import halves, on_halves_of_subjects
from invariscope.stats.devices import Device
from invariscope.stats.estimates import LEAST_SUBJECTS, Estimate
from invariscope.store.records import Key

_TABLE = ScoreTable(
    "behaviour",
    "Decisions of each layer's read-out",
    "A read-out is told the right answers for images like these, and the network was not. So compare the layers with "
    "each other, and not with the network's own decisions.",
    columns=(*Key._fields, "depth", "statistic", "score", "ci_low", "ci_high", "people", "kappa_max"),
)
_NOT_LIKE_OUTPUTS = "A read-out is taught the right answers, so do not compare it with a network's own decisions."


def scores_of_outputs(task: Task, decided: Mapping[Key, Integers]) -> list[Scores]:
    """Score each network's own decisions. No layer is chosen, so the ranking takes these scores as they are."""
    scores = []
    for statistic in task.statistics:
        estimates = {key: _estimate(task, statistic, task.tally(statistic, each)) for key, each in decided.items()}
        by_model = {key.model: estimate for key, estimate in estimates.items()}
        scores.append(_as_scores(task, statistic, estimates, decided, by_model))
    return scores


@dataclass(kw_only=True)
class _ReadOuts(Classifiers):
    """Each layer's classifier, with the estimates of its further statistics, which are κ and the bias."""

    task: Task
    further: dict[str, dict[Key, Estimate]]

    def fit(self, gram: Floats, device: Device) -> Sequence[Folds]:
        """Fit one layer. How a decision sways κ or the bias depends on all the others, so each takes one more fit."""
        (folds,) = super().fit(gram, device)
        decisions = predictions_of(folds, self.held.split)
        return [folds, *(self.classified(gram, self.task.gains(name, decisions), device) for name in self.further)]

    def add(self, key: Key, fits: Sequence[Folds]) -> None:
        """Estimate each statistic, with what the training images add to its variance."""
        super().add(key, fits)
        for (statistic, estimates), folds in zip(self.further.items(), fits[1:], strict=True):
            tally = self.task.tally(statistic, self.predictions[key])
            estimates[key] = with_refits(_estimate(self.task, statistic, tally), folds)


def scores_of_read_outs(task: Task, layers: Representations) -> tuple[list[Scores], Mapping[Key, Integers]]:
    """Fit `decode`'s read-out to each layer, and score its held-out predictions. Give those predictions too."""
    statistics = [name for name in task.statistics if name != "accuracy"]
    if task.options.conflict and not task.options.test:
        notify("The layers have no bias, since a read-out learns the cue that it is told to. --test trains on others.")
        statistics.remove("bias")
    elif (task.other[~task.is_scored] >= 0).any():
        notify(f"Conflicting images train the read-outs too, which teaches them to follow {task.options.by}.")
    accuracy = partial(_accuracy_of_folds, task)
    gains = plain_accuracy(task.right, task.held.split)
    read_outs = _ReadOuts(task.right, task.held, accuracy, gains, task=task, further={name: {} for name in statistics})
    read_out_every_layer(layers, [read_outs], "Reading out")
    decided = read_outs.predictions
    scores = [_as_scores(task, "accuracy", read_outs.estimates, decided, read_outs.held_out(task.options.seed))]
    for name, estimates in read_outs.further.items():
        scores.append(_as_scores(task, name, estimates, decided, _held_out(task, name, estimates, decided)))
    return scores, decided


def _accuracy_of_folds(task: Task, folds: Mapping[int, ClassifiedFold]) -> Estimate:
    """Estimate the accuracy of these folds' predictions, with what the training images add to its variance."""
    tally = task.tally("accuracy", predictions_of(folds, task.held.split))
    return with_refits(_estimate(task, "accuracy", tally), folds)


def _held_out(
    task: Task, statistic: str, estimates: Mapping[Key, Estimate], decided: Mapping[Key, Integers]
) -> dict[str, Estimate | None]:
    """Give each model's score for the ranking, for which its layer is chosen on half of the images."""
    split = task.held.split
    seed = task.options.seed
    masks = halves(np.zeros(split.cases[0].groups.max() + 1, int), seed)
    on_halves = {}
    for key, decisions in decided.items():
        by_subject = task.tally(statistic, decisions).on_halves(split, masks)
        on_halves[key] = on_halves_of_subjects(by_subject, len(by_subject) >= LEAST_SUBJECTS, seed)
    return held_out_by_halves(estimates, on_halves, seed)


def _estimate(task: Task, statistic: str, tally: Tally) -> Estimate:
    """Estimate a statistic from its tally. Accuracy and bias are shares, whose intervals have Wilson's form."""
    return tally.estimate(task.held.split) if statistic == "kappa" else agreement.estimate_share(tally, task.held.split)


def _as_scores(
    task: Task,
    statistic: str,
    estimates: Mapping[Key, Estimate],
    decided: Mapping[Key, Integers],
    held_out: Mapping[str, Estimate | None],
) -> Scores:
    """Hand over the estimates of one statistic, beside people's value.

    Args:
        task: what was asked.
        statistic: its name in the table.
        estimates: those of either all networks' outputs or all layers' read-outs.
        decided: the decisions that the estimates are of.
        held_out: each model's score for the ranking.
    """
    options = task.options
    are_outputs = next(iter(estimates)).features == DECISIONS
    described = {
        "accuracy": Statistic("accuracy", 0, 1, words="the share of images that the read-out gets right"),
        "kappa": Statistic(
            "error consistency (κ)",
            -1,
            1,
            ceiling_column="kappa_max",
            words="error consistency (κ) with people, which is 0 for independent errors",
        ),
        "bias": Statistic(f"bias towards {options.by}", 0, 1),
    }
    people = mean_of_defined(task.of_people.get(statistic, np.array([])))
    scope = f"new {holding_out.generalises_over(options)}"
    if statistic == "kappa" and task.people:
        scope = generalises_to(holding_out.generalises_over(options), len(task.people.subjects))
    references = (
        []
        if np.isnan(people)
        else [
            Reference(
                "People",
                people,
                words="these people's κ with each other" if statistic == "kappa" else "these people's mean",
            )
        ]
    )
    caption = Caption(scope, references=references, ranked_as=statistic)
    if not are_outputs:
        is_kappa = statistic == "kappa"
        caption = replace(
            caption,
            best_at="errs most like people at" if is_kappa else "is read out best at",
            notes=[_NOT_LIKE_OUTPUTS, task.held.sentence],
            ranked_as=f"{statistic} of the read-outs",
            question=f"How {'like people' if is_kappa else 'well'} does a read-out of each model's layers decide?",
        )
    return Scores.of(
        _TABLE,
        described[statistic],
        estimates,
        caption,
        at={STATISTIC: statistic},
        shared_cells={"people": None if np.isnan(people) else people, "kappa_max": None},
        cells={key: {"kappa_max": _highest_kappa(task, decided[key])} for key in estimates if statistic == "kappa"},
        held_out=held_out,
    )


def _highest_kappa(task: Task, decisions: Integers) -> float:
    """Compute the highest κ that the accuracies of an observer and of the subjects allow."""
    assert task.people
    is_right = decisions == task.right
    return mean_of_defined(
        agreement.error_consistency(task.people.trials, task.were_right, is_right, at_most=True).values()
    )
