"""Progress bars. Piped into a log, a bar writes a whole line every few seconds at most."""

import sys
import time
from collections.abc import Iterable
from typing import Any, TypeVar

import tqdm.auto

from invariscope.errors import say

T = TypeVar("T")
LOG_SECONDS = 5
SHARE = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
"""A format for work that is not counted in any unit of the user's."""


class _Log(tqdm.std.tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        due = time.monotonic() - vars(self).get("written", -LOG_SECONDS) >= LOG_SECONDS
        if msg is None and (due or (self.disable and self.leave)):  # `close` disables it, then shows its last state
            self.written = time.monotonic()
            say(str(self))

    def moveto(self, n: int) -> None:
        """A log has no cursor."""


class _Nowhere:
    def write(self, text: str) -> None:
        """What tqdm writes beside `display` only moves the cursor."""


def bar(items: Iterable[Any] | None = None, **how: Any) -> Any:
    in_notebook = any(kind.__module__.startswith("ipykernel") for kind in type(sys.stderr).__mro__)
    if in_notebook or sys.stderr.isatty():
        return tqdm.auto.tqdm(items, **how)
    return _Log(items, **how, file=_Nowhere(), ascii=True, mininterval=1)


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """A bar, for work that takes more than two seconds."""
    return bar(items, desc=title, total=total, delay=2, leave=False)  # type: ignore[no-any-return]
