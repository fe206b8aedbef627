"""How the product speaks up: one error for bad input, one warning for what a user should know."""

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from pydantic import ByteSize

from invariscope.language import arguments_in, in_python


class InputError(ValueError):
    """Bad input. The message names the file, row or option, and says what to do."""


class Notice(UserWarning):
    """Something was left out, assumed or undefined, and the work went on."""


_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)
_is_command: ContextVar[bool] = ContextVar("is_command", default=False)


def notify(message: str) -> None:
    heard = _heard.get()
    if heard is not None:
        if message in heard:
            return
        heard.append(message)
    warnings.warn(message if _is_command.get() else in_python(message), Notice, stacklevel=2)


@contextmanager
def as_command() -> Iterator[None]:
    """Let messages keep their flags, since the caller is the command line and not Python."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


@contextmanager
def errors_for_python(keep_flags: bool = False) -> Iterator[None]:
    """Give an error's flags as Python's arguments. A function that mirrors a command can `keep_flags` beside them."""
    try:
        yield
    except InputError as error:
        message = str(error)
        if not _is_command.get() and (arguments := arguments_in(message)):
            error.args = (f"{message}\nIn Python: {'; '.join(arguments)}." if keep_flags else in_python(message),)
        raise


def say(message: str) -> None:
    """What the work is about to do, for the terminal or the log."""
    with suppress(BrokenPipeError):
        print(message, file=sys.stderr, flush=True)


@contextmanager
def keeping_notices() -> Iterator[list[str]]:
    """Give each notice once, and list them for the record, whatever the caller's warning filters."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)


def some(names: Iterable[object], most: int = 6) -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    """`1 image`, `2 images`."""
    return f"{count:,} {noun if count == 1 else re.sub('y$', 'ie', noun) + 's'}"


def size_text(count: int) -> str:
    """`2.1 GB`."""
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def series(items: Iterable[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names closest to a wrong one."""
    folded = {choice.casefold(): choice for choice in valid}
    close = difflib.get_close_matches(name.casefold(), folded, n=4, cutoff=0.5)
    if close:
        return f"Nearest: {', '.join(folded[choice] for choice in close)}."
    return f"Choose from: {some(folded.values(), 12)}."


def brief(error: BaseException) -> str:
    """Another library's error in one line."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:240]}" if lines else type(error).__name__


@contextmanager
def blaming(what: str, advice: str) -> Iterator[None]:
    """Report a failure as bad input, around a call that parses a user's file or runs a user's code."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} ({brief(error)}).\n{advice}") from error


def check_text(what: str, texts: Iterable[str]) -> None:
    """Refuse what no table or file can hold."""
    if wrong := next((text for text in texts if re.search("[\0\ud800-\udfff]", text)), ""):
        raise InputError(f"{what} {wrong!a} holds a NUL, or is not valid Unicode. Rename it.")
