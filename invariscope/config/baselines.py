"""How the names after `--baselines` and `--beyond` are spelled."""

from pathlib import Path
from typing import NamedTuple, Self

_OF_COLUMNS = ("labels", "numbers")
_OF_FILES = ("features", "distance", "similarity")


class BaselineName(NamedTuple):
    """A column or a file, and how it is to be read."""

    source: str
    reading: str
    """What followed the last colon, or else nothing."""

    @classmethod
    def of(cls, typed: str) -> Self:
        """Split off a known reading.

        >>> BaselineName.of("size:Numbers"), BaselineName.of("C:/gabor.npy")
        (BaselineName(source='size', reading='numbers'), BaselineName(source='C:/gabor.npy', reading=''))
        """
        source, _, reading = typed.rpartition(":")
        return (
            cls(source, reading.lower()) if source and reading.lower() in (*_OF_COLUMNS, *_OF_FILES) else cls(typed, "")
        )

    @property
    def file(self) -> Path | None:
        """The file that it names, if there is one."""
        try:
            path = Path(self.source).expanduser()
            return path if self.reading not in _OF_COLUMNS and path.is_file() else None
        except (OSError, RuntimeError):  # such as a name that is too long for a file's
            return None
