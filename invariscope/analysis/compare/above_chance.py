"""The match less its level of chance, for the methods by which unrelated data score above 0."""

from collections.abc import Mapping
from dataclasses import replace

from invariscope.analysis.brain_words import AREA
from invariscope.analysis.compare.layer_matches import Match
from invariscope.analysis.compare.match_estimates import MatchEstimator
from invariscope.scores.descriptions import ZERO, Caption, ScoreTable, Statistic
from invariscope.scores.ranking import ties_with_best
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Floats
from invariscope.stats.subsets import SubsetScores
from invariscope.store.records import Key

ABOVE_CHANCE = ScoreTable(
    "above_chance",
    "Match to the brain, less chance",
    "Unrelated data score above 0 by this method, some more than others. So verdicts rest on this difference, which "
    "can be at most 1 less chance.",
    columns=(*Key._fields, "depth", "group", "score", "ci_low", "ci_high"),
    figure="above-chance",
)


def scores_above_chance(
    area: str,
    matches: Mapping[Key, Match],
    estimator: MatchEstimator,
    statistic: Statistic,
    caption: Caption,
    shuffles: Floats | None,
) -> Scores:
    """Give one area's scores less each subject's own chance. `statistic` and `caption` are the plain scores'."""
    above = {
        key: SubsetScores(
            match.scores.whole - match.chance, *(each - match.chance[:, None] for each in match.scores[1:])
        )
        for key, match in matches.items()
        if match.chance is not None
    }
    estimates = estimator.estimates(above)
    words = f"{statistic.words}, less its mean for shuffled images"
    return Scores.of(
        ABOVE_CHANCE,
        Statistic(f"{statistic.name} less chance", -1, 1, words=words),
        estimates,
        replace(caption, references=[ZERO]),
        at={AREA: area},
        cells={key: {"ties_best": ties} for key, ties in ties_with_best(estimates).items()},
        held_out=estimator.held_out(area, estimates, above),
        shuffles=shuffles,
    )
