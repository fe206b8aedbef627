"""`--window`: the average of a recording over some of its times."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, notify
from invariscope.readers.brain.brain_file import Label
from invariscope.representations.recordings import Recording
from invariscope.representations.times import Times
from invariscope.stats.arrays import Floats, Integers, Mask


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


def in_one_order_of_trials(
    by_time: Mapping[float, Integers], stimuli: Integers, labels: Sequence[Label], path: Path
) -> dict[float, Integers]:
    """Put each time's rows into the order of the first time's trials, so that the nth row is one trial throughout.

    A trial is known by its stimulus, and by labels such as `trial` or `session`. Averaging different trials would
    average their noise away. So rows that nothing tells apart must come in the same order at each time.

    Args:
        by_time: the rows, or the matrices, of one subject's area at each time.
        stimuli: the stimulus of each of the file's rows.
        labels: the labels along those rows.
        path: names the file for a message.
    """
    repeats = [label for label in labels if label.role == "repeat" and not label.closed]
    trials = {
        time: list(zip(stimuli[rows].tolist(), *(label.values[rows].tolist() for label in repeats), strict=True))
        for time, rows in by_time.items()
    }
    first = next(iter(trials.values()), [])
    if all(of_time == first for of_time in trials.values()):
        return dict(by_time)
    if any(sorted(of_time) != sorted(first) for of_time in trials.values()):
        raise InputError(_other_trials(path))
    if len(set(first)) < len(first):
        raise InputError(
            f"--window averages each trial over its times, and the rows of {path} do not show which are one trial's.\n"
            "Add a column trial that numbers the trials, or name such a column with --roles NAME=repeat."
        )
    ordered = {}
    for time, rows in by_time.items():
        row_of_trial = dict(zip(trials[time], rows, strict=True))
        ordered[time] = np.array([row_of_trial[trial] for trial in first])
    return ordered


def _other_trials(path: Path) -> str:
    return (
        f"--window averages each trial over its times, and {path} has other trials at some of them. Give each trial a "
        "row for every time, with NaN for what is missing."
    )


def averaged_over_times(recordings: Sequence[Recording]) -> list[Recording]:
    """Average each subject's area over its times, trial by trial. The trials must be in one order at all times."""
    by_owner = defaultdict(list)
    for recording in recordings:
        by_owner[recording.area, recording.subject].append(recording)
    return [replace(_averaged(parts), time=None) for parts in by_owner.values()]


def _averaged(parts: Sequence[Recording]) -> Recording:
    """Average one subject's area. A value that is missing at some of the times is missing in the average.

    A mean over its other times would be from another part of the response, and would set its stimulus apart.
    """
    first = parts[0]
    if any(len(each.repeats) != len(first.repeats) for each in parts):
        raise InputError(_other_trials(first.path))
    cells = [np.ix_(each.rows, each.columns) if each.units else ... for each in parts]
    means = []
    n_lost = 0
    for number in range(len(first.repeats)):
        mean, is_partly_known = _mean(each.repeats[number][own] for each, own in zip(parts, cells, strict=True))
        means.append(mean)
        n_lost += int(is_partly_known.sum())
    if n_lost:
        _report_loss(first, n_lost, sum(int(np.isfinite(mean).sum()) for mean in means))
    if not first.units:
        return replace(first, repeats=means)
    return replace(first, repeats=means, rows=np.arange(len(first.rows)), columns=np.arange(len(first.columns)))


def _mean(arrays: Iterable[NDArray[Any]]) -> tuple[Floats, Mask]:
    """Average some arrays, with only one of them in memory at a time. Also mark where some are NaN, and some not."""
    total: Any = 0.0
    is_ever_known: Any = False
    count = 0
    for values in arrays:
        total = total + values.astype(float)
        is_ever_known = is_ever_known | ~np.isnan(values)
        count += 1
    return total / count, is_ever_known & np.isnan(total)


def _report_loss(recording: Recording, n_lost: int, n_kept: int) -> None:
    """Say how many of a subject's values lack some of the window's times. Refuse the window if that is all of them."""
    owner = " ".join(filter(None, [recording.subject and f"subject {recording.subject}", recording.area]))
    source = f"{recording.path} ({owner})" if owner else recording.path
    if not n_kept:
        raise InputError(f"--window: in {source}, every value is missing at some of its times. Choose a narrower one.")
    notify(
        f"--window: in {source}, {n_lost:,} of {n_lost + n_kept:,} values are missing at some of its times, and are "
        "left out. A narrower window may keep them."
    )
