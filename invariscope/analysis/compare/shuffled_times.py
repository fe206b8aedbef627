"""What the shuffles of the stimuli tell over all times together. Each time's shuffles are used up as they come."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.over_time import words
from invariscope.analysis.over_time.courses import Course, Whose, with_clusters
from invariscope.analysis.over_time.of_layers import FAMILY, SLOPE, Tested
from invariscope.representations.times import Times
from invariscope.scores.scores import Scores
from invariscope.scores.shuffles import notify_of_floor, shuffles_of, with_cells
from invariscope.stats import peaks, resampling
from invariscope.stats.arrays import Floats, Mask
from invariscope.stats.clusters import GrowingClusters, masses_of_z
from invariscope.stats.estimates import Estimate


@dataclass
class _Followed:
    """One map's clusters and peaks so far."""

    growing: GrowingClusters
    running: peaks.RunningPeaks
    has_intervals: bool = field(default=False, init=False)

    def skip_to(self, n_times: int) -> None:
        """Pass over times at which the map had no scores, until so many have gone by."""
        while len(self.growing.observed) < n_times:
            self.growing.add(np.zeros((len(self.growing.largest), self.running.times.shape[1])))


class ShuffledTimes:
    """Corrects the p-values over all times and, where the subjects are few, follows the clusters and the peaks too."""

    def __init__(self, times: Times, options: CompareOptions, thin: Mapping[str, Mask], follows_clusters: bool) -> None:
        self._thin = thin
        self._times = times
        self._options = options
        self._follows_clusters = follows_clusters
        self._greatest = np.full(options.permutations + 1, np.nan)
        self._observed: list[Floats] = []
        self._maps: dict[Whose, _Followed] = {}
        self._counts = np.empty((0, 0))

    def add(self, scores: Scores, leading: Scores, time: float) -> Scores:
        """Take one time's scores in all areas, and give them back with their own p. The corrected ones are NaN.

        The peaks are those of the `leading` scores, which have the same rows wherever clusters are followed.
        """
        shuffles = shuffles_of(scores)
        standardised = resampling.standardised(shuffles)
        self._greatest = np.fmax(self._greatest, np.fmax.reduce(standardised, 1))
        self._observed.append(standardised[0].copy())
        if self._follows_clusters:
            rows = [
                (each.group, key, estimate) for each in leading.slices() for key, estimate in each.estimates.items()
            ]
            columns = defaultdict(list)
            for column, (area, key, _) in enumerate(rows):
                columns[Whose(key.model, key.features, area)].append(column)
            for whose, own in columns.items():
                self._follow(whose, time, standardised[:, own], [rows[column][2] for column in own])
        cells = [{"p": p, "p_adjusted": np.nan, "p_family": np.nan} for p in resampling.p_values(shuffles).tolist()]
        return with_cells(scores, cells)

    def _follow(self, whose: Whose, time: float, standardised: Floats, estimates: Sequence[Estimate]) -> None:
        """Add one time to one map."""
        if whose not in self._maps:
            self._maps[whose] = _Followed(GrowingClusters(*standardised.shape), peaks.RunningPeaks(len(estimates)))
        followed = self._maps[whose]
        position = int(np.searchsorted(self._times.values, time))
        followed.skip_to(position)
        followed.growing.add(masses_of_z(standardised))
        if estimates[0].left_out is not None and not self._thin[whose.group][position]:
            deviations = np.array([each.deviations() for each in estimates])
            if self._counts.shape[1] != deviations.shape[1]:
                self._counts = peaks.resampled_counts(deviations.shape[1], self._options.seed)
            values = np.array([each.value for each in estimates])
            followed.running.add(time, peaks.scores_of_images(values, deviations, self._counts))
            followed.has_intervals |= estimates[0].with_interval()[1] is not None

    def with_corrected_p(self, table: pd.DataFrame) -> pd.DataFrame:
        """Fill in the corrected p-values of the table that the scores of all times have filled."""
        p = table["p"].to_numpy(float)
        notify_of_floor(p, self._options.permutations)
        family = resampling.p_of_greatest(np.concatenate(self._observed), self._greatest, p)
        return table.assign(p_adjusted=resampling.holm(p), p_family=family)

    def tested(self, courses: Sequence[Course]) -> Tested:
        """Give these maps the clusters and the peaks that were followed."""
        followed = {}
        for position, course in enumerate(courses):
            own = self._maps[course.whose]
            own.skip_to(len(self._times.values))
            followed[position] = own.growing, own.running.times if own.has_intervals else None
        methods = words.shuffles_in_methods(FAMILY)
        scope = "With so few subjects, clusters come from shuffling the images, and are for these subjects."
        if any(each.has_intervals for each in self._maps.values()):
            cases = f"the {self._options.leave_out}, each scored to the first order from the jackknife"
            methods += [words.peaks_in_methods("each layer", cases), SLOPE]
            scope += f" Slopes are for new {self._options.leave_out}."
        else:
            methods.append(words.peaks_in_methods("each layer", ""))
        return Tested(with_clusters(courses, followed), methods, scope)
