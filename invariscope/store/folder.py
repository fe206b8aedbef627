"""A run's folder: who may write in it, what it keeps while unfinished, and how it becomes finished."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

import filelock

from invariscope.errors import InputError, blaming, notify, some
from invariscope.io.digests import checksum
from invariscope.io.files import ALONE, check_writable, keep_changed, move_out, staged, tidy, write_json, writing
from invariscope.store.identity import Identity, differences
from invariscope.store.passes import PassStore

UNFINISHED = "unfinished"
_OURS = ("stimuli.csv", "results.h5", "config.yaml", "figures", "logs", "report.html", UNFINISHED)
ANALYSES = ("compare.json", "encode.json", "decode.json", ALONE)
"""Each shows that a folder is an analysis's."""
_ELSEWHERE = "Choose another --out."


class RunFolder:
    """Use it in a `with`, which lets go of its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._work = path / UNFINISHED
        self._identity = self._work / "identity.json"
        self._staging = self._work / "staging"
        self._spoiled = False
        self._lock = filelock.FileLock(self._work / "lock", blocking=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock.is_locked:
            self._lock.release(force=True)
            if (self.path / "run.json").exists():
                self._remove_work()

    def check_usable(self, tables: Iterable[str]) -> None:
        """What can be known before any model is loaded."""
        with writing(self.path):
            tidy(self.path)
            if (self.path / "run.json").exists():
                return
        check_writable(self.path)
        self._refuse_analysis()
        ours = self._identity.exists() or (self._work / "lock").exists() or any(self._work.glob("model-*"))
        names = [*(f"{table}.csv" for table in tables), *_OURS]
        if not ours and (taken := [name for name in names if (self.path / name).exists()]):
            raise InputError(
                f"--out: {self.path} has no run.json, and holds {some(taken)}, which a run would overwrite. "
                f"{_ELSEWHERE}"
            )

    def holds_finished(self, identity: Identity) -> bool:
        """Refuses another run's folder, finished or not, and locks one that has passes to go on from."""
        if self._work.is_dir():
            self._acquire()
        if (self.path / "run.json").exists():
            with blaming(f"--out: {self.path} holds a run.json that is damaged, or not a run's", _ELSEWHERE):
                info = json.loads((self.path / "run.json").read_bytes())
                self._refuse_changes(info["identity"], identity, "another")
            self._spoiled = not is_whole(self.path, "results.h5", info)
            if self._spoiled:
                notify(f"{self.path / 'results.h5'} is damaged or missing, so the run is computed again.")
            return not self._spoiled
        saved = {}
        with suppress(OSError, ValueError, TypeError):  # each pass says too whose it is
            saved = dict(json.loads(self._identity.read_bytes()))
        if saved and any(self._work.glob("model-*/pass-*")):  # else there is nothing to lose
            if "the format" in saved:
                raise InputError(
                    f"{self.path} holds a run that an earlier release left unfinished, whose passes this one cannot "
                    f"read.\nFinish it with that release, delete {self._work}, or choose another --out."
                )
            self._refuse_changes(saved, identity, "another, unfinished")
        return False

    def claim(self, identity: Identity) -> None:
        """Make the folder this run's."""
        if not self._lock.is_locked:
            self._acquire()
            if any(self._work.glob("model-*")) or (self.path / "run.json").exists() > self._spoiled:
                raise InputError(f"Another run has just written in {self.path}. {_ELSEWHERE}")
        self._refuse_analysis()
        with writing(self.path), staged(self._staging) as staging:
            write_json(staging / self._identity.name, identity)
            move_out(staging, self._work)
            if (record := self.path / "run.json").exists():
                for name in drawn_logs(json.loads(record.read_bytes())):
                    (self.path / name).unlink(missing_ok=True)
                record.unlink()

    def check_room(self, needed: int) -> None:
        if (free := shutil.disk_usage(self.path).free) < needed:
            raise InputError(
                f"This run needs {needed / 1e6:,.1f} MB in {self.path}, and {free / 1e6:,.1f} MB are free.\n"
                "Make room, choose another --out, or leave correlation out of --measures."
            )

    def passes(self, model: int, identity: Identity) -> PassStore:
        return PassStore(self._work / f"model-{model}", identity)

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Yields the place to write the results. They move into the folder together, run.json last."""
        with writing(self.path), staged(self._staging) as staging:
            yield staging
            keep_changed(staging, self.path)
            move_out(staging, self.path, last="run.json")

    def _remove_work(self) -> None:
        """Remove the passes and the lock, and their folder unless the user has put something in it."""
        for folder in (self._staging, *self._work.glob("model-[0-9]*")):
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for file in (self._identity, self._work / "lock"):
                file.unlink(missing_ok=True)
            self._work.rmdir()

    def _acquire(self) -> None:
        with writing(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(f"Another run is writing in {self.path}. Wait for it. {_ELSEWHERE}") from None

    def _refuse_analysis(self) -> None:
        if any((self.path / name).exists() for name in ANALYSES):
            raise InputError(f"--out: {self.path} holds an analysis, whose report a run would replace. {_ELSEWHERE}")

    def _refuse_changes(self, saved: Identity, identity: Identity, which: str) -> None:
        if changes := differences(saved, identity):
            raise InputError(f"{self.path} holds {which} run. It differs in: {'; '.join(changes[:4])}.\n{_ELSEWHERE}")


def drawn_logs(info: Mapping[str, Any]) -> list[str]:
    """List the files in logs/ that the run with this run.json wrote. Any others are the user's."""
    return [name for name in info.get("drawn", ()) if PurePosixPath(name).parent.parts == ("logs",)]


def seal_of(path: Path) -> dict[str, int]:
    """What run.json notes of a file, under `files`."""
    return {"bytes": path.stat().st_size, "crc32": checksum(path)}


def is_whole(folder: Path, name: str, info: Mapping[str, Any], most: float = math.inf) -> bool:
    """Whether a file is as it was written. Past `most` bytes only its size counts, and in format 1 that it has one."""
    path, seal = folder / name, info.get("files", {}).get(name)
    if not path.is_file() or seal is None:
        return path.is_file() and path.stat().st_size > 0
    return bool(path.stat().st_size == seal["bytes"] and (seal["bytes"] > most or seal_of(path) == seal))
