"""From each subject's scores on subsets of the stimuli to the layers' estimates, and the models' held-out scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from invariscope.analysis.compare.options import CompareOptions
from invariscope.scores.ranking import held_out_by_halves
from invariscope.stats import resampling
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import on_halves_of_subjects
from invariscope.stats.estimates import Estimate
from invariscope.stats.subsets import SubsetScores
from invariscope.store.records import Key

Choose = Callable[[str, Mapping[Key, Estimate], Mapping[Key, Floats]], Mapping[str, Estimate | None]]
"""Takes an area, and its layers' estimates and scores on the halves. Gives each model's held-out score."""


@dataclass(frozen=True)
class MatchEstimator:
    """Treats all scores of a match alike: the plain ones, the partial ones, and those less chance."""

    options: CompareOptions
    strata: Integers
    """For each case that the jackknife leaves out, the number of its stratum."""
    choose: Choose | None
    """Over time, a model's layer is not chosen at each time alone. This then stands in for that choice."""

    def estimates(self, scores: Mapping[Key, SubsetScores]) -> dict[Key, Estimate]:
        """Estimate each layer's mean over the subjects."""
        if self.options.match_leaves_out == "subjects" and len(next(iter(scores.values())).whole) > 1:
            return {key: Estimate(float(each.whole.mean()), None, each.whole) for key, each in scores.items()}
        return {key: Estimate.of_subjects(each.whole, *self.jackknife(each)) for key, each in scores.items()}

    def jackknife(self, scores: SubsetScores) -> tuple[Floats, int]:
        """Give each subject's values of the stratified jackknife, and its degrees of freedom."""
        return resampling.within_strata(scores.left_out, self.strata), len(self.strata) - int(self.strata.max()) - 1

    def held_out(
        self, area: str, estimates: Mapping[Key, Estimate], scores: Mapping[Key, SubsetScores]
    ) -> Mapping[str, Estimate | None]:
        """Choose each model's layer on one half of the data, and score it on the other."""
        seed = self.options.seed
        are_subjects_new = next(iter(estimates.values())).subjects is not None
        averaged = on_halves_of_subjects(np.array([each.on_halves for each in scores.values()]), are_subjects_new, seed)
        on_halves = dict(zip(scores, averaged, strict=True))
        if self.choose:
            return self.choose(area, estimates, on_halves)
        return held_out_by_halves(estimates, on_halves, seed)
