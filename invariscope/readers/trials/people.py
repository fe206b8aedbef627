"""Joins the files of `--trials` into everyone's trials, with their subjects, conditions and responses as numbers.

No notice here names a subject or a file, since notices are shown on the page and either may identify a person.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.config.analyses import TrialOptions
from invariscope.errors import InputError, counted, nearest, notify, series, some
from invariscope.io.names import in_one_spelling, plain_number, positions_among, with_one_case
from invariscope.io.order import natural_order
from invariscope.io.tables import MISSING, heading
from invariscope.readers.trials import trial_checks
from invariscope.readers.trials.trial_files import TrialRows, parts_of
from invariscope.readers.trials.trial_images import ImageFinder
from invariscope.readers.trials.trial_responses import Responses
from invariscope.readers.trials.trial_table import TrialTable, one_spelling
from invariscope.representations.labellings import Labellings
from invariscope.representations.matching import Matcher
from invariscope.stats.agreement import Trials

_MOST_SUBJECTS = 5000


class People(NamedTuple):
    """Everyone's trials, with what is needed to tell a reader how they were read."""

    trials: Trials
    subjects: list[str]
    conditions: list[str]
    facts: list[tuple[str, str]]
    methods: Sequence[str] = ()


class _Trial(NamedTuple):
    """One trial on an image of the run. Its response is a position among the classes, or −1 for none."""

    subject: str
    image: int
    condition: str
    response: int


def read_trials(options: TrialOptions, matcher: Matcher, classes: Sequence[str], right: Sequence[int]) -> People:
    """Read the tables of `--trials`, and keep people's trials on the images that are scored.

    Args:
        options: names the files, and says how to read them.
        matcher: finds each trial's image in the run.
        classes: what a response may be. A trial's response is its position here, or −1 if there was none.
        right: the position of the right class for each image of the run, or −1 for an image that is not scored.
    """
    parts = [part for name in options.trials or () for part in parts_of(Path(name))]
    tables = [TrialTable(part, options) for part in parts]
    trial_checks.check_no_copies(tables)
    _keep_only(tables, options)
    named = {table: name for table, name in zip(tables, _subject_names(parts), strict=True) if len(table)}
    tables = list(named)
    _keep_rows_with_images(tables, matcher)
    subjects_of = _without_networks({table: _subjects_of(table, name) for table, name in named.items()})
    tables = [table for table in tables if len(table)]
    trial_checks.check_no_shared_trials(tables)
    trial_checks.check_one_subject_is_meant(tables)
    responses = Responses(options, tables, classes)
    found = list[_Trial]()
    responses.check_subjects({subject for subjects in subjects_of.values() for subject in subjects})
    for table in tables:
        trial_checks.check_no_practice(table)
        codes = responses.of_table(table, subjects_of[table], right)
        rows = zip(subjects_of[table], table.images, table.cells("condition"), codes, strict=True)
        found += [_Trial(*row) for row in rows if right[row[1]] >= 0 and (row[3] >= 0 or options.misses != "drop")]
    responses.notify_of_misses()
    if not found:
        raise InputError("--trials: no trial is of an image that is scored. Check --by and --test.")
    people = _joined(found, tables, matcher)
    return people._replace(methods=_methods(people, tables, options))


def _methods(people: People, tables: Sequence[TrialTable], options: TrialOptions) -> list[str]:
    """Say which trials were used and how they were read, without naming any subject."""
    roles = dict.fromkeys(f"{name} for the {role}" for table in tables for role, name in table.roles.items())
    n_images = len(np.unique(people.trials.image))
    sentences = [
        f"We used {counted(len(people.trials.image), 'trial')} of {counted(len(people.subjects), 'subject')} on "
        f"{counted(n_images, 'image')}, from the columns {series(roles)}."
    ]
    names = {plain_number(name).casefold() for table in tables for name in table.cells("subject")}
    for column, text in (options.only or {}).items():
        values = text.split(",")
        may_name_people = any(plain_number(value.strip()).casefold() in names - {""} for value in values)
        kept = f"one of {counted(len(values), 'chosen value')}" if may_name_people else " or ".join(values) or "empty"
        sentences.append(f"Only rows whose {column} was {kept} were trials.")
    keys = options.responses or {}
    if shared := [f"{key} for {meant}" for key, meant in keys.items() if ":" not in key[:-1]]:
        sentences.append(f"The responses were {series(shared)}.")
    if own := {key.rpartition(":")[0] for key in keys if ":" in key[:-1]}:
        sentences.append(f"The keys meant other classes for {counted(len(own), 'subject')}.")
    if options.misses == "drop":
        sentences.append("Rows without a response that was a class were left out.")
    elif n_misses := int((people.trials.response < 0).sum()):
        sentences.append(f"The {counted(n_misses, 'trial')} without a response counted as wrong.")
    return sentences


def _keep_only(tables: Sequence[TrialTable], options: TrialOptions) -> None:
    """Keep the rows that `--only` names. Refuse a value that no file has, which may be a slip of typing."""
    columns = {name: {table: table.named("--only", name) for table in tables} for name in options.only or ()}
    is_kept = {table: np.full(len(table), True) for table in tables}
    for name, text in (options.only or {}).items():
        spellings = {cell: one_spelling(cell).casefold() for cells in columns[name].values() for cell in set(cells)}
        values = [text] if text in spellings and "," in text else text.split(",")
        wanted = {one_spelling(value.strip()).casefold(): value for value in values}
        if lacking := [value for spelling, value in wanted.items() if spelling not in spellings.values()]:
            raise InputError(f"--only: no {name} of the trials is {lacking[0]!r}. {nearest(lacking[0], spellings)}")
        for table, cells in columns[name].items():
            is_kept[table] &= [spellings[cell] in wanted for cell in cells]
    for table in tables:
        table.keep(is_kept[table].tolist())
    if not any(map(len, tables)):
        raise InputError("--only: no row has all of these values together.")


def _keep_rows_with_images(tables: Sequence[TrialTable], matcher: Matcher) -> None:
    """Keep the rows that show an image of the run, and find the columns' roles in them."""
    finder = ImageFinder(matcher)
    n_unknown = 0
    n_elsewhere = 0
    for table in tables:
        table.find_role("stimulus")
        table.keep([cell.lower() not in MISSING for cell in table.cells("stimulus")])
        table.images = finder.positions(table.cells("stimulus"), table.source)
        n_unknown += table.images.count(-1)
        table.keep([image >= 0 for image in table.images])
        for role in ("response", "subject", "condition"):
            table.find_role(role)
        # PsychoPy writes rows for other routines too, such as practice, which have a column of keys of their own.
        others = [cells for name, cells in table.columns.items() if name.endswith(".keys")]
        is_kept = [
            bool(cell) or not any(cells[n] for cells in others) for n, cell in enumerate(table.cells("response"))
        ]
        n_elsewhere += is_kept.count(False)
        table.keep(is_kept)
    if n_unknown:
        notify(f"--trials: left out {counted(n_unknown, 'row')} whose image the run lacks.")
    if n_elsewhere:
        notify(f"--trials: left out {counted(n_elsewhere, 'row')} with a response in another column.")


def _subject_names(parts: Sequence[TrialRows]) -> Iterator[str]:
    """Name the subject of each file that names none: by the file's stem, or by its path if another has that stem."""
    stems = Counter(path.stem for path in {part.path for part in parts})
    for path, line, _ in parts:
        name = path.stem if stems[path.stem] == 1 else path.as_posix()
        yield name if line is None else f"{name} line {line}"


def _subjects_of(table: TrialTable, name_of_file: str) -> list[str]:
    """Give the subject of each row of a table."""
    if "subject" in table.roles:
        if not all(table.cells("subject")):
            raise InputError(
                f"{table.source}: some trials have an empty {table.roles['subject']!r}. Fill it in each row."
            )
        return table.cells("subject")
    if len(table) >= 2 * len(set(table.images)):
        notify(
            "--trials: a file that shows its images several times has no column of subjects, so its trials count as "
            "one subject's. If a column tells subjects apart, name it with --roles 'COLUMN=subject'."
        )
    return [name_of_file] * len(table)


def _without_networks(subjects_of: dict[TrialTable, list[str]]) -> dict[TrialTable, list[str]]:
    """Leave networks' decisions out of the tables, and give the subject of each row that is left.

    If every subject seems to be a network, they may be people who saw the networks' image files, and all are kept.
    """
    networks = {table: trial_checks.networks_among(table, subjects) for table, subjects in subjects_of.items()}
    if all(networks[table] == set(subjects) for table, subjects in subjects_of.items()):
        notify("--trials: every subject's trials are marked as a network's are. They are all counted as people.")
        return subjects_of
    if names := sorted({name for each in networks.values() for name in each}):
        notify(f"--trials: left out the decisions of networks, which are no people's: {some(names)}.")
    for table, subjects in subjects_of.items():
        table.keep([subject not in networks[table] for subject in subjects])
    return {
        table: [each for each in subjects if each not in networks[table]] for table, subjects in subjects_of.items()
    }


def _joined(found: Sequence[_Trial], tables: Sequence[TrialTable], matcher: Matcher) -> People:
    """Number the subjects and the conditions of all trials, and say how they were read."""
    typed = [trial.subject for trial in found]
    names = in_one_spelling(typed, matcher.options.label_case, "--trials: the subjects' column")
    subjects = natural_order(set(names))
    if len(subjects) > _MOST_SUBJECTS:
        raise InputError(f"--trials: {len(subjects):,} subjects pass the limit of {_MOST_SUBJECTS:,}.")
    conditions = _conditions(found, tables, matcher)
    condition_names = natural_order(set(conditions))
    trials = Trials(
        np.array(positions_among(names, subjects)),
        np.array([trial.image for trial in found]),
        pd.Index(condition_names).get_indexer(pd.Index(conditions)),
        np.array([trial.response for trial in found]),
    )
    summary = f"{len(found):,} of {counted(len(subjects), 'subject')}, in {counted(len(set(conditions)), 'condition')}"
    columns = ", ".join(dict.fromkeys(f"{role}: {name}" for table in tables for role, name in table.roles.items()))
    n_misses = int((trials.response < 0).sum())
    facts = [("Trials", f"{summary}; {n_misses:,} without a response"), ("Columns of the trials", columns)]
    return People(trials, subjects, condition_names, facts)


def _conditions(trials: Sequence[_Trial], tables: Sequence[TrialTable], matcher: Matcher) -> list[str]:
    """Give each trial's condition. Tables that have none take the stimuli's column `condition`, if there is one."""
    spellings = {cell: one_spelling(cell) for cell in {trial.condition for trial in trials}}
    if lacking := [table for table in tables if "condition" not in table.roles]:
        if len(lacking) < len(tables) and len(set(spellings.values()) - {""}) > 1:
            raise InputError(f"--trials: {lacking[0].source} has no column of conditions, and other files do. Add it.")
        labellings = Labellings(matcher)
        if "condition" not in map(heading, labellings.columns):
            return [""] * len(trials)
        names, codes = labellings.get("--trials", "condition", is_quiet=True)
        return [[*names, ""][codes[trial.image]] for trial in trials]
    conditions = [spellings[trial.condition] for trial in trials]
    return with_one_case(conditions, matcher.options.label_case, "--trials: the conditions' column")
