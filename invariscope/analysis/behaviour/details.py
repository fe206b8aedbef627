"""The results by subject, by condition, by class and by image, which stand beside the scores."""

from collections.abc import Mapping

import numpy as np

from invariscope.analysis.behaviour.charts import disagreement_section
from invariscope.analysis.behaviour.task import Task
from invariscope.io.frames import Row
from invariscope.report.charts import PageSection
from invariscope.representations.collection import Representations
from invariscope.stats.agreement import Trials, between_people, error_consistency, mean_of_defined, share
from invariscope.stats.arrays import Integers
from invariscope.store.records import WHOLE, Key


def subject_rows(task: Task) -> list[Row]:
    """List each subject's own values. Their κ is the mean of that with each other subject."""
    if not task.people:
        return []
    rows: list[Row] = []
    for n, (name, n_trials) in enumerate(
        zip(task.people.subjects, np.bincount(task.people.trials.subject), strict=True)
    ):
        own = {statistic: mean_of_defined(np.ravel(values[n])) for statistic, values in task.of_people.items()}
        rows.append(
            {"subject": name, "n_trials": int(n_trials)} | {s: None if np.isnan(v) else v for s, v in own.items()}
        )
    return rows


def condition_rows(task: Task, decided: Mapping[Key, Integers], layers: Representations) -> list[Row]:
    """List each observer's accuracy and κ in each condition, beside people's."""
    if not task.people:
        return []
    of_people = []
    by_condition = []
    for number in range(len(task.people.conditions)):
        is_in = task.people.trials.condition == number
        trials = Trials(*(column[is_in] for column in task.people.trials))
        were_right = task.were_right[is_in]
        accuracy = share(trials.image, np.full(len(were_right), True), were_right, trials.subject).values()
        kappa = mean_of_defined(between_people(trials, were_right)[0])
        of_people.append(
            {"people_accuracy": mean_of_defined(accuracy), "people_kappa": None if np.isnan(kappa) else kappa}
        )
        by_condition.append((trials, were_right))
    rows: list[Row] = []
    for key, decisions in decided.items():
        is_right = decisions == task.right
        for name, (trials, were_right), people in zip(task.people.conditions, by_condition, of_people, strict=True):
            images = np.unique(trials.image)
            own = {
                "depth": layers.depths[key.model, key.layer],
                "condition": name or (WHOLE if len(by_condition) == 1 else "(empty)"),
                "n_images": len(images),
                "accuracy": float(is_right[images].mean()),
                "kappa": mean_of_defined(error_consistency(trials, were_right, is_right).values()),
            }
            rows.append(key._asdict() | own | people)
    return rows


def bias_by_class(task: Task, decided: Mapping[Key, Integers]) -> list[Row]:
    """List each network's bias on the images of each class, beside people's."""
    images = np.arange(len(task.right))
    rows = list[Row]()
    for label in np.unique(task.right[task.is_scored & (task.other >= 0)]):
        people = np.nan
        if task.people and (own := task.right[task.people.trials.image] == label).any():
            subjects, shown, _, responses = (column[own] for column in task.people.trials)
            people = mean_of_defined(task.bias(shown, responses, subjects).values())
        for key, decisions in decided.items():
            tally = task.bias(images[task.right == label], decisions[task.right == label])
            values = {"bias": float(tally.values()[0]), "n_decisions": int(tally.counts[:, 0].sum())}
            rows.append(
                {"model": key.model, "class": task.classes[label]}
                | values
                | {"people": people if task.people else None}
            )
    return rows


def disagreements(task: Task, decided: Mapping[Key, Integers], layers: Representations) -> list[PageSection]:
    """Show the images on which each network and people disagree most, if there are trials."""
    if not task.people:
        return []
    shown = task.people.trials.image
    with np.errstate(invalid="ignore"):
        people = np.bincount(shown, task.were_right, len(task.right)) / np.bincount(shown, minlength=len(task.right))
    names = np.array(task.classes, object)
    answers = {key.model: names[decisions] for key, decisions in decided.items()}
    return [disagreement_section(layers, task.held.images, names[task.right], answers, people, task.options.seed)]
