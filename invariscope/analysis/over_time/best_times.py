"""Ranks the models over time: each gets one score for an area, whose layer and time are chosen on other data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invariscope.representations.models import MeasuredModel
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME, Caption, ScoreTable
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


class BestTimes:
    """Keeps, of one area's scores at each time, only those that a choice could fall on.

    Attributes:
        candidates: by model, its highest scores, and those that are its highest on some half.
    """

    def __init__(self, times: Times) -> None:
        self.candidates: dict[str, list[Candidate]] = {}
        self._times = times
        self._of_layers: dict[Key, Candidate] = {}

    def add(self, scores: Scores, time: float, on_halves: Mapping[Key, Floats] | None = None) -> None:
        """Take one time's slice of scores."""
        self._described = scores.statistic, scores.labels
        for key, estimate in scores.estimates.items():
            if np.isfinite(estimate.value):
                candidate = Candidate(estimate, time, scores.caption, on_halves[key] if on_halves else np.empty(0))
                self.candidates.setdefault(key.model, []).append(candidate)
                if key not in self._of_layers or estimate.value > self._of_layers[key].estimate.value:
                    self._of_layers[key] = candidate
        self.candidates = {model: _leading(of_model) for model, of_model in self.candidates.items()}

    def scores(self, held_out: Mapping[str, Estimate | None], models: Sequence[MeasuredModel]) -> Scores:
        """Hand over each layer's score at its best time, with the references of the time of the best network."""
        best = self._of_layers
        controls = {model.label for model in models if model.is_control}
        top = best[max(best, key=lambda key: (key.model not in controls, best[key].estimate.value))]
        when = self._times.written(top.time)
        references = [
            each._replace(label=f"{each.label} at {when}", words=f"{each.words or each.label.lower()} at {when}")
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
