"""One table of people's trials: which of its columns has which role, and which of its rows are left."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from invariscope.config.analyses import TrialOptions
from invariscope.errors import InputError, nearest, some
from invariscope.io.tables import IMAGE_NAMES, LONE_SPACE, MISSING, NAME_ENDINGS, heading
from invariscope.readers.trials.trial_files import TrialRows, columns_of

_SUBJECT_IDS = "prolificpid|workerid|pid|.*(participant|subject).*id"
_HEADINGS = {
    "stimulus": ("imagename|stimulus", IMAGE_NAMES + NAME_ENDINGS, "id|item"),
    "response": (
        "(object)?response",
        "(?!corr|expected|target|true)(resp|choice|keypress|.*(keys|response|clickedname))",
    ),
    "subject": ("(sub|subj|subject|participant|observer)s?(id|code|name|label|no|nr|num|number)?", _SUBJECT_IDS),
    "condition": ("cond|condition",),
}
"""Patterns for the heading of the column that has each role, from the surest to the least sure."""
_OF_SUBJECTS = re.compile("participant|subject(?!ive)")
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)(e[-+]\d\d?)?", re.IGNORECASE)


def one_spelling(cell: str) -> str:
    """Spell a number or a missing value in one way, since a spreadsheet turns 0.10 into .1 or 0,1. Text stays."""
    if _NUMBER.fullmatch(cell):
        return repr(float(cell.replace(",", ".")) + 0).removesuffix(".0")
    return "" if cell.lower() in MISSING else cell


class TrialTable:
    """The trials of one file.

    Attributes:
        source: names the file for a message.
        columns: the cells of each column, by its name, for the rows that are left.
        roles: the name of the column that has each role.
        images: the position in the run of each row's image, once those are found.
    """

    def __init__(self, part: TrialRows, options: TrialOptions) -> None:
        self.source = str(part)
        self._given = {heading(name): role for name, role in (options.roles or {}).items()}
        self.columns = columns_of(
            part,
            lambda name: bool(self._candidates("stimulus", [name])),
            lambda name: any(self._candidates(role, [name]) for role in _HEADINGS),
        )
        for name in options.roles or ():
            self.named("--roles", name)
        self.roles: dict[str, str] = {}
        self.images: list[int] = []
        # A single space is the space bar in a column of responses, and nothing anywhere else.
        for name, cells in self.columns.items():
            meant = "space" if self._candidates("response", [name]) else ""
            self.columns[name] = [meant if cell == LONE_SPACE else cell for cell in cells]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def cells(self, role: str) -> list[str]:
        """Give the cells of the column that has a role. They are empty if there is no such column."""
        return self.columns[self.roles[role]] if role in self.roles else [""] * len(self)

    def free_columns(self) -> dict[str, list[str]]:
        """Give the columns that hold neither the images nor the responses, and that `--roles` has not named."""
        taken = (self.roles.get("stimulus"), self.roles.get("response"))
        return {
            name: cells
            for name, cells in self.columns.items()
            if name not in taken and heading(name) not in self._given
        }

    def named(self, flag: str, name: str) -> list[str]:
        """Look up a column that a flag names, in any letter case."""
        if not (found := [cells for known, cells in self.columns.items() if heading(known) == heading(name)]):
            raise InputError(f"{flag}: {self.source} has no column {name!r}. {nearest(name, self.columns)}")
        return self.columns.get(name, found[0])

    def keep(self, rows: Sequence[bool]) -> None:
        """Keep only the rows that are marked."""
        if not all(rows):
            kept = np.flatnonzero(rows).tolist()
            self.columns = {name: [cells[row] for row in kept] for name, cells in self.columns.items()}
            self.images = [self.images[row] for row in kept] if self.images else []

    def find_role(self, role: str) -> None:
        """Find the one column that has a role. Only that of subjects and that of conditions may be absent."""
        filled = [name for name, cells in self.columns.items() if any(cell.lower() not in MISSING for cell in cells)]
        names = self._candidates(role, filled)
        if role == "subject" and role not in self._given.values():
            names = self._columns_of_subjects(names, filled)
        names.sort(key=lambda name: -len(set(self.columns[name])))
        groupings = {pd.factorize(np.array(self.columns[name], object))[0].tobytes() for name in names}
        if len(names) > 1 and (role in ("stimulus", "response") or len(groupings) > 1):
            raise self._which_one(names, role)
        if not names and role in ("stimulus", "response"):
            raise InputError(
                f"--trials: no column of {self.source} is known to have the {role} of its trials. Those that are "
                f"filled are {some(filled, 20) or 'none'}.\nName the right one with --roles 'COLUMN={role}'."
            )
        self.roles |= {role: names[0]} if names else {}

    def _columns_of_subjects(self, names: list[str], filled: Sequence[str]) -> list[str]:
        """Add to the likeliest columns of subjects any id that splits their subjects.

        Pass over none that may be one.
        """
        free = [name for name in filled if name in self.free_columns()]
        ids = [name for name in free if re.fullmatch(_SUBJECT_IDS, heading(name))]
        hints = [name for name in free if _OF_SUBJECTS.search(heading(name))]
        hints += [name for name in free if heading(name) == "id" and 1 < len(set(self.columns[name])) <= len(self) / 4]
        if not names and hints:
            hints.sort(key=lambda name: -len(set(self.columns[name])))
            raise InputError(
                f"--trials: in {self.source}, {some(hints)} may tell the subjects apart.\nIf so, name the column, as "
                f"in --roles '{hints[0]}=subject'. If each file is one subject, pass --roles '{hints[0]}=other'."
            )
        if len(names) > 1 and names == ids and all(len(set(self.columns[name])) == 1 for name in names):
            raise self._which_one(names, "subject")  # one of them may be the same in everyone's file
        subjects = self.columns[names[0]] if names else []
        splitting = [
            name for name in ids if len(set(zip(subjects, self.columns[name], strict=True))) > len(set(subjects))
        ]
        return list(dict.fromkeys([*names, *splitting]))

    def _which_one(self, names: Sequence[str], role: str) -> InputError:
        """Make the refusal for several columns that could have one role."""
        return InputError(
            f"--trials: the columns {some(names)} of {self.source} could each be the {role}.\n"
            f"Name the right one, as in --roles '{names[0]}={role}'."
        )

    def _candidates(self, role: str, names: Sequence[str]) -> list[str]:
        """List the columns that `--roles` gives this role, or else those whose headings suggest it most surely."""
        if role in self._given.values():
            return [name for name in names if self._given.get(heading(name)) == role]
        free = [name for name in names if heading(name) not in self._given]
        fitting = ([name for name in free if re.fullmatch(pattern, heading(name))] for pattern in _HEADINGS[role])
        return next(filter(None, fitting), [])
