"""What must stay out of files that are shared: a URL's secrets, and the folders of this machine."""

import re

NOT_SAVED = "?<not-saved>"
"""Ends a URL whose password or query was taken out."""
_URL = re.compile(r"\b((?:https?|file)://)([^\s/]*@)?([^\s?#]*)([?#]\S*)?")


def without_secrets(text: str) -> str:
    """Take the user, the password and the query out of each URL.

    >>> without_secrets("https://me:secret@lab.org/last.pt?token=secret")
    'https://lab.org/last.pt?<not-saved>'
    """
    return _URL.sub(lambda url: url[1] + url[3] + NOT_SAVED * bool(url[2] or url[4]), text)


def file_name(place: str) -> str:
    """The last part of a path or a URL."""
    return re.split(r"[/\\]", without_secrets(place).removesuffix(NOT_SAVED))[-1]
