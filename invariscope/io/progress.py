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
    """A progress bar for a log file. It writes a whole line now and then, and never moves the cursor."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """Write the bar as a line if a few seconds have passed since the last one, or if the work has ended."""
        due = time.monotonic() - vars(self).get("written", -LOG_SECONDS) >= LOG_SECONDS
        if msg is None and (due or (self.disable and self.leave)):  # `close` disables it, then shows its last state
            self.written = time.monotonic()
            say(str(self))

    def moveto(self, n: int) -> None:
        """Do nothing, since a log has no cursor to move."""


class _Nowhere:
    """A file that drops whatever is written to it."""

    def write(self, text: str) -> None:
        """Drop the text. Whatever tqdm writes apart from `display` only moves the cursor."""


def bar(items: Iterable[Any] | None = None, **how: Any) -> Any:
    """Make a tqdm progress bar that suits where it is shown: a terminal, a notebook or a log.

    `how` is tqdm's options.
    """
    in_notebook = any(kind.__module__.startswith("ipykernel") for kind in type(sys.stderr).__mro__)
    if in_notebook or sys.stderr.isatty():
        return tqdm.auto.tqdm(items, **how)
    return _Log(items, **how, file=_Nowhere(), ascii=True, mininterval=1)


def share_bar(total: float, **how: Any) -> Any:
    """Make a bar that shows only the share of the work. It ends a little past `total`, which rounding may pass."""
    return bar(total=total * (1 + 1e-9), bar_format=SHARE, **how)


def progress(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """Wrap some items in a progress bar that appears only if they take more than two seconds."""
    return bar(items, desc=title, total=total, delay=2, leave=False)  # type: ignore[no-any-return]
