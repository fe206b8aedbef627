"""One file of people's trials, as model-vs-human publishes them and as PsychoPy or jsPsych save them."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invariscope.brain.trial_images import images_of
from invariscope.config.analyses import TrialOptions
from invariscope.errors import InputError, as_input_error, counted, nearest, notify, some
from invariscope.io.tables import IMAGE_NAMES, MISSING, NAME_ENDINGS, Row, as_name, heading, read_table, read_text
from invariscope.study.matching import Matcher

_HEADINGS = {
    "stimulus": ("imagename|stimulus", IMAGE_NAMES + NAME_ENDINGS, "id|item"),
    "response": (
        "(object)?response",
        "(?!corr|expected|target|true)(resp|choice|keypress|.*(keys|response|clickedname))",
    ),
    "subject": ("(sub|subj|subject|participant|observer)(id|code|name|no|nr|num|number)?", "prolificpid|workerid|pid"),
    "condition": ("cond|condition",),
}
"""Patterns for the heading of the column that has each role, from the surest to the least sure."""
NO_RESPONSE = MISSING | {"none", "[]"}
_KINDS_OF_ROW = "trialtype|task|testpart|phase|part|screen"
_PRACTICE = re.compile(r"practi[cs]e|training|warm.?up|feedback", re.IGNORECASE)
_IMAGE = ""
"""The name under which a table keeps each row's position in the run. No column of a file has it."""


class Trial(NamedTuple):
    """One trial on an image of the run, as its table spells it."""

    subject: str
    image: int
    condition: str
    response: str
    source: Path


class TrialTable:
    """One file of trials, with the column that has each role.

    Attributes:
        columns: the cells of each column, by its name, for the rows that name some stimulus.
        roles: the name of the column that has each role.
    """

    def __init__(self, path: Path, options: TrialOptions) -> None:
        self.path, self._given = path, {heading(name): role for name, role in (options.roles or {}).items()}
        self.columns = self._read()
        for name in (name for name in options.roles or () if heading(name) not in map(heading, self.columns)):
            raise InputError(f"--roles: {path} has no column {name!r}. {nearest(name, self.columns)}")
        for name, value in (options.only or {}).items():
            cells = self._named("--only", name)
            self._keep([cell.casefold() in value.casefold().split(",") for cell in cells])
            if not any(self.columns.values()):
                raise InputError(f"--only: no {name} in {path} is {value!r}. {nearest(value, set(cells))}")
        self.roles = {"stimulus": self._column_for("stimulus")}
        self._keep([cell.lower() not in MISSING for cell in self.columns[self.roles["stimulus"]]])

    def trials(self, matcher: Matcher, default_subject: str) -> tuple[list[Trial], int]:
        """List the trials on the run's images, and count the rows that name other images."""
        images = images_of(self.columns[self.roles["stimulus"]], self.path, matcher)
        n_unknown, self.columns[_IMAGE] = images.count(-1), list(map(str, images))
        self._keep([image >= 0 for image in images])
        self.roles |= {role: name for role in list(_HEADINGS)[1:] if (name := self._column_for(role))}
        self._drop_other_routines()
        self._check_rows_are_trials()
        images, empty = list(map(int, self.columns[_IMAGE])), [""] * len(self.columns[_IMAGE])
        subjects, conditions, responses = (
            self.columns[self.roles[role]] if role in self.roles else empty
            for role in ("subject", "condition", "response")
        )
        if "subject" in self.roles and not all(subjects):
            raise InputError(f"{self.path}: some trials have an empty {self.roles['subject']!r}. Fill it in each row.")
        if "subject" not in self.roles and len(images) >= 2 * len(set(images)):
            notify(
                f"{self.path} has no column of subjects, so its {len(images):,} trials on {len(set(images)):,} images "
                "count as one subject's. If a column tells subjects apart, name it with --roles 'COLUMN=subject'."
            )
        rows = zip(subjects, images, conditions, responses, strict=True)
        return [Trial(row[0] or default_subject, *row[1:], self.path) for row in rows], n_unknown

    def _read(self) -> dict[str, list[str]]:
        """Read the file's columns. The header is the first row of several cells that has a heading for the images."""
        rows = _rows_of_json(self.path) if self.path.suffix.lower() == ".json" else read_table(self.path)
        wide = (row for row in rows[:50] if sum(map(bool, row.cells)) > 1)
        header = next((row for row in wide if self._candidates("stimulus", row.cells)), None)
        if header is None:
            raise InputError(
                f"--trials: no column of {self.path} is known to name the images. Its first row is: "
                f"{some(rows[0].cells, 12)}.\nName the column with --roles 'COLUMN=stimulus'."
            )
        # Files that were pasted together repeat their header.
        body = [row for row in rows[rows.index(header) + 1 :] if row.cells != header.cells]
        if not body:
            raise InputError(f"--trials: {self.path} has no trials under its header.")
        if long := next((row for row in body if any(row.cells[len(header.cells) :])), None):
            raise InputError(
                f"{self.path}, line {long.line}: more cells than the header has. Quote a cell that holds the separator."
            )
        columns: dict[str, list[str]] = {}
        for position, name in enumerate(map(as_name, header.cells)):
            if name:
                cells = [as_name("".join(row.cells[position : position + 1])) for row in body]
                if columns.setdefault(name, cells) != cells and any(self._candidates(r, [name]) for r in _HEADINGS):
                    raise InputError(f"{self.path} has two columns called {name!r}. Rename one.")
        return columns

    def _candidates(self, role: str, names: Sequence[str]) -> list[str]:
        """List the columns that `--roles` gives this role, or else those whose headings suggest it most surely."""
        if role in self._given.values():
            return [name for name in names if self._given.get(heading(name)) == role]
        free = [name for name in names if heading(name) not in self._given]
        fitting = ([name for name in free if re.fullmatch(pattern, heading(name))] for pattern in _HEADINGS[role])
        return next(filter(None, fitting), [])

    def _column_for(self, role: str) -> str:
        """Find the one column that has a role. Only that of subjects and that of conditions may be absent."""
        filled = [name for name, cells in self.columns.items() if any(cell.lower() not in MISSING for cell in cells)]
        names = self._candidates(role, filled)
        groupings = {tuple(np.unique(self.columns[name], return_inverse=True)[1]) for name in names}
        if len(names) > 1 and (role in ("stimulus", "response") or len(groupings) > 1):
            raise InputError(
                f"--trials: the columns {some(names)} of {self.path} could each be the {role}.\n"
                f"Name the right one, as in --roles '{names[0]}={role}'."
            )
        if not names and role in ("stimulus", "response"):
            raise InputError(
                f"--trials: no column of {self.path} is known to have the {role} of its trials. Those that are filled "
                f"are {some(filter(None, filled), 20) or 'none'}.\nName the right one with --roles 'COLUMN={role}'."
            )
        return names[0] if names else ""

    def _named(self, flag: str, name: str) -> list[str]:
        """Look up a column that a flag names, in any letter case."""
        if not (found := [cells for known, cells in self.columns.items() if heading(known) == heading(name)]):
            raise InputError(f"{flag}: {self.path} has no column {name!r}. {nearest(name, self.columns)}")
        return found[0]

    def _keep(self, rows: Sequence[bool]) -> None:
        """Keep only the rows that are marked."""
        self.columns = {
            name: [cell for cell, is_kept in zip(cells, rows, strict=True) if is_kept]
            for name, cells in self.columns.items()
        }

    def _drop_other_routines(self) -> None:
        """Leave out the rows that PsychoPy wrote for another routine, such as practice, with a response of its own."""
        responses = self.columns[self.roles["response"]]
        others = [cells for name, cells in self.columns.items() if name.endswith(".keys")]
        is_kept = [bool(cell) or not any(cells[row] for cells in others) for row, cell in enumerate(responses)]
        if not all(is_kept):
            notify(f"{self.path}: left out {counted(is_kept.count(False), 'row')} with a response in another column.")
            self._keep(is_kept)

    def _check_rows_are_trials(self) -> None:
        """Refuse a table in which a column marks some rows as practice, or as screens that take no response."""
        answered = [cell.lower() not in NO_RESPONSE for cell in self.columns[self.roles["response"]]]
        for name, cells in self.columns.items():
            if heading(name) in self._given or name in (self.roles["stimulus"], self.roles["response"]):
                continue
            values = set(cells)
            doubtful = {value for value in values if _PRACTICE.search(value)} if len(values) <= 20 else set()
            if _PRACTICE.match(heading(name).removeprefix("is")):
                doubtful |= {value for value in values if value.lower() in ("true", "yes", "1") and len(values) == 2}
            if re.fullmatch(_KINDS_OF_ROW, heading(name)):
                doubtful |= values - {cell for cell, has in zip(cells, answered, strict=True) if has}
            if doubtful and (others := sorted(values - doubtful)):
                raise InputError(
                    f"--trials: in {self.path}, the rows whose {name} is {some(map(repr, sorted(doubtful)))} show an "
                    f"image, and may be no trials.\nTo leave them out, pass --only '{name}={','.join(others)}'. "
                    f"To count them, pass --roles '{name}=other'."
                )


def _rows_of_json(path: Path) -> list[Row]:
    """Read jsPsych's JSON, which is a list with an object for each trial, as a table."""
    text = read_text(path)
    with as_input_error(f"--trials: {path} is no list of trials in JSON", "Save it as CSV."):
        records: list[Mapping[str, object]] = json.loads(text)
        names = list(dict.fromkeys(name for record in records for name in record.keys()))  # noqa: SIM118
        cells = (["" if record.get(name) is None else str(record[name]) for name in names] for record in records)
        return [Row(line, row) for line, row in enumerate([names, *cells])]
