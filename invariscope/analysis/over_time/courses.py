"""The scores of a table as maps of layers × times, with their clusters and their peaks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.io.frames import Row, table_of_rows
from invariscope.io.progress import progress
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME
from invariscope.stats import peaks
from invariscope.stats.arrays import Floats, Mask
from invariscope.stats.clusters import LEAST_SUBJECTS_FOR_FLIPS, Clusters, GrowingClusters, masses_of_t, sign_flips

N_FLIPS = 9999
"""The number of sign flips in an analysis that has no `--permutations`."""
CLUSTERS = "clusters"
LATENCIES = "latencies"
SLOPES = "latency_slopes"
FILES = [f"{name}.csv" for name in (CLUSTERS, LATENCIES, SLOPES)]
_COLUMNS = {
    CLUSTERS: "model features group cluster first_time last_time first_layer last_layer mass p",
    LATENCIES: "model features layer depth group peak_time ci_low ci_high score",
    SLOPES: "model features group slope ci_low ci_high n_layers",
}
_LEAST_LAYERS_FOR_A_SLOPE = 3


class Whose(NamedTuple):
    """Names one map. That of a brain area has the model `brain`, and the area as its one layer."""

    model: str
    features: str
    group: str


@dataclass(frozen=True)
class Course:
    """Some layers' scores at every time. A cell without a score is NaN."""

    whose: Whose
    layers: Sequence[str]
    depths: Floats
    times: Times
    values: Floats
    """The scores, as (layers, times)."""
    is_thin: Mask | None = None
    """Marks the times that have too few data to be a peak."""
    clusters: Clusters | None = None
    """It is None if the map was not tested."""
    peak_times: Floats | None = None
    """Each layer's peak in the study and then in each resample, as (resamples, layers)."""

    @property
    def has_peak(self) -> Mask:
        """Whether each layer lies in some cluster with p < 0.05."""
        return np.asarray(self.clusters.is_clear.any(1)) if self.clusters else np.full(len(self.layers), False)

    def peak(self, layer: int) -> tuple[float, float | None, float | None] | None:
        """Give the time of a layer's peak with its interval, if it has a peak."""
        if not self.has_peak[layer]:
            return None
        if self.peak_times is None:
            values = self.values[layer] if self.is_thin is None else np.where(self.is_thin, -np.inf, self.values[layer])
            return float(self.times.values[np.nanargmax(values)]), None, None
        return peaks.with_interval(self.peak_times[:, layer])

    def slope(self) -> tuple[float, float, float] | None:
        """Give the slope of the peaks' times over depth with its interval, if enough layers have a peak."""
        depths = self.depths[self.has_peak]
        if self.peak_times is None or len(set(depths[np.isfinite(depths)])) < _LEAST_LAYERS_FOR_A_SLOPE:
            return None
        return peaks.with_interval(peaks.slopes_over_depth(self.peak_times[:, self.has_peak], depths))

    def extent(self, cluster: int) -> tuple[float, float, str, str]:
        """Give the first and the last time and layer of the cluster with that number."""
        assert self.clusters
        rows, columns = np.nonzero(self.clusters.numbers == cluster)
        first, last = self.times.values[[columns.min(), columns.max()]].tolist()
        return first, last, self.layers[rows.min()], self.layers[rows.max()]


def grid_of(rows: pd.DataFrame, column: str, times: Times, **axes: Sequence[str]) -> Floats:
    """Lay out a column of a numeric table as an array over the columns `axes`, and then over the times."""
    grid = np.full([*map(len, axes.values()), len(times.values)], np.nan)
    places = [pd.Index(names).get_indexer(pd.Index(rows[axis])) for axis, names in axes.items()]
    grid[*places, np.searchsorted(times.values, rows[TIME])] = rows[column].to_numpy(float)
    return grid


def by_map(table: pd.DataFrame) -> Iterator[tuple[Whose, pd.DataFrame]]:
    """Split a table of layers' scores into the rows of each map."""
    for names, rows in table.groupby(list(Whose._fields), sort=False):
        yield Whose(*map(str, names)), rows


def courses_of_layers(table: pd.DataFrame, times: Times, thin: Mapping[str, Mask] | None = None) -> list[Course]:
    """Make the map of each model, kind of features and area from the column `score` of a numeric table."""
    courses = []
    for whose, rows in by_map(table):
        of_layers = rows.drop_duplicates("layer")
        layers = of_layers["layer"].tolist()
        values = grid_of(rows, "score", times, layer=layers)
        courses.append(
            Course(whose, layers, of_layers["depth"].to_numpy(float), times, values, (thin or {}).get(whose.group))
        )
    return courses


class OfSubjects(NamedTuple):
    """Each subject's own map."""

    names: Sequence[str]
    scores: Floats
    """As (subjects, layers, times)."""
    tested: Floats
    """The scores less chance, with correlations as Fisher's z."""


def tested_over_subjects(
    courses: Sequence[Course], subjects: Sequence[OfSubjects], n_flips: int, seed: int
) -> list[Course]:
    """Find the clusters and the peaks of those maps that have enough subjects. A subject has one sign in all maps."""
    tested = {n: each for n, each in enumerate(subjects) if len(each.names) >= LEAST_SUBJECTS_FOR_FLIPS}
    everyone = pd.Index(dict.fromkeys(name for each in tested.values() for name in each.names))
    signs = sign_flips(len(everyone), n_flips, seed)
    followed = {}
    for position, own in progress(tested.items(), "Clusters"):
        course = courses[position]
        own_signs = signs[:, everyone.get_indexer(pd.Index(own.names))]
        counts = peaks.resampled_counts(len(own.names), seed)
        growing = GrowingClusters(len(signs), len(course.layers))
        running = peaks.RunningPeaks(len(course.layers))
        for column, time in enumerate(course.times.values.tolist()):
            growing.add(masses_of_t(own.tested[..., column], own_signs))
            if course.is_thin is None or not course.is_thin[column]:
                running.add(time, peaks.means_of_subjects(own.scores[..., column], counts))
        followed[position] = growing, running.times
    return with_clusters(courses, followed)


def with_clusters(
    courses: Sequence[Course], followed: Mapping[int, tuple[GrowingClusters, Floats | None]]
) -> list[Course]:
    """Give the maps at some positions their clusters and their peaks' times. All maps of one model are one family."""
    found = list(courses)
    for position, (growing, peak_times) in followed.items():
        model = courses[position].whose.model
        largest = np.max([each.largest for n, (each, _) in followed.items() if courses[n].whose.model == model], 0)
        clusters = Clusters.of(np.transpose(growing.observed), largest)
        found[position] = replace(courses[position], clusters=clusters, peak_times=peak_times)
    return found


def tables_of(courses: Sequence[Course]) -> dict[str, pd.DataFrame]:
    """Make the tables of clusters, of peaks and of their slopes. There are none unless some map was tested."""
    rows: dict[str, list[tuple[object, ...]]] = {name: [] for name in _COLUMNS}
    for course in courses:
        if not course.clusters:
            continue
        model, features, group = course.whose
        for number, test in enumerate(zip(*course.clusters[1:], strict=True), 1):
            rows[CLUSTERS].append((*course.whose, number, *course.extent(number), *map(float, test)))
        for position, (layer, depth) in enumerate(zip(course.layers, course.depths.tolist(), strict=True)):
            peak = course.peak(position)
            score = peak and float(course.values[position, np.searchsorted(course.times.values, peak[0])])
            whose = model, features, layer, None if np.isnan(depth) else depth, group
            rows[LATENCIES].append((*whose, *(peak or [None] * 3), score))
        if slope := course.slope():
            rows[SLOPES].append((*course.whose, *slope, int(course.has_peak.sum())))
    tables = {}
    for name in (name for name in rows if rows[name] or (name == CLUSTERS and rows[LATENCIES])):
        columns = _COLUMNS[name].split()
        named: list[Row] = [dict(zip(columns, row, strict=True)) for row in rows[name]]
        tables[name] = table_of_rows(named, columns)
    return tables
