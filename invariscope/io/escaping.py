"""Keeps a spreadsheet from running users' text in our CSV files, and reads such text back."""

import re

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def escaped(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text


def unescaped(text: str) -> str:
    """Take that apostrophe off again, so that a table of ours can be given back as labels.

    >>> [unescaped(text) for text in ("'-45deg", "'tis", "'-45")]
    ['-45deg', "'tis", "'-45"]
    """
    return text[1:] if text.startswith("'") and escaped(text[1:]) == text else text
