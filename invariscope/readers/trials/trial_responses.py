"""Which class each response in a table of trials stands for."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from invariscope.config.analyses import TrialOptions
from invariscope.errors import InputError, counted, nearest, notify, some
from invariscope.io.names import not_among, plain_number, positions_among
from invariscope.io.tables import MISSING
from invariscope.readers.trials import trial_checks
from invariscope.readers.trials.trial_table import TrialTable

_NO_RESPONSE = MISSING | {"none", "[]"}
_MISSED = -1
_STRANGE = -2
"""The codes of no response, and of one that is no class."""


def _plain(response: str) -> str:
    """Take a key out of PsychoPy's list of one, and a whole number out of its decimals. The space bar is `space`."""
    response = re.sub(r"""^\[u?['"]?([^,]+?)['"]?\]$""", r"\1", response)
    return "space" if response == " " else re.sub(r"^(\d+)\.0$", r"\1", response)


class Responses:
    """Turns responses into positions among the classes, by `--responses` and `--misses`.

    A class that only a table's own column `category` has gets a position past the others.
    """

    def __init__(self, options: TrialOptions, tables: Sequence[TrialTable], classes: Sequence[str]) -> None:
        named = {cell for table in tables for cell in table.columns.get("category", ())}
        self._classes = [*classes, *not_among(sorted(named - {""}), classes)]
        self._misses = options.misses
        self._keys: dict[str, dict[str, str]] = {"": {}}  # by subject, and under "" for everyone
        said = {_plain(cell).casefold() for table in tables for cell in set(table.cells("response"))}
        for text, meant in (options.responses or {}).items():
            subject, _, key = ("", "", text) if text.casefold() in said or text == ":" else text.rpartition(":")
            self._keys.setdefault(plain_number(subject), {})[_plain(key)] = meant
            is_class = positions_among([meant], self._classes) != [-1] or meant.lower() in _NO_RESPONSE
            if not is_class and _plain(key).casefold() in said:
                raise InputError(f"--responses: {meant!r} is no class. {nearest(meant, self._classes)}")
        self._known: dict[tuple[str, str], int] = {}
        self._strange = Counter[str]()

    def check_subjects(self, subjects: Collection[str]) -> None:
        """Refuse keys for a subject that the trials do not have."""
        if lacking := sorted(self._keys.keys() - {"", *map(plain_number, subjects)}):
            raise InputError(f"--responses: the trials have no subject {lacking[0]!r}. {nearest(lacking[0], subjects)}")

    def of_table(self, table: TrialTable, subjects: Sequence[str], right: Sequence[int]) -> list[int]:
        """Give the class of each row's response, or −1 for none, and refuse a table that this leaves in doubt."""
        keys = list(map(_plain, table.cells("response")))
        codes = np.array([self._code(plain_number(subject), key) for subject, key in zip(subjects, keys, strict=True)])
        strange = Counter(key for key, code in zip(keys, codes, strict=True) if code == _STRANGE)
        commonest = [key for key, _ in strange.most_common()]
        if strange and (codes < 0).all():
            raise InputError(
                f"--trials: the response {commonest[0]!r} in {table.source} is no class. "
                f"{nearest(commonest[0], self._classes)}\nIf it is a key or a button, say what each stands for, as in "
                f"--responses '{commonest[0]}={self._classes[0]}'."
            )
        if self._misses is None:
            trial_checks.check_rows_are_trials(table, codes < 0, commonest, self._classes[0])
        self._strange += strange
        answers = np.array([right[image] for image in table.images])
        names = [
            self._classes[answer] if min(answer, code) >= 0 else "" for answer, code in zip(answers, codes, strict=True)
        ]
        trial_checks.check_own_scoring(table, subjects, keys, names, (codes == answers).tolist())
        trial_checks.check_right_keys(table, subjects, names, self._class_of)
        return list(map(int, codes.clip(_MISSED)))

    def notify_of_misses(self) -> None:
        """Tell of the responses that are no class, which `--misses` has let through."""
        if self._strange:
            notify(
                f"--trials: in {counted(self._strange.total(), 'row')} the response is no class, and "
                f"{'was left out' if self._misses == 'drop' else 'counts as wrong'}: "
                f"{some(repr(key[:20]) for key, _ in self._strange.most_common())}."
            )

    def _class_of(self, subject: str, key: str) -> str:
        """Name the class that one subject's key stands for. The text is empty if it stands for none."""
        code = self._code(plain_number(subject), _plain(key))
        return self._classes[code] if code >= 0 else ""

    def _code(self, subject: str, key: str) -> int:
        """Look up what one subject's key stands for."""
        subject = subject if subject in self._keys else ""
        if (subject, key) not in self._known:
            meanings = self._keys[""] | self._keys[subject]
            (position,) = positions_among([key], list(meanings))
            meant = key if position < 0 else list(meanings.values())[position]
            (code,) = positions_among([meant], self._classes)
            self._known[subject, key] = code if code >= 0 or meant.lower() in _NO_RESPONSE else _STRANGE
        return self._known[subject, key]
