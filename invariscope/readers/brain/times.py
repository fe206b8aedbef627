"""Along which axis of a file the time runs, and what its times are: from the file's own labels, or from `--axes`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError, notify, some
from invariscope.readers.brain.axes import LEADING, UNNAMED, Axes
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.representations.times import SAMPLES, Times
from invariscope.stats.arrays import Floats, Integers

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_UNIT = r"\s*([^\W\d_]*)"
_UNIT_IN_A_NAME = re.compile(r"[_ (\[](ms|s)[)\]]?$")
_EXAMPLES = "time=-100..890ms for the first and the last, time=0,50,120 for each, or time alone to count the samples"


class TimedAxis(NamedTuple):
    """The axis of a file's array along which the time changes."""

    axis: int
    of_entries: Floats
    """The time of each entry. They repeat if the axis also runs over the subjects or the trials."""
    unit: str

    @property
    def times(self) -> Times:
        return Times(np.unique(self.of_entries), self.unit)


def find_timed_axis(file: BrainFile, axes: Axes, stimuli_of_rows: Integers | None) -> TimedAxis | None:
    """Find where the time runs in a file, if anywhere. `stimuli_of_rows` has that of each row of responses."""
    labels = [_of_one_trial(label) for label in file.labels if label.role == "time" and label.varies]
    labels = [label for label in labels if label.values.ndim == 1 or "time" in axes.names]
    labels = [label for label in labels if label.stated] or labels
    if "time" in axes.names:
        return _named_axis(file, axes.names.index("time"), axes.times, labels)
    for label in labels:
        fitting = {
            axes.names[axis]: axis
            for axis, length in enumerate(file.values.shape)
            if length == len(label.values) and label.axis in (None, axis)
        }
        if UNNAMED in fitting:
            times = _numbers_of(file, label)
            if len(set(times)) == len(times):
                _check_rising(times, f"{file.path}: the times in {label.name}")
            return TimedAxis(fitting[UNNAMED], times, _unit_of(label))
        if stimuli_of_rows is not None and "stimulus" in fitting and _recurs(file, label, stimuli_of_rows):
            return TimedAxis(fitting["stimulus"], _numbers_of(file, label), _unit_of(label))
        if label.stated:
            raise InputError(
                f"{file.path}: the {len(label.values):,} times in {label.name} fit no axis of the shape "
                f"{file.values.shape} that could be time. Name that axis time in --axes."
            )
        if names := [name for name in fitting if name in LEADING]:
            notify(f"{file.path}: --axes calls an axis {names[0]}, so its {label.name} is not used.")
    return None


def _of_one_trial(label: Label) -> Label:
    """Reduce times that are given anew for each trial, as in FieldTrip, to one list if they are all the same."""
    is_repeated = label.values.ndim == 2 and (label.values == label.values[:1]).all()
    return label._replace(values=label.values[0]) if is_repeated else label


def _named_axis(file: BrainFile, axis: int, typed: str, labels: Sequence[Label]) -> TimedAxis:
    """Give the times of an axis that is called time. Refuse them where the file and `--axes` disagree."""
    count = file.values.shape[axis]
    labels = [label for label in labels if label.axis in (None, axis)]
    for label in labels:
        if label.values.ndim > 1:
            raise InputError(
                f"{file.path}: {label.name} has other times for each trial. Cut all trials to the same times.\nIf "
                f"those are not its times, pass --roles '{label.name}=other'."
            )
        if len(label.values) != count:
            raise InputError(
                f"{file.path}: {label.name} lists {len(label.values):,} times, and the axis time has {count:,}.\nCheck "
                f"the order of --axes. If those are not its times, pass --roles '{label.name}=other'."
            )
    given = _typed_times(typed, count, file) if typed else None
    if not labels:
        _check_no_other_coordinate(file, axis, bool(given))
        return TimedAxis(axis, *(given or Times(np.arange(count, dtype=float), SAMPLES)))
    label, *others = [each for each in labels if not each.counts_up] or labels
    own = _numbers_of(file, label)
    if rivals := [each.name for each in others if not _agree(_numbers_of(file, each), own)]:
        raise InputError(
            f"{file.path}: {label.name} and {rivals[0]} give different times.\nPass --roles '{label.name}=time' or "
            f"--roles '{rivals[0]}=time'."
        )
    _check_rising(own, f"{file.path}: the times in {label.name}")
    if given and not (label.counts_up or _agree(given.values, own)):
        raise InputError(
            f"--axes gives other times than {label.name} in {file.path}, which has {some(label.values, 4)}.\nTo use "
            f"the file's, call the axis just time. To use yours, pass --roles '{label.name}=other'."
        )
    return TimedAxis(axis, *(given or Times(own, _unit_of(label))))


def _check_no_other_coordinate(file: BrainFile, axis: int, are_times_given: bool) -> None:
    """Refuse to count the samples of an axis that has coordinates, such as the starts and the ends of its bins."""
    names = [label.name for label in file.labels if label.axis == axis and label.varies and not label.stated]
    if names and not are_times_given:
        raise InputError(
            f"{file.path}: its axis of times is labelled by {some(names)}.\nSay which holds the times, as in --roles "
            f"'{names[0]}=time'."
        )


def _agree(times: Floats, others: Floats) -> bool:
    """Say whether two lists are the same times, perhaps one in seconds and one in milliseconds."""
    return any(np.allclose(times, factor * others, 0, 1e-5 * np.ptp(times)) for factor in (1, 1e3, 1e-3))


def _typed_times(typed: str, count: int, file: BrainFile) -> Times:
    """Read what follows `time=` in `--axes`, for an axis of that length."""
    text = typed.replace("−", "-")
    if span := re.fullmatch(rf"({_NUMBER}){_UNIT}\.\.({_NUMBER}){_UNIT}", text):
        values, units = np.linspace(float(span[1]), float(span[3]), count), {span[2], span[4]}
    else:
        found = [re.fullmatch(rf"\s*({_NUMBER}){_UNIT}", word) for word in text.split(",")]
        if not all(found):
            raise InputError(
                f"--axes time={typed}: times must be numbers. Write {_EXAMPLES}.\nTo keep named parts apart, write "
                f"area={typed}."
            )
        values, units = np.array([float(each[1]) for each in found if each]), {each[2] for each in found if each}
    if len(units - {""}) > 1:
        raise InputError(f"--axes time={typed}: give all times in one unit.")
    if len(values) != count:
        raise InputError(f"--axes lists {len(values):,} times, and that axis of {file.path} has {count:,}.")
    _check_rising(values, "--axes: the times")
    return Times(_rounded(values), max(units))


def _recurs(file: BrainFile, label: Label, stimuli: Integers) -> bool:
    """Say whether a column holds the time within a trial, which recurs for every stimulus, and not that of a clock."""
    if label.stated:
        return True
    is_shown = stimuli >= 0
    try:
        times, are_numbers = _numbers_of(file, label)[is_shown], True
    except InputError:  # such as 12:03:44, or one empty cell
        times, are_numbers = np.unique(label.values[is_shown], return_inverse=True)[1].astype(float), False
    distinct, codes = np.unique(times, return_inverse=True)
    shown, places = np.unique(stimuli[is_shown], return_inverse=True)
    # A few stray times hardly count, since each time is weighted by the number of stimuli that have it.
    n_stimuli = np.bincount(np.unique(places * len(distinct) + codes) % len(distinct))
    if np.average(n_stimuli, weights=n_stimuli) <= 0.75 * len(shown):
        if are_numbers:
            _check_is_no_jitter(file, label, times, places)
        notify(f"{file.path}: left out the column {label.name}, whose times do not recur for each stimulus.")
        return False
    _numbers_of(file, label)  # which refuses what is no number
    if any(set(distinct) == set(range(start, start + len(distinct))) for start in (0, 1)):
        raise InputError(
            f"{file.path}: each stimulus has rows for {label.name} = {some(distinct.astype(int))}.\nIf those are "
            f"times within a trial, pass --roles '{label.name}=time'. If they count its showings, pass "
            f"--roles '{label.name}=repeat'."
        )
    return True


def _check_is_no_jitter(file: BrainFile, label: Label, times: Floats, stimuli: Integers) -> None:
    """Refuse times that recur nearly, but not exactly, for every stimulus."""
    counts = np.bincount(stimuli)
    if np.ptp(counts) or counts[0] < 2:
        return
    by_stimulus = times[np.lexsort([times, stimuli])].reshape(len(counts), -1)
    if np.ptp(by_stimulus, axis=0).max() < np.diff(by_stimulus.mean(0)).max() / 4:
        raise InputError(
            f"{file.path}: each stimulus has rows at nearly the same values of {label.name}.\nIf those are times "
            f"within a trial, round them to the same steps. If not, pass --roles '{label.name}=other'."
        )


def _numbers_of(file: BrainFile, label: Label) -> Floats:
    """Read a label's values as times. Refuse any that is no number."""
    texts = [str(value).replace("−", "-").replace(",", ".").lower() for value in label.values]
    if wrong := [value for value, text in zip(label.values, texts, strict=True) if not re.fullmatch(_NUMBER, text)]:
        raise InputError(
            f"{file.path}: times must be numbers, and {label.name} has {label.closed or repr(wrong[0])}.\nTo keep "
            f"named parts apart, pass --roles '{label.name}=area'. To ignore it, pass --roles '{label.name}=other'."
        )
    return _rounded(np.array(texts, float))


def _unit_of(label: Label) -> str:
    """Give the unit that a label's attribute states, or its name, as `time_ms` does."""
    return label.unit or "".join(_UNIT_IN_A_NAME.findall(label.name))


def _rounded(times: Floats) -> Floats:
    """Round away the errors of arithmetic, by which 0.1 becomes 0.09999999999."""
    return np.round(times, 10 - int(np.ceil(np.log10(abs(times).max() or 1)))) + 0.0


def _check_rising(times: Floats, what: str) -> None:
    """Refuse times of which one is not later than the one before."""
    if len(falls := np.flatnonzero(np.diff(times) <= 0)):
        raise InputError(f"{what} must rise, and {times[falls[0] + 1]:g} follows {times[falls[0]]:g}.")
