"""A job's folder: who may write in it, what it keeps while unfinished, and how it becomes finished."""

import json
import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

import filelock

from invariscope.errors import InputError, as_input_error, notify, some
from invariscope.io.digests import checksum
from invariscope.io.safe_writing import (
    ALONE,
    Owner,
    as_write_error,
    check_writable,
    flush,
    move_out,
    remove_leftovers,
    replacing,
    scratch_directory,
    write_json,
)
from invariscope.store.identity import Identity, changed_values
from invariscope.store.older import is_older_identity
from invariscope.store.parts import PART_PATTERN

UNFINISHED = "unfinished"
RESULTS = "results.h5"
TABLES = "tables.h5"
CHARTS = "charts.json.gz"
_ELSEWHERE = "Choose another --out."
_PARTS = "model-"
"""Begins the name of each folder of saved parts."""

Compare = Callable[[Identity, Identity], list[str]]
"""Says in words how a stored identity differs from the wanted one."""


class JobFolder:
    """The folder of one job, such as a run. Use it in a `with`, which lets go of its lock.

    Until the job is finished, its saved parts lie in `unfinished/`. Its record, `JOB.json`, appears last of all.
    """

    def __init__(self, path: Path, job: str) -> None:
        self.path = path
        self.job = job
        self.record = path / f"{job}.json"
        self._work = path / UNFINISHED
        self._identity = self._work / "identity.json"
        self._staging = self._work / "staging"
        self._replaces_record = False
        self._is_extending = False
        self._lock = filelock.FileLock(self._work / "lock", blocking=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock.is_locked:
            self._lock.release(force=True)
            if self.record.exists() and not self._is_extending:
                self._remove_work()

    def check_usable(self, file_names: Iterable[str]) -> None:
        """Refuse a folder in which writing these files would replace another's. This needs no model to be loaded."""
        with as_write_error(self.path):
            remove_leftovers(self.path)
            if self.record.exists():
                return
        check_writable(self.path)
        self._refuse_other_results()
        was_started = self._identity.exists() or (self._work / "lock").exists() or self._has_parts()
        names = [*file_names, "figures", "report.html", UNFINISHED]
        if not was_started and (taken := [name for name in names if (self.path / name).exists()]):
            raise InputError(
                f"--out: {self.path} has no {self.record.name}, and holds {some(taken)}, which a run would overwrite. "
                f"{_ELSEWHERE}"
            )

    def holds_finished(
        self, identity: Identity, compare: Compare = changed_values, essential: Sequence[str] = ()
    ) -> bool:
        """Say whether this very job is finished here. Refuse the folder of any other, finished or not.

        A folder with saved parts to go on from is locked. If one of the `essential` files is damaged, the job counts
        as not finished, and is done again.
        """
        if self._work.is_dir():
            self._acquire()
        if not self.record.exists():
            self._check_unfinished(identity, compare)
            return False
        with as_input_error(
            f"--out: {self.path} holds a {self.record.name} that is damaged, or not a run's", _ELSEWHERE
        ):
            record = read_record(self.path, self.record.name)
            self._refuse_changes(compare(record["identity"], identity), "another")
        damaged = [name for name in essential if not is_whole(self.path, name, record)]
        for name in damaged:
            notify(f"{self.path / name} is damaged or missing, so the run is computed again.")
        self._replaces_record = bool(damaged)
        return not damaged

    def lock_finished(self) -> dict[str, Any]:
        """Lock the folder of a finished job that is to be extended, and return its record."""
        self._acquire()
        record = read_record(self.path, self.record.name)
        # A refused command must not remove an earlier extension's parts, unless that one's results are published.
        is_published = False
        with suppress(OSError, ValueError):
            is_published = json.loads(self._identity.read_bytes()) == record["identity"]
        self._is_extending = self._has_parts() and not is_published
        return record

    def claim(self, identity: Identity, extends: bool = False) -> None:
        """Lock the folder, and note in it whose it is. A job that `extends` the finished one leaves its record."""
        self._is_extending = extends
        if not self._lock.is_locked:
            self._acquire()
            if self._has_parts() or (self.record.exists() and not self._replaces_record):
                raise InputError(f"Another run has just written in {self.path}. {_ELSEWHERE}")
        self._refuse_other_results()
        with as_write_error(self.path), scratch_directory(self._staging) as staging:
            write_json(staging / self._identity.name, identity)
            move_out(staging, self._work, replacing)
            if self.record.exists() and not extends:
                for name in drawn_logs(json.loads(self.record.read_bytes())):
                    (self.path / name).unlink(missing_ok=True)
                self.record.unlink()

    def check_room(self, needed_bytes: int, advice: str = "") -> None:
        """Refuse to start if the disk has less than that free. `advice` says how to need less."""
        if (free := shutil.disk_usage(self.path).free) < needed_bytes:
            raise InputError(
                f"This run needs {needed_bytes / 1e6:,.1f} MB in {self.path}, and {free / 1e6:,.1f} MB are free.\n"
                f"Make room, or choose another --out. {advice}".strip()
            )

    def parts_folder(self, model: int) -> Path:
        """Give the place for the saved parts of the model with that number, for a `PartStore`."""
        return self._work / f"{_PARTS}{model}"

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Yield the place in which to write the results. They move into the folder together, the record last."""
        with as_write_error(self.path), scratch_directory(self._staging) as staging:
            yield staging
            owner = self._owner()
            if self._is_extending:
                self._switch_results(staging)
            move_out(staging, self.path, owner, last=self.record.name)
        self._is_extending = False

    def _owner(self) -> Owner:
        """Make the owner of the job's files.

        The folder is the job's own, so a changed file is kept, and never refused.
        """
        record = read_record(self.path, self.record.name) if self._is_extending else {}
        ours = {name for name in record.get("files", ()) if name != RESULTS and is_whole(self.path, name, record)}
        ours |= {RESULTS, TABLES, CHARTS, self.record.name}
        return lambda path: "replace" if path.relative_to(self.path).as_posix() in ours else "keep"

    def _switch_results(self, staging: Path) -> None:
        """Replace a finished run's results.h5 in such a way that the run opens whole, whenever this is killed.

        The record and results.h5 cannot be replaced in one step. So the old record first gets the new one under the key
        `next`, and `read_record` takes whichever of the two fits the results.h5 that it finds.
        """
        record = read_record(self.path, self.record.name)
        both = self._work / self.record.name
        write_json(both, record | {"next": json.loads((staging / self.record.name).read_bytes())})
        flush(self._work)
        both.replace(self.record)
        (staging / RESULTS).replace(self.path / RESULTS)

    def _check_unfinished(self, identity: Identity, compare: Compare) -> None:
        """Refuse a folder whose saved parts belong to another job, since going on would lose them."""
        if not any(self._work.glob(f"{_PARTS}*/{PART_PATTERN}")):
            return
        changes: list[str] = []
        with suppress(OSError, json.JSONDecodeError, UnicodeError, LookupError, TypeError):  # each part says so too
            saved = json.loads(self._identity.read_bytes())
            if is_older_identity(saved):
                raise InputError(
                    f"{self.path} holds a run that an earlier release left unfinished, whose passes this one cannot "
                    f"read.\nFinish it with that release, delete {self._work}, or choose another --out."
                )
            changes = compare(saved, identity)
        self._refuse_changes(changes, "another, unfinished")

    def _has_parts(self) -> bool:
        return any(self._work.glob(f"{_PARTS}*"))

    def _remove_work(self) -> None:
        """Remove the saved parts and the lock, and their folder unless the user has put something in it."""
        for folder in (self._staging, *self._work.glob(f"{_PARTS}[0-9]*")):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for file in (self._identity, self._work / self.record.name, self._work / "lock"):
                file.unlink(missing_ok=True)
            self._work.rmdir()

    def _acquire(self) -> None:
        """Take the folder's lock, or refuse if another process has it."""
        with as_write_error(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(f"Another run is writing in {self.path}. Wait for it. {_ELSEWHERE}") from None

    def _refuse_other_results(self) -> None:
        """Refuse a folder that another command has written, or is writing."""
        if others := [name for name in signs_of_results(self.path) if name not in (self.record.name, UNFINISHED)]:
            what = "a run" if "run.json" in others else "an analysis"
            raise InputError(f"--out: {self.path} holds {what}, whose report this would replace. {_ELSEWHERE}")

    def _refuse_changes(self, changes: Sequence[str], which: str) -> None:
        """Refuse the folder if its job differs from the wanted one, and name the first few differences."""
        if changes:
            raise InputError(f"{self.path} holds {which} run. It differs in: {'; '.join(changes[:4])}.\n{_ELSEWHERE}")


def read_record(folder: Path, name: str = "run.json") -> dict[str, Any]:
    """Read a finished job's record. If an extension was killed as it published, take the one for its results."""
    record: dict[str, Any] = json.loads((folder / name).read_bytes())
    following: dict[str, Any] | None = record.pop("next", None)
    return following if following and is_whole(folder, RESULTS, following) else record


def signs_of_results(folder: Path) -> list[str]:
    """Name the entries of a folder which show that some command has put its results there, or is doing so."""
    records = [path.name for path in sorted(folder.glob("*.json")) if path.name == "run.json" or _is_record(path)]
    return records + [name for name in (UNFINISHED, ALONE) if (folder / name).exists()]


def _is_record(path: Path) -> bool:
    """Say whether a JSON file is a command's record. Each of those begins with its format's version."""
    with suppress(OSError), path.open("rb") as file:
        return bool(re.match(rb'\{\s*"format_version"', file.read(64)))
    return False


def drawn_logs(record: Mapping[str, Any]) -> list[str]:
    """List the files in logs/ that the job with this record wrote. Any others are the user's."""
    drawn = [*record.get("drawn", ()), *record.get("outdated", ())]
    return [name for name in drawn if PurePosixPath(name).parent.parts == ("logs",)]


def size_and_checksum(path: Path) -> dict[str, int]:
    """Give the size and the checksum of a file, as a record notes them under `files`."""
    return {"bytes": path.stat().st_size, "crc32": checksum(path)}


def is_whole(folder: Path, name: str, record: Mapping[str, Any], most_bytes: float = math.inf) -> bool:
    """Say whether a file is as it was written.

    Of a file larger than `most_bytes` only the size is checked. Format 1 noted nothing, so there it must not be empty.
    """
    path = folder / name
    noted = record.get("files", {}).get(name)
    if not path.is_file() or noted is None:
        return path.is_file() and path.stat().st_size > 0
    return bool(
        path.stat().st_size == noted["bytes"] and (noted["bytes"] > most_bytes or size_and_checksum(path) == noted)
    )
