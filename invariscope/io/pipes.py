"""Output that outlives its reader, as when a command is piped into `head`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


def outlive_readers() -> None:
    """Make this process drop its output once nobody reads it, so that the work goes on."""
    sys.stdout = _Forgiving(sys.stdout)
    sys.stderr = _Forgiving(sys.stderr)


class _Forgiving:
    """Wraps standard output or error, so that a pipe which its reader has closed raises no error."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        """Write the text, unless the pipe is closed."""
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        """Flush the stream, unless the pipe is closed."""
        with self._forgiving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Catch a broken pipe within a `with`, and send all later output to the null device."""
        try:
            yield
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
