"""Joins the files of `--trials` into everyone's trials, with their subjects, conditions and responses as numbers."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.brain.trial_table import NO_RESPONSE, Trial, TrialTable
from invariscope.config.analyses import TrialOptions
from invariscope.errors import InputError, counted, nearest, notify, some
from invariscope.io.names import not_among, positions_among, with_one_case
from invariscope.io.order import natural_order
from invariscope.io.tables import heading
from invariscope.stats.agreement import Trials
from invariscope.study.labellings import Labellings
from invariscope.study.matching import Matcher

_MOST_SUBJECTS = 5000
_MANY_MISSES = 0.1


class People(NamedTuple):
    """Everyone's trials, with what is needed to tell a reader how they were read."""

    trials: Trials
    subjects: list[str]
    conditions: list[str]
    facts: list[tuple[str, str]]


def read_trials(options: TrialOptions, matcher: Matcher, classes: Sequence[str], scored: Sequence[bool]) -> People:
    """Read the tables of `--trials`, and keep the trials on the images that are scored.

    Args:
        options: names the files, and says how to read them.
        matcher: finds each trial's image in the run.
        classes: what a response may be. A trial's response is its position here, or −1 if there was none.
        scored: whether each image of the run is scored.
    """
    paths = [Path(name) for name in options.trials or ()]
    tables = [TrialTable(path, options) for path in paths]
    found, n_unknown = list[Trial](), 0
    for table, name in zip(tables, _subject_names(paths), strict=True):
        own, unknown = table.trials(matcher, name)
        found, n_unknown = [*found, *own], n_unknown + unknown
    if n_unknown:
        notify(f"--trials: left out {counted(n_unknown, 'row')} whose image the run lacks.")
    if not (found := [trial for trial in _without_networks(found) if scored[trial.image]]):
        raise InputError("--trials: no trial is of an image that is scored. Check --by and --test.")
    names = with_one_case(
        [trial.subject for trial in found], matcher.options.label_case, "--trials: the subjects' column"
    )
    subjects = natural_order(set(names))
    if len(subjects) > _MOST_SUBJECTS:
        raise InputError(f"--trials: {len(subjects):,} subjects pass the limit of {_MOST_SUBJECTS:,}.")
    conditions = _conditions(found, tables, matcher)
    condition_names = natural_order(set(conditions))
    trials = Trials(
        np.array(positions_among(names, subjects)),
        np.array([trial.image for trial in found]),
        pd.Index(condition_names).get_indexer(pd.Index(conditions)),
        np.array(_responses(found, tables, options, classes)),
    )
    n_misses = int((trials.response < 0).sum())
    if n_misses > _MANY_MISSES * len(found):
        notify(
            f"--trials: {n_misses:,} of {len(found):,} trials have no response, and count as wrong. If those rows are "
            "no trials, name the real ones with --only 'COLUMN=VALUE'."
        )
    summary = f"{len(found):,} of {counted(len(subjects), 'subject')}, in {counted(len(set(conditions)), 'condition')}"
    columns = ", ".join(dict.fromkeys(f"{role}: {name}" for table in tables for role, name in table.roles.items()))
    facts = [("Trials", f"{summary}; {n_misses:,} without a response"), ("Columns of the trials", columns)]
    return People(trials, subjects, condition_names, facts)


def _subject_names(paths: Sequence[Path]) -> Iterator[str]:
    """Name the subject of each file that names none: by the file's stem, or by its path if another has that stem."""
    stems = [path.stem for path in paths]
    return (path.stem if stems.count(path.stem) == 1 else path.as_posix() for path in paths)


def _without_networks(trials: list[Trial]) -> list[Trial]:
    """Leave out the networks' decisions, which model-vs-human keeps in the same folders as people's trials."""
    names = {(trial.subject, trial.source) for trial in trials}
    networks = {name for name, path in names if path.stem.endswith(f"_{name.replace('_', '-')}_session-1")}
    networks = {name for name in networks if not name.startswith("subject")}
    if not networks or len(networks) == len({name for name, _ in names}):
        return trials
    notify(f"--trials: left out the decisions of networks, which are no people's: {some(sorted(networks))}.")
    return [trial for trial in trials if trial.subject not in networks]


def _conditions(trials: Sequence[Trial], tables: Sequence[TrialTable], matcher: Matcher) -> list[str]:
    """Give each trial's condition. Tables that have none take the stimuli's column `condition`, if there is one."""
    if lacking := [table for table in tables if "condition" not in table.roles]:
        if len(lacking) < len(tables) and len({trial.condition for trial in trials} - {""}) > 1:
            raise InputError(f"--trials: {lacking[0].path} has no column of conditions, and other files do. Add it.")
        labellings = Labellings(matcher)
        if "condition" not in map(heading, labellings.columns):
            return [""] * len(trials)
        names, codes = labellings.get("--trials", "condition", is_quiet=True)
        return [[*names, ""][codes[trial.image]] for trial in trials]
    conditions = [_as_number(trial.condition) for trial in trials]
    return with_one_case(conditions, matcher.options.label_case, "--trials: the conditions' column")


def _as_number(cell: str) -> str:
    """Spell a number in one way, since a spreadsheet turns 0.10 into 0.1 or 0,1. Other text stays as it is."""
    return repr(float(cell.replace(",", "."))).removesuffix(".0") if re.fullmatch(r"-?\d+([.,]\d+)?", cell) else cell


def _responses(
    trials: Sequence[Trial], tables: Sequence[TrialTable], options: TrialOptions, classes: Sequence[str]
) -> list[int]:
    """Give each response's position among the classes, or −1 for none. Refuse a response that is no class.

    A class that only a table's own column `category` has gets a position past the others.
    """
    named = {cell for table in tables for name, cells in table.columns.items() if name == "category" for cell in cells}
    known, keys = [*classes, *not_among(sorted(named - {""}), classes)], options.responses or {}
    codes = {}
    for response, source in {trial.response: trial.source for trial in trials}.items():
        plain = re.sub(r"""^\[u?['"]?([^,]*?)['"]?\]$""", r"\1", response)  # PsychoPy's list of one key
        plain = re.sub(r"^(\d+)\.0$", r"\1", plain)
        (key,) = positions_among([plain], list(keys))
        meant = plain if key < 0 else list(keys.values())[key]
        (codes[response],) = positions_among([meant], known)
        if codes[response] < 0 and meant.lower() not in NO_RESPONSE:
            raise InputError(
                f"--trials: the response {meant!r} in {source} is no class. {nearest(meant, known)}\n"
                f"If it is a key or a button, say what each stands for, as in --responses '{plain}={known[0]}'."
            )
    if all(code < 0 for code in codes.values()):
        raise InputError("--trials: no trial has a response. Name their column with --roles 'COLUMN=response'.")
    return [codes[trial.response] for trial in trials]
