"""One spelling for names that look the same."""

import unicodedata


def composed(text: str) -> str:
    """Join the accents that macOS writes in two parts, and make a space that does not break a plain one."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
