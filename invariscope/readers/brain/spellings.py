"""One spelling for each subject and each area, in all files of brain data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invariscope.io.names import in_one_spelling
from invariscope.readers.brain.brain_file import BrainFile, Label

_SOURCES = {"subject": "--brain: the list of subjects", "group": "--brain: the list of areas"}


def with_one_spelling(files: Sequence[BrainFile], label_case: str | None) -> list[BrainFile]:
    """Make 01 and 1 one subject, or one area. Names such as V1 and v1 are refused, unless `label_case` settles them."""
    for role, source in _SOURCES.items():
        labels = [label for file in files for label in file.labels if label.role == role and not label.closed]
        names = [name for label in labels for name in dict.fromkeys(label.values.flat)]
        meant = dict(zip(names, in_one_spelling(names, label_case, source), strict=True))
        if any(name != spelling for name, spelling in meant.items()):
            files = [replace(file, labels=[_respelled(label, role, meant) for label in file.labels]) for file in files]
    return list(files)


def _respelled(label: Label, role: str, meant: dict[str, str]) -> Label:
    """Replace the names of a label by those that are meant, if it has that role."""
    if label.role != role or label.closed:
        return label
    names = np.array([meant[name] for name in label.values.flat], object)
    return label._replace(values=names.reshape(label.values.shape))
