"""Results on their way back from a process that Lightning forked or spawned."""

import os
import pickle
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Handover(Generic[T]):
    """Holds a value that a worker process can hand back to the process that made this object.

    Under `ddp_spawn` and `ddp_notebook` a callback works on a copy of itself, which Lightning throws away. So the copy
    writes its value to a temporary file, and the original reads it from there.
    """

    def __init__(self, value: T) -> None:
        self._value = value
        self._take_ownership()

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy the latest value."""
        self._collect()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keep a worker's copy tied to its original. Any other copy, such as a user's, gets a file of its own."""
        vars(self).update(state)
        if os.getpid() == self._owner or not self._file.parent.is_dir():
            self._take_ownership()

    def _take_ownership(self) -> None:
        """Make this process the one that values come back to, through a new folder that lasts as long as the object."""
        self._owner = os.getpid()
        self._file = Path(tempfile.mkdtemp(prefix="invariscope-"), "results")
        weakref.finalize(self, _remove, self._file.parent, self._owner)

    @property
    def value(self) -> T:
        """The latest value, whichever process set it."""
        self._collect()
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        self._collect()
        self._value = value

    def hand_over(self) -> None:
        """Write the value to the file if this is a worker's copy. In the original process, do nothing."""
        if os.getpid() != self._owner and self._file.parent.is_dir():
            self._file.with_suffix(".new").write_bytes(pickle.dumps(self._value))
            self._file.with_suffix(".new").replace(self._file)

    def _collect(self) -> None:
        """Read a value that a worker has handed over. A new worker reads it too, in case the owner has not yet."""
        if self._file.exists() and vars(self).get("_reader") != os.getpid():
            self._value = pickle.loads(self._file.read_bytes())
            if os.getpid() == self._owner:
                self._file.unlink()
        if os.getpid() != self._owner:
            self._reader = os.getpid()


def _remove(folder: Path, owner: int) -> None:
    """Delete the temporary folder, but only from the process that made it."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
