"""Whose data each of several files holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invariscope.errors import InputError, some
from invariscope.readers.brain.brain_file import BrainFile
from invariscope.representations.recordings import BrainData, Recording


def name_subjects(
    files: Sequence[BrainFile], parts: Sequence[BrainData], given: Sequence[str] | None
) -> list[Recording]:
    """Name the subject of each file's recordings. Each file is one, unless `--subjects` or the files say otherwise."""
    if given and len(given) != len(files):
        raise InputError(f"--subjects gives {len(given)} names for {len(files)} files. Give one a file.")
    subjects = given or _said(files, "subject")
    groups = _said(files, "group")
    groups = groups if len(set(groups)) > 1 else [""] * len(files)
    if not given and all(subjects) and len(set(zip(subjects, groups, strict=True))) < len(files):
        numbered = " ".join(f"s{list(dict.fromkeys(subjects)).index(name) + 1}" for name in subjects)
        raise InputError(
            f"--brain: some files name the same subject: {some(subjects)}.\nIf they hold other units, pass --subjects "
            f"{numbered}. If they hold repeats, join them in one file."
        )
    stems = [file.path.stem for file in files]
    stems = stems if len(set(stems)) == len(stems) else [f"{number} {stem}" for number, stem in enumerate(stems, 1)]
    found: dict[tuple[str, str, float | None], dict[str, Recording]] = defaultdict(dict)
    for part, stem, subject, group in zip(parts, stems, subjects, groups, strict=True):
        for each in part.recordings:
            found[each.area or group, f"{subject or stem} {each.subject}".strip(), each.time][stem] = each
    return [
        replace(_joined(of_subject), area=group, subject=subject, time=time)
        for (group, subject, time), of_subject in found.items()
    ]


def _said(files: Sequence[BrainFile], role: str) -> list[str]:
    """List the subject, or the group, that each file names as a whole. Unless every file does, the names are empty."""
    names = [
        " ".join(label.values.flat[0] for label in file.labels if label.role == role and not label.varies)
        for file in files
    ]
    return names if all(names) else [""] * len(files)


def _joined(by_stem: dict[str, Recording]) -> Recording:
    """Put one subject's units side by side. Trials are paired by their stimulus and session, then by order."""
    first, *others = parts = list(by_stem.values())
    if not others:
        return first
    have_sessions = all(each.sessions is not None for each in parts)
    keys = [np.array([each.sessions, each.positions] if have_sessions else [each.positions]) for each in parts]
    orders = [np.lexsort(key) for key in keys]
    trials = [(len(each.repeats), key[:, order].tolist()) for each, key, order in zip(parts, keys, orders, strict=True)]
    if not first.units or any(other_trials != trials[0] for other_trials in trials):
        raise InputError(
            f"--subjects joins responses to the same trials, which {some(each.path for each in parts)} do not hold. "
            "Join them in one file, with NaN for what is missing."
        )
    places = [np.ix_(each.rows[order], each.columns) for each, order in zip(parts, orders, strict=True)]
    repeats = [
        np.hstack([each.repeats[n][part_rows] for each, part_rows in zip(parts, places, strict=True)])
        for n in range(len(first.repeats))
    ]
    units = [f"{stem} {unit}" for stem, each in by_stem.items() for unit in each.units]
    rows, columns = map(np.arange, repeats[0].shape)
    order = orders[0]
    sessions = None if first.sessions is None else first.sessions[order]
    return Recording(
        first.path, first.area, first.subject, repeats, rows, first.positions[order], columns, units, sessions
    )
