"""A file of brain data as numbers, with whatever the file itself says about them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.io.tables import IMAGE_NAMES, NAME_ENDINGS, as_name, heading

_ROLES = {
    role: re.compile(f"({words}){NAME_ENDINGS}")
    for role, words in {
        "stimulus": f"id|item|cond|condition|{IMAGE_NAMES}",
        "category": "category|categories|class|label|name",
        "subject": "subject|subj|sub|participant|observer|monkey|animal|mouse",
        "group": "(brain|visual|cortical|recording)?(area|region)|roi|group|model|features|layer",
        "repeat": "repeat|rep|repetition|trial|session|sess|ses|run|scan|block|presentation",
        "unit": "unit|neuron|neuroid|voxel|cell|channel|electrode|site",
        "pair": "pair",
        "time": "time(point|bin|ms|sec)?",
        "counter": "|index|idx|row|x|unnamed0|level0",
    }.items()
}


def role_of(name: str) -> str:
    """Guess from the name of a column, a variable or an axis what it tells apart, such as `subject`. "" is no guess."""
    *parents, last_part = re.split("[./]", name) if re.fullmatch(r"[A-Za-z]\w*([./][A-Za-z]\w*)+", name) else [name]
    if parents and heading(last_part) in ("id", "name", "label") and role_of(parents[-1]):
        return role_of(parents[-1])
    return next((role for role, words in _ROLES.items() if words.fullmatch(heading(last_part))), "")


class Label(NamedTuple):
    """Names for the entries along one axis, or one name for the whole file."""

    name: str
    values: NDArray[Any]
    """The names, as an array of text."""
    axis: int | None = None
    """The axis of the data that it labels, if the file's form shows that."""
    closed: str = ""
    """Says why the label cannot be read. It is empty if it can."""
    stated: str = ""
    """The label's role, if `--roles` or the file's form gives one."""
    unit: str = ""
    """The unit of its values, if the file states it."""

    @property
    def role(self) -> str:
        """What this label tells apart: the role that was stated, or else the one that its name suggests."""
        return self.stated or role_of(self.name)

    @property
    def numbers(self) -> NDArray[np.float64] | None:
        """The values, if all are whole numbers or missing."""
        whole = not self.closed and all(re.fullmatch(r"-?\d+|NaN", value) for value in self.values.flat)
        return self.values.astype(float) if whole else None

    @property
    def counts_up(self) -> bool:
        """Whether the values only count the entries, from 0 or from 1."""
        return self.values.tolist() in ([str(n + start) for n in range(len(self.values))] for start in (0, 1))

    @property
    def varies(self) -> bool:
        """Whether the label has different values, or may have, since it cannot be read."""
        return bool(self.closed) or len(set(self.values.flat)) > 1


def label_of(
    name: str, values: NDArray[Any], axis: int | None = None, roles: Mapping[str, str] | None = None, unit: str = ""
) -> Label | None:
    """Make a label from a variable of text, of whole numbers or of times. Any other variable gives None.

    `roles` are those of `--roles`, which may say that it holds times.
    """
    values = np.squeeze(values)
    if values.dtype.kind == "f" and (roles or {}).get(as_name(name), role_of(name)) == "time":
        shortest = [text.removesuffix(".0") for text in values.astype(str).flat]  # so that float32's 0.1 stays 0.1
        values = np.reshape(shortest, values.shape)
    is_text = values.dtype.kind in "SU" or all(isinstance(value, str | bytes) for value in values.flat)
    if not is_text and (values.dtype.kind not in "biuf" or np.isinf(values).any() or (values % 1 > 0).any()):
        return None
    texts = ["NaN" if value != value else as_name(value) for value in values.ravel().tolist()]
    return Label(name, np.array(texts, object).reshape(values.shape), axis, unit=unit)


@dataclass(frozen=True)
class BrainFile:
    """The numbers in one file of brain data, with the labels that came with them."""

    path: Path
    values: NDArray[Any]
    variable: str = ""
    kind: str | None = None
    leading: int | None = None
    """How many axes come before those of the data, where the file's form shows it."""
    labels: Sequence[Label] = ()
    dimensions: Sequence[str] = ()
    """The name of each axis, where the file has them."""
    is_table: bool = False
    header: Sequence[str] | None = None
    """The names of a table's columns of numbers."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with some of those columns. It matters only if they are data."""
