"""Which stimulus each row of the brain data is: by the labels that the file carries, or else by their order."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from invariscope.errors import InputError, notify, some
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.representations.matching import MatchedRows, Matcher
from invariscope.stats.arrays import Integers

_NAMING = ("stimulus", "category", "counter", "unit", "")
_LEAST_TRIALS = 10
_MOST_SESSIONS = 500


def match_rows(file: BrainFile, labels: Sequence[Label], count: int, matcher: Matcher) -> tuple[MatchedRows, str]:
    """Find which stimulus each of a file's rows is, from the labels along that axis or else from their order.

    Returns:
        The match, and the name of the label that gave it. The name is empty if the order did.
    """
    advice = (
        "Or name the rows with --ids, which also takes an order such as that of sorted(); if they follow "
        f"{matcher.stimuli.owner}'s order, --ids {matcher.stimuli.table_path}"
    )
    labels = [label for label in labels if label.stated == "stimulus"] or [label for label in labels if label.varies]
    numberings = [label for label in labels if label.role in ("counter", "repeat", "") and label.numbers is not None]
    matched = {}
    failed = []
    for label in labels:
        # What is called a trial or a presentation may hold the images' names, or only tell repeats apart.
        is_repeat = label.role == "repeat" and not label.stated
        if not (label.role in _NAMING or is_repeat) or any(label is numbering for numbering in numberings):
            continue
        try:
            if label.closed:
                raise InputError(f"{file.path}: {label.name} may name the rows, and cannot be read {label.closed}.")
            rows = matcher.by_name(label.values.tolist(), f"{file.path}, {label.name}", label.role == "category")
            # Of several, the one that tells most rows apart; and names before numbers, which may be any numbering.
            matched[label.name] = rows, (rows.rows_are == "image", label.numbers is None, len(set(rows.positions)))
        except InputError as error:
            if not is_repeat or _names_some_image(label, matcher):
                failed.append((label.role != "stimulus", str(error)))
    if matched:
        best = max(matched, key=lambda name: matched[name][1])
        rows, preference = matched[best]
        for rival in (
            name
            for name, other in matched.items()
            if other[1] == preference and any(other[0].positions != rows.positions)
        ):
            raise InputError(
                f"{file.path}: {best} and {rival} name the rows differently.\nPass --roles '{best}=stimulus' or "
                f"--roles '{rival}=stimulus'."
            )
        in_order = (
            not file.is_table and matcher.level == "image" and np.array_equal(rows.positions, matcher.stimuli.codes)
        )
        if rows.rows_are == "image" or (not in_order and (matcher.level == "category" or not failed)):
            return rows, best
    if failed:
        raise InputError(f"{min(failed, key=lambda failure: failure[0])[1]}\n{advice}")
    for label in numberings:
        if numbered := _by_numbering(file, label, matcher):
            return numbered, label.name
    return matcher.by_order(count, file.path), ""


def _names_some_image(label: Label, matcher: Matcher) -> bool:
    """Say whether any value of a label is an image's id, with or without its folder and its suffix."""
    stems = {PurePosixPath(name).stem for name in matcher.stimuli.ids}
    return not label.closed and any(
        PurePosixPath(value).stem in stems for value in label.values if not value.isdecimal()
    )


def _by_numbering(file: BrainFile, label: Label, matcher: Matcher) -> MatchedRows | None:
    """Judge whole numbers under a name that does not say what they are.

    They may give each row's image, or count trials.

    The index of a table is taken for the images. Numbers that plainly count something else give None. Any that could be
    either are refused.
    """
    numbers = label.values.astype(float)
    named = None
    with suppress(InputError):
        named = matcher.by_name(label.values.tolist(), file.path)
    are_places = named is not None and np.ptp(named.positions - numbers) == 0
    if label.counts_up:
        in_doubt = named is not None and not are_places and label.role != "repeat"
    elif label.role == "counter" and are_places:  # the index of a table from pandas or R
        return named
    else:
        distinct = len(set(label.values))
        counts_repeats = label.role == "repeat" and (
            2 * distinct < len(matcher.stimuli.ids) or (np.diff(numbers) >= 0).all()
        )
        fits = named is not None or np.nanmax(numbers) <= len(matcher.stimuli.ids) + 1 or label.role == "counter"
        in_doubt = fits and distinct > 2 and not counts_repeats
    if in_doubt:
        raise InputError(
            f"{file.path}: {label.name} ({some(label.values, 4)}) may give each row's image.\nIf it does, pass --roles "
            f"'{label.name}=stimulus'. If the rows follow stimuli.csv, pass --roles '{label.name}=other'."
        )
    return None


def check_repeats(file: BrainFile, labels: Sequence[Label], rows: MatchedRows) -> None:
    """Refuse to average rows that a label of unknown meaning sets apart, as it would subjects."""
    places = np.unique(rows.positions, return_inverse=True)[1]
    for label in labels:
        if not (not label.role and not label.closed and label.varies):
            continue
        names, codes = np.unique(label.values.astype(str), return_inverse=True)
        cells = np.unique(places * len(names) + codes, return_counts=True)[1]
        is_designed = np.ptp(cells) == 0 or np.count_nonzero(np.diff(codes)) < len(names)
        if is_designed and len(cells) > 0.75 * (places.max() + 1) * len(names):
            raise InputError(
                f"{file.path}: each stimulus has rows for {label.name} = {some(names)}.\nSay what those are: --roles "
                f"'{label.name}=repeat' averages them, and --roles '{label.name}=subject' or --roles "
                f"'{label.name}=area' keeps them apart. For times, pass --roles '{label.name}=time'."
            )


def sessions_of(labels: Sequence[Label], rows: Integers, positions: Integers) -> Integers | None:
    """Number the session or run of each of these rows, whose stimuli are at `positions`, if some labels tell it.

    Labels such as `session` and `run` are combined, from the coarsest on. One that leaves too few trials in each for a
    baseline, such as a count of the trials, is passed over. One that gives sets of stimuli several sessions of their
    own is used alone: its baselines set those stimuli apart, and dividing them further would hide that.
    """
    most = max(int(np.bincount(positions).max()), min(len(rows) // _LEAST_TRIALS, _MOST_SESSIONS))
    columns = [label.values[rows].astype(str) for label in labels if label.role == "repeat" and not label.closed]
    from_coarsest = sorted((np.unique(column, return_inverse=True)[1] for column in columns), key=np.max)
    for codes in (codes for codes in from_coarsest if 0 < codes.max() < most):
        links = scipy.sparse.csr_array((np.ones(len(rows)), (np.unique(positions, return_inverse=True)[1], codes)))
        n_sets = connected_components(links.T @ links, return_labels=False)
        if n_sets == codes.max() + 1 and n_sets < links.shape[0] < len(rows):
            notify(
                "Each stimulus was recorded in only one session. So a difference between the sessions cannot be told "
                "from one between their stimuli, and no correction for noise removes it."
            )
        elif 1 < n_sets <= codes.max():
            return codes
    sessions = np.zeros(len(rows), int)
    for codes in from_coarsest:
        combined = np.unique(sessions * (codes.max() + 1) + codes, return_inverse=True)[1]
        if combined.max() < most:
            sessions = combined
    return sessions if sessions.any() else None
