"""One spelling for names that look the same."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from invariscope.errors import InputError, some


def composed(text: str) -> str:
    """Join the accents that macOS writes in two parts, and make a space that does not break a plain one."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def with_one_case(labels: Sequence[str], label_case: str | None, source: object) -> list[str]:
    """Settle labels that differ only in letter case, which may be slips of typing or such stimuli as A and a.

    Full-width letters and a final period are slips of the same kind. To `ignore` them gives each label its commonest
    spelling.
    """
    commonest: dict[str, str] = {}
    meant = {
        label: commonest.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(".") or label, label)
        for label, _ in Counter(labels).most_common()
    }
    if label_case is None and (
        twins := [f"{usual!r} and {label!r}" for label, usual in meant.items() if usual != label]
    ):
        raise InputError(
            f"{source} has labels that differ only in how they were typed: {some(twins, 3)}.\n"
            "If they mean the same, pass --label-case ignore. If they are different labels, pass --label-case keep."
        )
    return [meant[label] for label in labels] if label_case == "ignore" else list(labels)
