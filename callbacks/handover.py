"""Results on their way back from a process that Lightning forked or spawned."""

import os
import pickle
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class Handover(Generic[T]):
    """Under `ddp_spawn` and `ddp_notebook` a callback works on a copy of itself, which Lightning throws away."""

    def __init__(self, value: T) -> None:
        self._value, self._owner = value, os.getpid()
        self._file = Path(tempfile.mkdtemp(prefix="invariscope-"), "results")
        weakref.finalize(self, _remove, self._file.parent, self._owner)

    @property
    def value(self) -> T:
        self._collect()
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        self._collect()
        self._value = value

    def hand_over(self) -> None:
        if os.getpid() != self._owner and self._file.parent.is_dir():
            self._file.with_suffix(".new").write_bytes(pickle.dumps(self._value))
            self._file.with_suffix(".new").replace(self._file)

    def _collect(self) -> None:
        """A new copy reads it too, in case the owner has not looked since the last."""
        if self._file.exists() and vars(self).get("_reader") != os.getpid():
            self._value = pickle.loads(self._file.read_bytes())
            if os.getpid() == self._owner:
                self._file.unlink()
        if os.getpid() != self._owner:
            self._reader = os.getpid()


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
