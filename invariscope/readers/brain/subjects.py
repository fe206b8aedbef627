"""Whose data each of several files holds."""

from collections import defaultdict
from collections.abc import Collection, Sequence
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
    stems = [file.path.stem for file in files]
    stems = stems if len(set(stems)) == len(stems) else [f"{number} {stem}" for number, stem in enumerate(stems, 1)]
    subjects = _subjects_of_files(files, parts, given, stems)
    found: dict[tuple[str, str, float | None], dict[str, Recording]] = defaultdict(dict)
    for part, stem, subject, area in zip(parts, stems, subjects, _areas_of_files(files, parts), strict=True):
        for each in part.recordings:
            found[each.area or area, f"{subject} {each.subject}".strip(), each.time][stem] = each
    shared = {subject: list(by_stem) for (_, subject, _), by_stem in found.items() if len(by_stem) > 1}
    if shared and not given:
        together = [next((group[0] for group in shared.values() if stem in group), stem) for stem in stems]
        same = " ".join(f"s{list(dict.fromkeys(together)).index(stem) + 1}" for stem in together)
        apart = " ".join(f"s{number}" for number in range(1, len(files) + 1))
        raise InputError(
            f"--brain: some files name the same subject: {some(shared)}.\nIf they hold other units, pass --subjects "
            f"{same}. If they hold repeats, join them in one file. If they hold other areas, give each a label area. "
            f"If they are other subjects, pass --subjects {apart}."
        )
    return [
        replace(_joined(of_subject), area=area, subject=subject, time=time)
        for (area, subject, time), of_subject in found.items()
    ]


def _subjects_of_files(
    files: Sequence[BrainFile], parts: Sequence[BrainData], given: Sequence[str] | None, stems: Sequence[str]
) -> Sequence[str]:
    """Give the name with which each file's subjects begin. It is empty where the file's own names are enough."""
    said = [_said(file, "subject") for file in files]
    are_divided = [any(each.subject for each in part.recordings) for part in parts]
    if given and any(are_divided):
        return [
            name if is_divided else f"{name} {own}".strip()
            for name, own, is_divided in zip(given, said, are_divided, strict=True)
        ]
    if given or all(said):
        return given or said
    are_labelled = [any(label.role == "subject" and not label.closed for label in file.labels) for file in files]
    named = [
        {f"{own} {each.subject}".strip() for each in part.recordings}
        for own, part, is_labelled in zip(said, parts, are_labelled, strict=True)
        if is_labelled
    ]
    if len(set[str]().union(*named)) == sum(map(len, named)):  # no subject comes in several files
        return stems
    return [own if is_labelled else stem for own, stem, is_labelled in zip(said, stems, are_labelled, strict=True)]


def _areas_of_files(files: Sequence[BrainFile], parts: Sequence[BrainData]) -> list[str]:
    """Give the area that each file names as a whole. All are empty if the files do not differ in their areas."""
    are_divided = [any(each.area for each in part.recordings) for part in parts]
    said = [_said(file, "group") for file in files]
    if not any(are_divided) and len(set(said) - {""}) < 2:
        return [""] * len(files)
    # What a file with several areas says of all of them, such as `group = patients`, is no part of their names.
    divided = [file for file, is_divided in zip(files, are_divided, strict=True) if is_divided]
    ignored = {label.name for file in divided for label in file.labels if not label.varies}
    said = [_said(file, "group", ignored) for file in files]
    for file, area, is_divided in zip(files, said, are_divided, strict=True):
        if not (area or is_divided):
            raise InputError(
                f"--brain: {file.path} names no area, and other files do. Give it a label area, or to pool all areas "
                "pass --roles NAME=other for the others' label."
            )
    return said


def _said(file: BrainFile, role: str, ignored: Collection[str] = ()) -> str:
    """Give the subject, or the area, that a file names as a whole, by other labels than the `ignored`."""
    labels = [label for label in file.labels if label.role == role and label.name not in ignored]
    return " ".join(label.values.flat[0] for label in labels if not label.varies)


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
