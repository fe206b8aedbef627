"""One spelling for names that look the same, and safe spellings for the names of files."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from invariscope.errors import InputError, some


def composed(text: str) -> str:
    """Join the accents that macOS writes in two parts, and make a space that does not break a plain one."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def without_slips(label: str) -> str:
    """Reduce a label to what is left if letter case, full-width letters and a final period do not count."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label


def plain_number(name: str) -> str:
    """Spell a name that is a whole number in one way, since a spreadsheet turns 01 into 1 or 1.0. Any other stays."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)


def with_one_case(labels: Sequence[str], label_case: str | None, source: object) -> list[str]:
    """Settle labels that differ only in letter case, which may be slips of typing or such stimuli as A and a.

    Full-width letters and a final period are slips of the same kind. To `ignore` them gives each label its commonest
    spelling.
    """
    commonest: dict[str, str] = {}
    meant = {label: commonest.setdefault(without_slips(label), label) for label, _ in Counter(labels).most_common()}
    if label_case is None and (
        twins := [f"{usual!r} and {label!r}" for label, usual in meant.items() if usual != label]
    ):
        raise InputError(
            f"{source} has labels that differ only in how they were typed: {some(twins, 3)}.\n"
            "If they mean the same, pass --label-case ignore. If they are different labels, pass --label-case keep."
        )
    return [meant[label] for label in labels] if label_case == "ignore" else list(labels)


def in_one_spelling(names: Sequence[str], label_case: str | None, source: object) -> list[str]:
    """Give each number among some names its first spelling, and settle their letter case as `with_one_case` does."""
    first_spellings: dict[str, str] = {}
    return with_one_case([first_spellings.setdefault(plain_number(name), name) for name in names], label_case, source)


def positions_among(wanted: Iterable[str], names: Sequence[str]) -> list[int]:
    """Find each wanted name among the names: as it is spelled, or else in any letter case if only one fits, or −1."""
    folded = Counter(name.casefold() for name in names)
    loosely = {name.casefold(): position for position, name in enumerate(names) if folded[name.casefold()] == 1}
    exactly = {name: position for position, name in enumerate(names)}
    return [exactly.get(name, loosely.get(name.casefold(), -1)) for name in map(composed, wanted)]


def not_among(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """List the wanted names that `positions_among` does not find."""
    return [name for name, position in zip(wanted, positions_among(wanted, names), strict=True) if position < 0]


def distinct_file_names() -> Callable[[str], str]:
    """Make a function that turns names into ones that are safe in a path, and differ in more than letter case."""
    taken: set[str] = set()

    def name_for(name: str) -> str:
        """Give the safe form of a name, with a number after it if that form has been given before."""
        stem = safe_file_name(name)[:70]
        candidates = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
        unique = next(candidate for candidate in candidates if candidate.casefold() not in taken)
        taken.add(unique.casefold())
        return unique

    return name_for


def safe_file_name(name: str) -> str:
    """Replace each stretch of characters that a file's name should not have by an underscore."""
    return re.sub(r"[^\w+-]+", "_", name)
