"""What must hold of any table of trials, whichever program wrote it. Each refusal says what to pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from invariscope.errors import InputError, some
from invariscope.io.tables import MISSING, heading
from invariscope.readers.trials.trial_images import is_marked_as_networks
from invariscope.readers.trials.trial_table import TrialTable, one_spelling
from invariscope.stats.arrays import Mask

_MOST_MISSES = 0.1
_MOST_KINDS = 20
"""A column with more values than this does not say what kind of row each is."""
_KINDS_OF_ROW = re.compile("trialtype|task|testpart|phase|part|screen")
_PRACTICE = re.compile(r"prac(ti[cs]e|list|proc|block|trial|\b)|training|warm.?up|feedback", re.IGNORECASE)
_OF_A_LOOP = re.compile(r"(.+)\.this(N|RepN|TrialN|Index)")
_CORRECTNESS = re.compile("(is|was|resp|response)?(corr|correct|acc|accuracy)")
_RIGHT_KEY = re.compile("(corr|correct|expected)(ans|answer|resp|response|key)")
_TIME = re.compile(r"(.*[._ ])?(rt|(reaction|response)[._ ]?time|latency)([._ ]?\(?m?s\)?)?", re.IGNORECASE)
_LEAST_SHARED = 5
_TRUTH_VALUES = {"1": 1, "true": 1, "0": 0, "false": 0}


def check_no_copies(tables: Sequence[TrialTable]) -> None:
    """Refuse a table whose content equals another's, since its subject would count twice."""
    first: dict[tuple[tuple[str, ...], ...], TrialTable] = {}
    for table in tables:
        content = tuple((heading(name), *map(one_spelling, cells)) for name, cells in table.columns.items())
        if (other := first.setdefault(content, table)) is not table:
            raise InputError(
                f"--trials: {table.source} has the same content as {other.source}.\nIf it is a copy, leave it out. If "
                "two people really answered alike, name each in a column called subject."
            )


def check_no_shared_trials(tables: Sequence[TrialTable]) -> None:
    """Refuse a table with another's trials, such as a trimmed copy. Two people never have the same response times."""
    first: dict[tuple[int, str], TrialTable] = {}
    for table in tables:
        name = next((name for name in table.free_columns() if _TIME.fullmatch(name)), None)
        times = list(map(one_spelling, table.columns[name])) if name else []
        if 2 * len(set(times)) < len(table):  # they are no measured times
            continue
        trials = {trial for trial in zip(table.images, times, strict=True) if trial[1]}
        shared = Counter(first[trial] for trial in trials if trial in first)
        for other, count in shared.most_common(1):
            if count >= max(_LEAST_SHARED, 0.8 * min(len(trials), len(other))):
                raise InputError(
                    f"--trials: {table.source} has {count:,} trials of {other.source}, with the same {name}.\nIf one "
                    "is a copy or a merged file, leave it out. If that is no measured time, pass --roles "
                    f"'{name}=other'."
                )
        first |= {trial: table for trial in trials if trial not in first}


def check_one_subject_is_meant(tables: Sequence[TrialTable]) -> None:
    """Refuse several files of the same images that all name one subject, as when nobody changed a form's default."""
    names = {name for table in tables for name in table.cells("subject")}
    column = tables[0].roles.get("subject", "")
    is_repeated = len(tables) > 1 and len({frozenset(table.images) for table in tables}) == 1
    if is_repeated and len(names) == 1 and column in tables[0].free_columns():
        raise InputError(
            f"--trials: all {len(tables)} files show the same images, and have the same {column}.\nIf they are one "
            f"subject's sessions, pass --roles '{column}=subject'. If each is another's, pass --roles '{column}=other'."
        )


def check_no_practice(table: TrialTable) -> None:
    """Refuse a table in which a column marks some rows as practice, or in which the rows are of several loops."""
    for name, cells in table.free_columns().items():
        values = set(cells)
        doubtful = {value for value in values if _PRACTICE.search(value)} if len(values) <= _MOST_KINDS else set()
        if _PRACTICE.match(heading(name).removeprefix("is")):
            doubtful |= {value for value in values if value.lower() in ("true", "yes", "1") and len(values) == 2}
        if doubtful and (others := sorted(values - doubtful)):
            raise InputError(
                f"--trials: in {table.source}, the rows whose {name} is {some(map(repr, sorted(doubtful)))} show an "
                f"image, and may be no trials.\nTo leave them out, pass --only '{name}={','.join(others)}'. "
                f"To count them, pass --roles '{name}=other'."
            )
    # PsychoPy fills a loop's counters only in that loop's rows.
    counters = [name for name, cells in table.columns.items() if _OF_A_LOOP.fullmatch(name) and any(cells)]
    counters = [name for name in counters if not all(table.columns[name])]
    if counters and set(counters) <= table.free_columns().keys():
        loops = {name.rpartition(".")[0]: name for name in counters}
        first = max(loops, key=lambda loop: bool(_PRACTICE.search(loop)))
        raise InputError(
            f"--trials: the rows of {table.source} are not all of the same loops: {some(loops)}. One may be practice.\n"
            f"To leave out a loop's rows, keep those in which its column is empty, as in --only '{loops[first]}='. "
            f"To count all that are left, pass --roles '{loops[first]}=other'."
        )


def check_rows_are_trials(table: TrialTable, is_missed: Mask, strange: Sequence[str], a_class: str) -> None:
    """Refuse a table in which too many rows have no response that is a class, or some have a `strange` response.

    Such rows may be real misses, or screens such as a fixation cross, or have keys that `--responses` lacks.
    """
    apart = _sets_apart(table, is_missed)
    is_many = is_missed.mean() > _MOST_MISSES or (apart and _KINDS_OF_ROW.fullmatch(heading(apart[0])))
    if not (is_many or strange):
        return
    lack = f"no response that is a class, but {some(map(repr, strange), 4)}" if strange else "no response"
    found = f"--trials: {is_missed.sum():,} of the {len(table):,} rows with an image in {table.source} have {lack}."
    advice = (
        [f"If that is a key or a button, say what each stands for, as in --responses '{strange[0]}={a_class}'."]
        if strange
        else []
    )
    if is_many and apart:
        name, left_out, kept = apart
        found += f" The rows whose {name} is {some(map(repr, left_out))} have none, and may be no trials."
        advice.append(f"To leave them out, pass --only '{name}={','.join(kept)}'.")
    advice.append("If they are real misses, pass --misses wrong. If none of them is a trial, pass --misses drop.")
    raise InputError(f"{found}\n{' '.join(advice)}")


def _sets_apart(table: TrialTable, is_missed: Mask) -> tuple[str, list[str], list[str]] | None:
    """Find the simplest column whose values set rows without a response apart, and leave few such rows behind.

    Returns:
        Its name, the values that never have a response, and the other values.
    """
    found = []
    if is_missed.any():
        for name, cells in table.free_columns().items():
            values = set(cells)
            kept = {cell for cell, missed in zip(cells, is_missed, strict=True) if not missed}
            if not 0 < len(kept) <= min(_MOST_KINDS, len(values) - 1, (~is_missed).sum() / 2) or _is_correctness(
                table, name
            ):
                continue
            is_kept = np.array([cell in kept for cell in cells])
            if is_missed[is_kept].mean() <= _MOST_MISSES and not re.search("[,'=\n]", "".join(kept)):
                preference = not _KINDS_OF_ROW.fullmatch(heading(name)), len(values), "" in values, -int(is_kept.sum())
                found.append((preference, name, sorted(values - kept), sorted(kept)))
    return min(found)[1:] if found else None


def _is_correctness(table: TrialTable, name: str) -> bool:
    """Say whether a column tells, by its name and its values, whether each response was right."""
    own_component = table.roles["response"].rpartition(".")[0]
    short_name = name.removeprefix(f"{own_component}.")
    values = {one_spelling(cell).lower() for cell in set(table.columns[name])} - {""}
    return bool(_CORRECTNESS.fullmatch(heading(short_name)) and values and values <= _TRUTH_VALUES.keys())


def check_own_scoring(
    table: TrialTable, subjects: Sequence[str], keys: Sequence[str], right: Sequence[str], were_right: Sequence[bool]
) -> None:
    """Refuse a table whose own column of correctness contradicts our scoring, as when keys were counterbalanced.

    Each sequence has an entry for each row. `right` names the right class, and is empty where nothing was scored.
    """
    for name in table.free_columns():
        if not _is_correctness(table, name):
            continue
        marks = [_TRUTH_VALUES.get(one_spelling(cell).lower()) for cell in table.columns[name]]
        rows = [row for row, mark in enumerate(marks) if mark is not None and right[row] and mark != were_right[row]]
        if not rows:
            continue
        meanings = defaultdict(set)
        for row in rows:
            if marks[row]:
                meanings[f"{subjects[row]}:{keys[row]}"].add(right[row])
        own_keys = [f"'{key}={min(classes)}'" for key, classes in meanings.items() if len(classes) == 1]
        example = " ".join(own_keys[:40]) if 0 < len(own_keys) == len(meanings) else "'SUBJECT:KEY=CLASS'"
        raise InputError(
            f"--trials: the column {name} of {table.source} contradicts our scoring in {len(rows):,} trials, of these "
            f"subjects: {some(dict.fromkeys(subjects[row] for row in rows), 20)}.\nIf they had other keys, give each "
            f"their own, by adding --responses {example}. If the column scores something else than --by, pass --roles "
            f"'{name}=other'."
        )


def check_right_keys(
    table: TrialTable, subjects: Sequence[str], right: Sequence[str], class_of: Callable[[str, str], str]
) -> None:
    """Refuse a table whose column of correct keys contradicts ours, as when keys were counterbalanced.

    `right` names each row's right class, or is empty. `class_of` gives the class of a subject's key, or an empty text.
    """
    for name, keys in table.free_columns().items():
        if not _RIGHT_KEY.fullmatch(heading(name)):
            continue
        meanings = defaultdict(set)
        for subject, key, answer in zip(subjects, keys, right, strict=True):
            if answer and class_of(subject, key) not in ("", answer):
                meanings[subject, key].add(answer)
        if meanings:
            own_keys = [f"'{subject}:{key}={min(each)}'" for (subject, key), each in meanings.items() if len(each) == 1]
            example = " ".join(own_keys[:40]) if len(own_keys) == len(meanings) else "'SUBJECT:KEY=CLASS'"
            raise InputError(
                f"--trials: the column {name} of {table.source} has other correct keys than we do, for these subjects: "
                f"{some(dict.fromkeys(subject for subject, _ in meanings), 20)}.\nIf they had other keys, give each "
                f"their own, by adding --responses {example}. If the column is about something else than --by, pass "
                f"--roles '{name}=other'."
            )


def networks_among(table: TrialTable, subjects: Sequence[str]) -> set[str]:
    """Find the subjects that are networks, which model-vs-human and texture-vs-shape keep beside people.

    Their images' names have `dnn` where a person's have the subject. Where a set's images keep plain names, a network
    is known by having no response times.
    """
    is_published = {"subj", "rt", "object_response", "imagename"} <= table.columns.keys()
    times = table.columns["rt"] if is_published else ["some"] * len(table)
    people = {
        subject
        for subject, image, time in zip(subjects, table.cells("stimulus"), times, strict=True)
        if time.lower() not in MISSING and not is_marked_as_networks(image)
    }
    return set(subjects) - people
