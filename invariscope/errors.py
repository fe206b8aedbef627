"""How the product speaks up: one error for bad input, one warning for what a user should know."""

import difflib
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from pydantic import ByteSize

from invariscope.language import arguments_in, in_python


class InputError(ValueError):
    """The error for bad input. Its message names the file, the row or the option, and says what to do.

    Examples:
        >>> import invariscope
        >>> try:
        ...     invariscope.load("nowhere")
        ... except InputError as error:
        ...     print(str(error).partition(":")[0])
        nowhere holds no finished run
    """


class NoSignalError(InputError):
    """Brain data hold nothing to analyse, as when no response varies. Of many times, such a one is only left out."""


class Notice(UserWarning):
    """The warning that something was left out, assumed or undefined, and that the work went on.

    To silence these, call `warnings.simplefilter("ignore", invariscope.Notice)`.
    """


_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)
_is_command: ContextVar[bool] = ContextVar("is_command", default=False)
_scratch: ContextVar[str | None] = ContextVar("scratch", default=None)


def notify(message: str) -> None:
    """Give the user a notice, as a warning. Within `keeping_notices`, each text is given only once."""
    message = _without_scratch(message)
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder for a caller's objects. Messages leave it out, and speak of `your array.npy`."""
    with tempfile.TemporaryDirectory() as name:
        token = _scratch.set(name + os.sep)
        try:
            yield Path(name)
        except InputError as error:
            error.args = (_without_scratch(str(error)),)
            raise
        finally:
            _scratch.reset(token)


def _without_scratch(message: str) -> str:
    return message.replace(folder, "your ") if (folder := _scratch.get()) else message


def say(message: str) -> None:
    """Print a line about what the work is doing to standard error, for the terminal or the log."""
    with suppress(BrokenPipeError):
        print(_without_scratch(message), file=sys.stderr, flush=True)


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
    """List the first few names with commas, and count the rest, as in `a, b and 3 more`."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Write a count with its noun in the right number, as in `1 image` and `2 images`."""
    return f"{count:,} {noun if count == 1 else re.sub('y$', 'ie', noun) + 's'}"


def size_text(count: int) -> str:
    """Write a number of bytes for people to read, as in `2.1 GB`."""
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def series(items: Iterable[str], word: str = "and") -> str:
    """Join at least one text as a sentence does: `a`, `a and b`, or `a, b and c`."""
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def nearest(name: str, valid: Iterable[str]) -> str:
    """Write a sentence that offers the valid names closest to a wrong one, or else the first few."""
    folded = {choice.casefold(): choice for choice in valid}
    close = difflib.get_close_matches(name.casefold(), folded, n=4, cutoff=0.5)
    if close:
        return f"Nearest: {', '.join(folded[choice] for choice in close)}."
    return f"Choose from: {some(folded.values(), 12)}."


def brief(error: BaseException) -> str:
    """Put another library's error into one line, with its class and without colour codes."""
    lines = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:240]}" if lines else type(error).__name__


@contextmanager
def as_input_error(what: str, advice: str) -> Iterator[None]:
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
