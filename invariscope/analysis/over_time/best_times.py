"""Ranks the models over time: each gets one score for an area, whose layer and time are chosen on other data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from invariscope.errors import notify
from invariscope.io.frames import Row
from invariscope.representations.models import MeasuredModel
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME, ZERO, Caption, ScoreTable
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Floats, mean_of_present
from invariscope.stats.estimates import Estimate
from invariscope.store.records import Key

TABLE = ScoreTable(
    "best_times",
    "Each layer at its best time",
    "A layer's best time was picked on these same data, which biases its score upward.",
    columns=(*Key._fields, "depth", "group", "score", "ci_low", "ci_high", TIME),
)
N_CANDIDATES = 100
"""So many of a model's highest scores stand for all in finding how much the choice among them varies."""


class Candidate(NamedTuple):
    """One layer at one time."""

    estimate: Estimate
    time: float
    caption: Caption
    on_halves: Floats
    """Its scores on the halves of the data. It is empty if the choice is not made on halves."""


@dataclass
class _Pool:
    """The candidates from the times that have the same subjects."""

    by_model: dict[str, list[Candidate]] = field(default_factory=dict)
    by_layer: dict[Key, Candidate] = field(default_factory=dict)
    n_times: int = 0


class BestTimes:
    """Keeps, of one area's scores at each time, only those that a choice could fall on.

    Scores of different subjects cannot be set against each other. So only the times with the most subjects compete.
    """

    def __init__(self, times: Times) -> None:
        self._times = times
        self._pools: dict[frozenset[str], _Pool] = defaultdict(_Pool)

    def add(
        self, scores: Scores, time: float, subjects: Iterable[Row], on_halves: Mapping[Key, Floats] | None = None
    ) -> None:
        """Take one time's slice of scores. `subjects` are that time's rows of subjects.csv."""
        self._described = scores.statistic, scores.labels
        area = scores.group
        pool = self._pools[frozenset(row["subject"] for row in subjects if row["group"] == area)]
        pool.n_times += 1
        for key, estimate in scores.estimates.items():
            if np.isfinite(estimate.value):
                candidate = Candidate(estimate, time, scores.caption, on_halves[key] if on_halves else np.empty(0))
                pool.by_model.setdefault(key.model, []).append(candidate)
                if key not in pool.by_layer or estimate.value > pool.by_layer[key].estimate.value:
                    pool.by_layer[key] = candidate
        pool.by_model = {model: _leading(of_model) for model, of_model in pool.by_model.items()}

    @property
    def candidates(self) -> dict[str, list[Candidate]]:
        """By model, its highest scores, and those that are its highest on some half."""
        return self._fullest.by_model

    @property
    def _fullest(self) -> _Pool:
        return self._pools[max(self._pools, key=lambda subjects: (len(subjects), self._pools[subjects].n_times))]

    def scores(self, held_out: Mapping[str, Estimate | None], models: Sequence[MeasuredModel]) -> Scores:
        """Hand over each layer's score at its best time, with the references of the time of the best network."""
        best = self._fullest.by_layer
        if len(self._pools) > 1:
            notify("Some times lack a subject. The ranking chooses only among those that have the most subjects.")
        controls = {model.label for model in models if model.is_control}
        top = best[max(best, key=lambda key: (key.model not in controls, best[key].estimate.value))]
        when = self._times.written(top.time)
        references = [
            each
            if each == ZERO
            else each._replace(label=f"{each.label} at {when}", words=f"{each.words or each.label.lower()} at {when}")
            for each in top.caption.references
        ]
        question = top.caption.question.replace("?", ", at its best time?")
        caption = replace(top.caption, references=references, question=question, is_printed=False, times=self._times)
        statistic, labels = self._described
        estimates = {key: each.estimate for key, each in best.items()}
        cells = {key: {TIME: each.time} for key, each in best.items()}
        return Scores.of(TABLE, statistic, estimates, caption, at=labels, cells=cells, held_out=held_out)


def _leading(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Keep the highest scores, and the highest on each half once the halves are centred on their score."""
    values = np.array([each.estimate.value for each in candidates])
    on_halves = np.array([each.on_halves for each in candidates])
    centred = np.nan_to_num(on_halves + (values - mean_of_present(on_halves.T))[:, None], nan=-np.inf)
    kept = np.union1d(np.argsort(-values, kind="stable")[:N_CANDIDATES], centred.argmax(0))
    return [candidates[position] for position in kept]
