"""A file of brain data as numbers, with whatever the file itself says about them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from invariscope.io.tables import heading

_SUFFIX = "(s|id|ids|name|names|label|labels|no|nr|num|number|idx|index|list|order)*"
_ROLES = {
    role: re.compile(f"({words}){_SUFFIX}")
    for role, words in {
        "stimulus": "id|item|cond|condition|(stim|stimulus|stimuli|image|img|picture|pic|file|path)(file|path)?",
        "category": "category|categories|class|label|name",
        "subject": "subject|subj|sub|participant|observer|monkey|animal|mouse",
        "group": "area|roi|region|group|brainarea|brainregion|model|features|layer",
        "repeat": "repeat|rep|repetition|trial|session|sess|ses|run|scan|block|presentation",
        "unit": "unit|neuron|neuroid|voxel|cell|channel|electrode|site",
        "pair": "pair",
        "counter": "|index|idx|row|x|unnamed0|level0",
    }.items()
}


def role_of(name: str) -> str:
    """What a column, a variable or an axis of that name tells apart; empty if the name does not say."""
    *parents, own = name.split(".") if re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", name) else [name]
    if parents and heading(own) in ("id", "name", "label") and role_of(parents[-1]):
        return role_of(parents[-1])
    return next((role for role, words in _ROLES.items() if words.fullmatch(heading(own))), "")


class Label(NamedTuple):
    """Names for the entries along one axis, or one name for the whole file."""

    name: str
    values: NDArray[Any]
    """Text."""
    axis: int | None = None
    """Where the file's form shows it."""
    closed: str = ""
    """Why it cannot be read, if so."""

    @property
    def role(self) -> str:
        return role_of(self.name)

    @property
    def varies(self) -> bool:
        return bool(self.closed) or len(set(self.values.flat)) > 1


@dataclass(frozen=True)
class BrainFile:
    path: Path
    values: NDArray[Any]
    variable: str = ""
    kind: str | None = None
    leading: int | None = None
    """How many axes come before those of the data, where the file's form shows it."""
    labels: Sequence[Label] = ()
    is_table: bool = False
    header: Sequence[str] | None = None
    """The names of a table's columns of numbers."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with some of those columns. It matters only if they are data."""
