"""The models in order of their held-out scores, and the verdicts on which of them is above another.

This is the one procedure behind every statement, by any command, that one model is above another.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from invariscope.io.frames import Row
from invariscope.representations.models import MeasuredModel, later_copies, untrained_copies
from invariscope.scores.descriptions import TIME
from invariscope.scores.scores import Scores, best_key
from invariscope.stats.arrays import Floats
from invariscope.stats.choosing import N_HALVINGS, chosen_in_folds, chosen_on_other_half
from invariscope.stats.estimates import Estimate
from invariscope.store.records import Key

RANKING = "ranking"
RANKING_PAIRS = "ranking_pairs"
"""The names of the two tables."""
PAIR_COLUMNS = ("group", "model_a", "model_b", "difference", "ci_low", "ci_high", "verdict")
AGAINST_COLUMNS = ("against", "difference", "ci_low", "ci_high", "against_features", "against_layer")
WITHIN_FOLDS = (
    "To correct each model's score for the choice of its best layer, the layer and kind of features was chosen within "
    "each fold, by the leave-one-out error on the training images, and that layer's held-out predictions were scored. "
    "The interval added the variance of that choice, from errors drawn with the jackknife's covariance between layers."
)
SIMULTANEOUS = (
    "Differences between models were paired. Their intervals were simultaneous by Šidák's rule within each family: "
    "one model's differences from its own controls, or the differences among the models that were no controls."
)
UNTRAINED_COPIES = (
    "A network's untrained copies were one control, whose score was their mean. A difference from it added the "
    "variance of one further copy, s²(1 + 1/N), with N − 1 degrees of freedom (Crawford and Howell, 1998)."
)
_ROUNDING = 1e-5
"""Scores are exact only to about this much, so a smaller difference gets no verdict, however steady it is."""

Verdict = Literal["higher", "lower", "unclear", "depends"]


def by_halves_in_words(cases: str, statistic: str) -> list[str]:
    """Describe the choice of layers for the methods. `cases` says what was split, such as `categories`."""
    return [
        f"To correct each model's {statistic} for the choice of its best layer, the {cases} were split into two random "
        f"halves {N_HALVINGS} times.",
        "In every such split, each layer's scores on the halves were centred on its score on all the data, and the "
        "best layer and kind of features was chosen on each half and scored on the other. Those scores were averaged. "
        "The interval added the variance of that choice, from errors drawn with the covariance between layers.",
    ]


def against_cells(key: Key) -> dict[str, str]:
    """Name, in the columns of a table of differences, the layer that was subtracted."""
    return {"against": key.model, "against_features": key.features, "against_layer": key.layer}


class Standing(NamedTuple):
    """One model's place in a ranking. The last three values are None where the data are too few."""

    best: Key
    """Its best layer on all the data."""
    score: float
    held_out: float | None
    low: float | None
    high: float | None


class Gap(NamedTuple):
    """The held-out score of one model minus that of another, with an interval that holds for its whole family."""

    model: str
    other: str
    value: float
    low: float | None
    high: float | None
    verdict: Verdict

    def reversed(self) -> "Gap":
        """Give the same gap as the other model sees it."""
        low, high = (None if end is None else -end for end in (self.high, self.low))
        opposites: dict[Verdict, Verdict] = {"higher": "lower", "lower": "higher"}
        return Gap(self.other, self.model, -self.value, low, high, opposites.get(self.verdict, self.verdict))


class Ranking(NamedTuple):
    """The models of one slice of scores, from the best to the worst."""

    group: str
    statistic: str
    standings: Sequence[Standing]
    gaps: Sequence[Gap]
    best_times: Mapping[Key, float] | None = None
    """For a recording over time, the time of each layer's score."""

    @classmethod
    def of(cls, scores: Scores, models: Sequence[MeasuredModel], against_controls_only: bool = False) -> Self:
        """Rank the models that have `held_out` scores. Those whose data are too few follow their best layers' order.

        The models are also set against each other, unless they are to be set `against_controls_only`. The first of
        several untrained copies stands for them all.
        """
        by_label = {model.label: model for model in models}
        later = later_copies(models)
        copies = (
            {label: [each.label for each in untrained_copies(model, models)] for label, model in by_label.items()}
            if later
            else {}
        )
        pooled = {model: copies.get(model, [model]) for model in scores.held_out if model not in later}
        standings = _standings(scores, pooled)
        best = {each.best.model: each.best for each in standings if each.held_out is not None}
        among_models, *against_controls = _families([by_label[label] for label in best], models)
        gaps = [
            _gap(scores, pooled, best[model], best[other], len(family))
            for family in ([] if against_controls_only else among_models, *against_controls)
            for model, other in family
        ]
        times = {key: cells[TIME] for key, cells in scores.cells.items()} if scores.caption.times else None
        return cls(scores.caption.ranked_as or scores.group, scores.statistic.name, standings, gaps, times)

    def best_layer(self, model: str) -> Key | None:
        return next((each.best for each in self.standings if each.best.model == model), None)

    def gap(self, model: str, other: str) -> Gap | None:
        """Look up by how much one model's held-out score exceeds another's."""
        both_ways = (*self.gaps, *(gap.reversed() for gap in self.gaps))
        return next((gap for gap in both_ways if gap[:2] == (model, other)), None)

    def tables(self, depths: Mapping[tuple[str, str], float]) -> dict[str, list[Row]]:
        """List the rows of ranking.csv and of ranking_pairs.csv. `depths` has each layer's, by its model and name."""
        columns = ("group", *Key._fields, "score", "held_out", "ci_low", "ci_high", "depth", "statistic")
        standings = [
            (self.group, *best, *values, depths[best.model, best.layer], self.statistic)
            for best, *values in self.standings
        ]
        whens = [{TIME: self.best_times[each.best]} if self.best_times else {} for each in self.standings]
        return {
            RANKING: [dict(zip(columns, row, strict=True)) | when for row, when in zip(standings, whens, strict=True)],
            RANKING_PAIRS: [dict(zip(PAIR_COLUMNS, (self.group, *gap), strict=True)) for gap in self.gaps],
        }


def _held_out(scores: Scores, copies: Sequence[str], is_single: bool) -> Estimate | None:
    """Give the held-out score of one model, or of the untrained copies that are one control."""
    found = [estimate for label in copies if (estimate := scores.held_out.get(label))]
    return Estimate.of_control(found, is_single) if found else None


def _standings(scores: Scores, pooled: Mapping[str, Sequence[str]]) -> list[Standing]:
    """Find each model's best layer and the interval of its held-out score, and put the best model first."""
    signed_scores = scores.signed_scores
    standings = []
    for model, copies in pooled.items():
        if best := best_key(signed_scores, model):
            held_out: tuple[float | None, float | None, float | None] = None, None, None
            if estimate := _held_out(scores, copies, is_single=False):
                held_out = estimate.with_interval(scores.statistic.low, scores.statistic.high)
            values = [scores.estimates[key].value for label in copies if (key := best_key(signed_scores, label))]
            standings.append(Standing(best, float(np.mean(values)), *held_out))
    return sorted(
        standings, key=lambda each: (each.held_out is None, -(each.score if each.held_out is None else each.held_out))
    )


def _families(ranked: Sequence[MeasuredModel], models: Sequence[MeasuredModel]) -> list[list[tuple[str, str]]]:
    """List the families of claims about the `ranked` ones of these models, each as its pairs of labels.

    The first has every two models that are no controls. Each further one has one model with each of its controls.
    """
    against_controls = [
        [(model.label, other.label) for other in ranked if model.is_compared_with(other)] for model in ranked
    ]
    rivals = [
        each.label for each in ranked if not (each.is_control or any(model.is_compared_with(each) for model in models))
    ]
    return [list(itertools.combinations(rivals, 2)), *against_controls]


def _gap(scores: Scores, pooled: Mapping[str, Sequence[str]], best: Key, other_best: Key, size_of_family: int) -> Gap:
    """Subtract one model's held-out score from another's, and give the verdict. Each is named by its best layer."""
    ours, theirs = (_held_out(scores, pooled[key.model], is_single=True) for key in (best, other_best))
    assert ours is not None
    assert theirs is not None
    limits = scores.statistic.of_difference()
    value, low, high = ours.minus(theirs).with_interval(limits.low, limits.high, size_of_family)
    verdict = verdict_on(value, low, high)
    by_cross_check = scores.cross_check.get(best, np.nan) - scores.cross_check.get(other_best, np.nan)
    if verdict != "unclear" and value * by_cross_check < 0:
        verdict = "depends"
    return Gap(best.model, other_best.model, value, low, high, verdict)


def verdict_on(difference: float, low: float | None, high: float | None) -> Verdict:
    """Say whether a difference is clearly above or below 0, by its interval."""
    if low is not None and high is not None and (low > 0 or high < 0) and abs(difference) > _ROUNDING:
        return "higher" if difference > 0 else "lower"
    return "unclear"


def ties_with_best(estimates: Mapping[Key, Estimate]) -> dict[Key, bool]:
    """Say for each layer whether it is not clearly worse than its model's best. A model's layers are one family."""
    ties = dict.fromkeys(estimates, False)
    for model in dict.fromkeys(key.model for key in estimates):
        own = {key: each for key, each in estimates.items() if key.model == model and np.isfinite(each.value)}
        best = max(own.values(), key=lambda each: each.value, default=None)
        for key, estimate in own.items():
            assert best is not None
            ties[key] = estimate is best or (
                verdict_on(*best.minus(estimate).with_interval(n_intervals=len(own) - 1)) != "higher"
            )
    return ties


def held_out_in_folds(
    estimates: Mapping[Key, Estimate], chosen: Mapping[str, Estimate], seed: int
) -> dict[str, Estimate]:
    """Give each model's score when its layer is `chosen` within each fold, and allow for the choice in its interval."""
    return {
        model: chosen_in_folds(estimate, [each for key, each in estimates.items() if key.model == model], seed)
        for model, estimate in chosen.items()
    }


def held_out_by_halves(
    estimates: Mapping[Key, Estimate], on_halves: Mapping[Key, Floats], seed: int
) -> dict[str, Estimate | None]:
    """Give each model's score when its layer is chosen on the other half. `on_halves` has each layer's scores there."""
    held_out = {}
    for model in dict.fromkeys(key.model for key in estimates):
        if keys := [key for key in estimates if key.model == model and np.isfinite(estimates[key].value)]:
            values = np.array([on_halves[key] for key in keys], float)
            held_out[model] = chosen_on_other_half([estimates[key] for key in keys], values, seed)
    return held_out
