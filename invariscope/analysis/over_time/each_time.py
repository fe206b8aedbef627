"""Repeats an analysis at each time of a recording. Only its tables are kept, so memory grows with nothing else."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from invariscope.analysis.against import against_in_words, differences_of
from invariscope.analysis.base import Findings
from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import NoSignalError, Notice, keeping_notices, notify, some
from invariscope.io.frames import Row, stacked, table_of_rows
from invariscope.io.progress import progress
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME
from invariscope.scores.rows import score_rows
from invariscope.stats.arrays import Arrays

_SAME_AT_ALL_TIMES = ("folds",)
"""The tables that get no column of times, as long as they do not change."""


def at_each_time(
    layers: Representations, brain: BrainData, options: AnalysisOptions, analyse: Callable[[BrainData, float], Findings]
) -> Findings:
    """Call `analyse` with each time's data, and join the tables and arrays that it finds. Its answers are dropped.

    A time at which the data hold nothing to analyse is left out, unless all are so. The methods are those of the time
    with the most to say, since a noise ceiling, for one, may exist at only some.
    """
    times = brain.times
    assert times
    parts: dict[str, dict[float, pd.DataFrame]] = defaultdict(dict)
    arrays: dict[str, Arrays] = defaultdict(lambda: {"time": times.values})
    heard: dict[str, dict[float, str]] = defaultdict(dict)
    words = Findings()
    refusals = []
    for position, time in enumerate(progress(times.values.tolist(), "Times")):
        layers.work.stage = f" at time {position + 1}"
        with keeping_notices() as notices, warnings.catch_warnings(action="ignore", category=Notice):
            try:
                if brain.kind == "responses" and not any(each.varies() for each in brain.at_times[position].recordings):
                    raise NoSignalError("No unit's response varies between the stimuli.")
                steps = analyse(brain.at_times[position], time).steps()
            except NoSignalError as refusal:
                refusals.append(str(refusal))
                notify(f"There is no result: {refusal}")
                steps = []
            for name, rows in _rows_of(steps, layers, options).items():
                parts[name][time] = table_of_rows(rows, list(rows[0]))
        for notice in notices:
            heard[_kind_of(notice)].setdefault(time, notice)
        for file, datasets in (each for step in steps for each in step.arrays.items()):
            arrays[file] |= {f"times/{position}/{name}": values for name, values in datasets.items()}
        words = max(words, _words_of(steps), key=lambda each: len(each.methods) + len(each.statistics_methods))
    layers.work.stage = ""
    _notify_of(heard, times)
    if len(refusals) == len(times.values):
        raise NoSignalError(refusals[0])
    return replace(words, timed_tables={name: _joined(name, parts.pop(name)) for name in list(parts)}, arrays=arrays)


def _rows_of(steps: Sequence[Findings], layers: Representations, options: AnalysisOptions) -> dict[str, list[Row]]:
    """List one time's rows by table: of its scores, of the differences that the options ask for, and the others."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for step in steps:
        slices = [each for scores in step.scores for each in scores.slices()]
        if against_in_words(options):
            contrasts = step.scores if step.contrasts is None else step.contrasts
            slices += [differences_of(each, layers.models, options) for scores in contrasts for each in scores.slices()]
        for scores in slices:
            rows[scores.table.name] += score_rows(scores, layers.depths)
        for name, further in step.tables.items():
            rows[name] += further
    return {name: of_table for name, of_table in rows.items() if of_table}


def _words_of(steps: Sequence[Findings]) -> Findings:
    """Keep only what some findings say for the methods."""

    def every(field: str) -> list[str]:
        return [text for step in steps for text in getattr(step, field)]

    return Findings(
        methods=every("methods"), statistics_methods=every("statistics_methods"), citations=every("citations")
    )


def _joined(name: str, by_time: Mapping[float, pd.DataFrame]) -> pd.DataFrame:
    """Put one table's parts under each other, with their times as the last column."""
    first, *others = parts = list(by_time.values())
    if name in _SAME_AT_ALL_TIMES and all(first.equals(other) for other in others):
        return first
    return stacked(parts).assign(**{TIME: np.repeat(list(by_time), list(map(len, parts)))})


def _kind_of(notice: str) -> str:
    """Give what a notice has in common with those that say the same of other times, but count and list otherwise."""
    return re.sub(r"[\d,]+ (\w+?)s?\b", r"\1", notice.rpartition(": ")[0] or notice)


def _notify_of(heard: Mapping[str, Mapping[float, str]], times: Times) -> None:
    """Give each kind of notice once, with the times at which it arose."""
    for by_time in heard.values():
        first, *others = dict.fromkeys(by_time.values())
        where = f"At {len(by_time):,} of the {len(times.values):,} times ({some(_spans(list(by_time), times), 3)})"
        if len(by_time) == len(times.values):
            where = "At all times" if others else ""
        where += f", such as at {times.written(next(iter(by_time)))}" if others else ""
        notify(f"{where}: {first}" if where else first)


def _spans(some_times: Sequence[float], times: Times) -> Iterator[str]:
    """Write each stretch of successive times."""
    positions = np.searchsorted(times.values, some_times)
    for stretch in np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1):
        yield times.written(*times.values[stretch[[0, -1]]])
