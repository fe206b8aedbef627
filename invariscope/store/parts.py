"""The finished parts of a job that is still under way, so that a killed command loses only the part in hand.

Each part is a folder of arrays with a checksum for each file, and says whose it is. So it need not be forced to the
disk: what a power cut spoils is found, and done again.
"""

import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import notify
from invariscope.io.digests import checksum, digest
from invariscope.io.safe_writing import as_write_error, scratch_directory, write_json
from invariscope.store.identity import Identity, changed_values

Save = Callable[[Any, Mapping[str, NDArray[Any]]], None]
"""Takes a label, which is anything that JSON can hold, and the arrays to save under it."""
PART_PATTERN = "pass-*"


class Entry(NamedTuple):
    """Some named arrays that were saved under one label."""

    label: Any
    files: dict[str, Path]


class PartStore:
    """A folder of parts that belong to one identity. A part that is damaged, or belongs to another, is removed."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        self.folder = folder
        self.identity = identity
        self._entries: list[Entry] | None = None

    @contextmanager
    def new_part(self) -> Iterator[Save]:
        """Yield a function that saves arrays under a label. They all count as saved once the block ends, or none."""
        labels: list[Any] = []

        def save(label: Any, arrays: Mapping[str, NDArray[Any]]) -> None:
            """Write some named arrays into the unfinished part, and note their label."""
            for name, array in arrays.items():
                np.save(staging / f"{len(labels)}-{name}.npy", array)
            labels.append(label)

        with as_write_error(self.folder), scratch_directory(self.folder / "partial") as staging:
            yield save
            record = {"identity": self.identity, "labels": labels, "seal": self._digest(staging, labels)}
            write_json(staging / "part.json", record)
            staging.rename(self.folder / PART_PATTERN.replace("*", secrets.token_hex(6)))
        self._entries = None

    def entries(self) -> list[Entry]:
        """List what the whole parts hold. Their files are checked on the first call."""
        if self._entries is None:
            self._entries = []
            for folder in sorted(self.folder.glob(PART_PATTERN)):
                found = self._entries_in(folder)
                if found and not any(self._repeats(new.label, old.label) for new in found for old in self._entries):
                    self._entries += found
                else:
                    notify(f"{folder} is damaged, a copy or another run's, and is not used.")
                    shutil.rmtree(folder, ignore_errors=True)
        return self._entries

    def _repeats(self, label: Any, other: Any) -> bool:
        """Say whether two labels cover some of the same work, which must then not count twice."""
        return bool(label == other)

    def _entries_in(self, folder: Path) -> list[Entry]:
        """Read one part's entries. There are none if the part cannot be shown to be whole and this job's."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads((folder / "part.json").read_bytes())
            is_whole = record["seal"] == self._digest(folder, record["labels"])
            if is_whole and not changed_values(record["identity"], self.identity):
                return [
                    Entry(label, {path.stem.partition("-")[2]: path for path in folder.glob(f"{position}-*.npy")})
                    for position, label in enumerate(record["labels"])
                ]
        return []

    def _digest(self, folder: Path, labels: list[Any]) -> str:
        """Digest a part's place, its labels and the checksums of its files."""
        files = {path.name: checksum(path) for path in sorted(folder.glob("[0-9]*.npy"))}
        return digest([json.dumps([self.folder.name, labels, files]).encode()])
