"""From `--brain` and its options to recordings. What is in doubt is refused, and what was read is printed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from invariscope.config.analyses import BrainOptions
from invariscope.errors import InputError, nearest, notify, say, series, some
from invariscope.io.tables import as_name
from invariscope.readers.brain.areas import in_order_of_areas, without_empty_areas
from invariscope.readers.brain.brain_file import BrainFile
from invariscope.readers.brain.columns import check_labels_are_no_features
from invariscope.readers.brain.from_file import read_brain_file
from invariscope.readers.brain.one_file import FileReader, with_roles
from invariscope.readers.brain.spellings import with_one_spelling
from invariscope.readers.brain.subjects import name_subjects
from invariscope.representations.matching import Matcher
from invariscope.representations.recordings import BrainData, Recording, in_words
from invariscope.representations.times import Times
from invariscope.store.records import WHOLE


def read_brain(options: BrainOptions, matcher: Matcher, is_baseline: bool = False) -> BrainData:
    """Read every file of `--brain`, or that of a baseline, match its rows to the stimuli, and print how it was read."""
    paths = [Path(name).expanduser() for name in options.brain or ()]
    _check_each_comes_once(paths)
    files = [with_roles(read_brain_file(path, options.key, options.kind, options.roles), options) for path in paths]
    files = with_one_spelling(files, matcher.options.label_case)
    known = {as_name(name) for file in files for name in (*(label.name for label in file.labels), *(file.header or ()))}
    if unknown := [name for name in options.roles or () if name not in known]:
        raise InputError(f"--roles: the brain data have no label {unknown[0]!r}. {nearest(unknown[0], sorted(known))}")
    if is_baseline and options.kind == "responses":
        check_labels_are_no_features(files[0])
    parts = [FileReader(file, options, matcher).read() for file in files]
    if len({(part.kind, part.rows_are) for part in parts}) > 1:
        raise InputError("--brain: the files must all be of one kind, and all by image or all by category.")
    times = _shared_times(files, parts)
    recordings = parts[0].recordings
    if len(files) > 1 or options.subjects:
        recordings = name_subjects(files, parts, options.subjects)
    recordings = [replace(each, area=each.area or WHOLE, subject=each.subject or "1") for each in recordings]
    brain = replace(parts[0], readings=[part.readings[0] for part in parts], times=times)
    if times:
        brain = _by_time(brain, in_order_of_areas(recordings, options.areas), times)
    else:
        brain = replace(brain, recordings=in_order_of_areas(_not_empty(recordings, brain.kind), options.areas))
    for reading in brain.readings:
        say(f"Read {reading['file']}: {in_words(reading)}.")
    if brain.by_order:
        names = matcher.stimuli.ids if brain.rows_are == "image" else matcher.stimuli.categories
        whose = f"{files[0].path.name} has no ids: its" if is_baseline else "The brain data have no ids: their"
        notify(f"{whose} rows are taken to follow {matcher.stimuli.table_path.name} ({some(names, 3)}).")
    if not is_baseline:
        _check_stimuli(brain, matcher)
    return brain


def _check_each_comes_once(paths: Sequence[Path]) -> None:
    """Refuse a file that is named in two ways, since it would count as two subjects."""
    named: dict[Path, Path] = {}
    for path in paths:
        if (earlier := named.setdefault(path.resolve(), path)) is not path:
            raise InputError(f"--brain names one file twice: {earlier} and {path}. Leave one out.")


def _not_empty(recordings: Sequence[Recording], kind: str) -> Sequence[Recording]:
    return without_empty_areas(recordings) if kind == "responses" else recordings


def _shared_times(files: Sequence[BrainFile], parts: Sequence[BrainData]) -> Times | None:
    """Give the times that all files have. Refuse files that differ in them."""
    first = parts[0].times
    units = {part.readings[0]["time_unit"]: file.path for file, part in zip(files, parts, strict=True)}
    if len(units) > 1 and None not in units:
        which = series(f"{path} in {unit or 'no stated unit'}" for unit, path in units.items())
        raise InputError(f"--brain: the files give their times differently: {which}. Save them all in one unit.")
    for file, part in zip(files, parts, strict=True):
        times = part.times
        if times is not first and not (times and first and times.are(first)):
            ours, theirs = (each.in_words if each else "no axis of times" for each in (first, times))
            raise InputError(
                f"--brain: {files[0].path} has {ours}, and {file.path} has other ones: {theirs}.\nGive all files the "
                "same times, or average over a --window."
            )
    return first


def _by_time(brain: BrainData, recordings: Sequence[Recording], times: Times) -> BrainData:
    """Sort recordings by their times. Refuse a subject's area that lacks some."""
    by_owner: dict[tuple[str, str], dict[float | None, Recording]] = defaultdict(dict)
    for recording in recordings:
        by_owner[recording.area, recording.subject][recording.time] = recording
    for (area, subject), own in by_owner.items():
        n_stimuli = len(np.unique(np.concatenate([each.positions for each in own.values()])))
        whole = {time for time, each in own.items() if len(each.stimuli) == n_stimuli}
        if lacking := [times.written(time) for time in times.values if time not in whole]:
            raise InputError(
                f"--brain: subject {subject} ({area}) lacks all or some stimuli at these times: {some(lacking, 3)}. "
                "Give every subject the same times, and write NaN for what is missing."
            )
    at_times = [
        replace(brain, recordings=_not_empty([own[time] for own in by_owner.values()], brain.kind), times=None)
        for time in times.values
    ]
    return replace(brain, recordings=[own[times.values[0]] for own in by_owner.values()], at_times=at_times)


def _check_stimuli(brain: BrainData, matcher: Matcher) -> None:
    """Refuse data by category where images are compared, and say which stimuli are missing."""
    names = matcher.stimuli.ids if brain.rows_are == "image" else matcher.stimuli.categories
    if brain.rows_are == "category" and matcher.level == "image":
        raise InputError(
            "The brain data's rows are categories. Name their images, or to compare pass --level category."
        )
    if absent := [names[position] for position in np.setdiff1d(np.arange(len(names)), brain.positions)]:
        notify(
            f"Compared on the {len(brain.positions):,} of {len(names):,} that the brain data have. Left out: "
            f"{some(absent)}."
        )
