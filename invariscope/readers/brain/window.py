"""`--window`: the average of a recording over some of its times."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, notify
from invariscope.representations.recordings import Recording
from invariscope.representations.times import Times
from invariscope.stats.arrays import Floats


def times_within(window: tuple[float, float], times: Times | None, path: Path) -> Times:
    """Keep the times that lie in a window, its ends included. Refuse a window that has none."""
    if times is None:
        raise InputError(f"--window averages over times, and {path} has no axis of times. Name it time in --axes.")
    margin = 1e-4 * np.diff(times.values).min(initial=np.inf) if len(times.values) > 1 else 0
    inside = times.values[(times.values >= window[0] - margin) & (times.values <= window[1] + margin)]
    if not len(inside):
        raise InputError(
            f"--window: no time lies between {window[0]:g} and {window[1]:g}. {path} has {times.in_words}."
        )
    span = np.ptp(times.values)
    if span and (window[0] < times.values[0] - span or window[1] > times.values[-1] + span):
        raise InputError(
            f"--window {window[0]:g} {window[1]:g} reaches far beyond {path}, which has {times.in_words}. Give the "
            "window in the unit of those times, and within them."
        )
    if len(inside) == 1 and window[0] < window[1]:
        notify(f"--window holds only one time of {path}: {times.written(inside[0])}.")
    return Times(inside, times.unit)


def averaged_over_times(recordings: Sequence[Recording]) -> list[Recording]:
    """Average each subject's area over its times, trial by trial. A value that is missing at some times is skipped."""
    by_owner = defaultdict(list)
    for recording in recordings:
        by_owner[recording.area, recording.subject].append(recording)
    return [replace(_averaged(parts), time=None) for parts in by_owner.values()]


def _averaged(parts: Sequence[Recording]) -> Recording:
    """Average one subject's area. Where the times are rows, a stimulus's nth row at each time is its nth trial."""
    first = parts[0]
    trials = [(len(each.repeats), sorted(each.positions)) for each in parts]
    if any(other != trials[0] for other in trials):
        raise InputError(
            f"--window averages each trial over its times, and {first.path} has other trials at some of them. Give "
            "each trial a row for every time, with NaN for what is missing."
        )
    numbers = range(len(first.repeats))
    if not first.units:
        return replace(first, repeats=[_mean(each.repeats[n] for each in parts) for n in numbers])
    ranks = np.argsort(np.argsort(first.positions, kind="stable"))
    cells = [np.ix_(each.rows[np.argsort(each.positions, kind="stable")][ranks], each.columns) for each in parts]
    repeats = [_mean(each.repeats[n][own] for each, own in zip(parts, cells, strict=True)) for n in numbers]
    return replace(first, repeats=repeats, rows=np.arange(len(first.rows)), columns=np.arange(len(first.columns)))


def _mean(arrays: Iterable[NDArray[Any]]) -> Floats:
    """Average some arrays where they are not NaN, with only one of them in memory at a time."""
    total: Any = 0.0
    count: Any = 0
    for values in arrays:
        is_known = ~np.isnan(values)
        total = total + np.where(is_known, values, 0).astype(float)
        count = count + is_known
    with np.errstate(invalid="ignore"):
        return np.asarray(total / count)
