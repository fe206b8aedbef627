"""Brain data once it is read: one recording for each area and subject, matched to a run's stimuli."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, counted, some
from invariscope.representations.times import Times
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.noise import Means, TrialNoise, means_of

BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Recording:
    """One subject's data for one brain area."""

    path: Path
    area: str
    subject: str
    repeats: Sequence[NDArray[Any]]
    """The data of each repeat: a symmetric matrix, square or condensed, or for responses (rows, units).

    It views the file.
    """
    rows: Integers
    positions: Integers
    """The place of each of those rows among the run's images or categories. Rows that share one are repeats."""
    columns: Integers
    units: Sequence[str]
    sessions: Integers | None = None
    """The session or run of each of the rows, if the file says it."""
    time: float | None = None
    """The time within a trial that the data are of, if the file has several."""

    @property
    def stimuli(self) -> Integers:
        """The places among the run's images or categories of the stimuli that were recorded, each once."""
        return np.unique(self.positions)

    def trials(self, units: slice = slice(None)) -> Floats:
        """Read some units' responses in every trial, as (repeats × rows, units). Refuse infinite values."""
        values = np.concatenate(
            [repeat[np.ix_(self.rows, self.columns[units])] for repeat in self.repeats], dtype=float
        )
        if np.isinf(values).any():
            raise InputError(f"{self.path} holds infinite values. Write NaN where there is no value.")
        return values

    def trial_stimuli(self) -> Integers:
        """Give, for each row of `trials`, the position of its stimulus in `stimuli`."""
        return np.tile(np.searchsorted(self.stimuli, self.positions), len(self.repeats))

    def trial_repeats(self) -> Integers:
        """Number the repeat of each row of `trials`.

        Without sessions, a stimulus's nth row belongs to the nth repeat.
        """
        of_rows = self.sessions
        if of_rows is None:
            order = np.argsort(self.positions, kind="stable")
            of_rows = np.empty(len(order), int)
            of_rows[order] = np.arange(len(order)) - np.searchsorted(self.positions[order], self.positions[order])
        repeats = np.add.outer(np.arange(len(self.repeats)) * (of_rows.max() + 1), of_rows)
        return np.unique(repeats.ravel(), return_inverse=True)[1]

    def blocks(self) -> list[slice]:
        """Split the units into blocks whose trials take a few megabytes each."""
        step = max(1, BLOCK_VALUES // (len(self.rows) * len(self.repeats)))
        return [slice(start, start + step) for start in range(0, len(self.columns), step)]

    def means(self, units: slice) -> Means:
        """Average some units' responses over the repeats of each stimulus."""
        return means_of(self.trials(units), self.trial_stimuli(), len(self.stimuli))

    def varies(self) -> bool:
        """Say whether any unit's response differs between the stimuli."""
        means = (self.means(block).mean for block in self.blocks())
        return any((np.fmax.reduce(each) > np.fmin.reduce(each)).any() for each in means)

    def noise(self, units: slice) -> TrialNoise:
        """Find how much some units' responses vary from trial to trial."""
        return TrialNoise(self.trials(units), self.trial_stimuli(), self.trial_repeats(), len(self.stimuli))


@dataclass(frozen=True)
class BrainData:
    """All the brain data of one analysis, matched to the run's stimuli."""

    kind: str
    rows_are: str
    """Says what a row of the data is: an `image` or a `category`."""
    recordings: Sequence[Recording]
    readings: Sequence[dict[str, Any]]
    """How each file was read, for the record."""
    times: Times | None = None
    at_times: Sequence["BrainData"] = ()
    """The data at each of the `times`. `recordings` then only show which areas, subjects and trials there are."""

    @property
    def positions(self) -> Integers:
        """The places among the run's images or categories of those that any recording has."""
        return np.unique(np.concatenate([recording.positions for recording in self.recordings]))

    @property
    def most_subjects(self) -> int:
        """The number of subjects in the area that has the most."""
        return max(map(len, self.by_area.values()))

    @property
    def bytes_of_means(self) -> int:
        """The memory that all units' mean responses take, at one time."""
        return sum(8 * len(each.stimuli) * len(each.units) for each in self.recordings)

    @property
    def by_order(self) -> bool:
        """Whether some rows had no ids, and were taken to follow stimuli.csv."""
        return not all(reading["ids"] for reading in self.readings)

    @property
    def by_area(self) -> dict[str, list[Recording]]:
        """The recordings of each brain area, by its name."""
        names = dict.fromkeys(recording.area for recording in self.recordings)
        return {name: [recording for recording in self.recordings if recording.area == name] for name in names}

    def facts(self) -> list[tuple[str, str]]:
        """Say how each file was read, as named facts for the top of the page."""
        return [("Brain data", f"{Path(reading['file']).name}: {in_words(reading)}") for reading in self.readings]


def in_words(reading: dict[str, Any]) -> str:
    """Put into one line how a file was read: its kind, its axes, its subjects and units, and what named its stimuli."""
    parts = [f"{reading['kind']}{' in ' + reading['variable'] if reading['variable'] else ''}, as {reading['axes']}"]
    parts += [f"averaged over {reading['window']}"] if reading["window"] else []
    parts += [reading["times"]] if reading["times"] and not reading["window"] else []
    parts += [
        f"{word} {some(reading[key], 8)}"
        for key, word in (("subjects", "subjects"), ("groups", "areas"))
        if reading[key]
    ]
    parts += [f"{counted(reading['n_units'], 'unit')} ({some(reading['units'], 8)})"] if reading["units"] else []
    return "; ".join([*parts, f"stimuli named by {Path(reading['ids']).name}" if reading["ids"] else "without ids"])
