"""A run's folder: who may write in it, what it keeps while unfinished, and how it becomes finished."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import filelock
import yaml

from invariscope.errors import InputError, blaming, some
from invariscope.io.files import check_writable, move_out, staged, write_json, writing
from invariscope.store.identity import Identity, differences
from invariscope.store.passes import PassStore

UNFINISHED = "unfinished"
_OURS = ("stimuli.csv", "results.h5", "config.yaml", "figures", "logs", "report.html", "compare.json", UNFINISHED)
_ELSEWHERE = "Choose another --out."


class RunFolder:
    """Use it in a `with`, which lets go of its lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._work = path / UNFINISHED
        self._identity = self._work / "identity.json"
        self._staging = self._work / "staging"
        self._lock = filelock.FileLock(self._work / "lock", blocking=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._lock.is_locked:
            self._lock.release(force=True)
            if (self.path / "run.json").exists():
                shutil.rmtree(self._work, ignore_errors=True)

    def check_usable(self, tables: Iterable[str]) -> None:
        """What can be known before any model is loaded."""
        with writing(self.path):
            if (self.path / "run.json").exists():
                return
        check_writable(self.path)
        ours = self._identity.exists() or (self._work / "lock").exists()
        names = [*(f"{table}.csv" for table in tables), *_OURS]
        if not ours and (taken := [name for name in names if (self.path / name).exists()]):
            raise InputError(f"--out: {self.path} holds {some(taken)}, which a run would overwrite. {_ELSEWHERE}")

    def holds_finished(self, identity: Identity) -> bool:
        """Refuses another run's folder, finished or not, and locks one that has passes to go on from."""
        if self._work.is_dir():
            self._acquire()
        if (self.path / "run.json").exists():
            with blaming(f"--out: {self.path} holds a run.json that is not a run's", _ELSEWHERE):
                self._refuse_changes(json.loads((self.path / "run.json").read_bytes())["identity"], identity, "another")
            return True
        if self._identity.exists() and any(self._work.glob("model-*/pass-*")):  # else there is nothing to lose
            saved = json.loads(self._identity.read_bytes())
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
            if any(self._work.glob("model-*")) or (self.path / "run.json").exists():
                raise InputError(f"Another run has just written in {self.path}. {_ELSEWHERE}")
        with writing(self.path), staged(self._staging) as staging:
            write_json(staging / self._identity.name, identity)
            move_out(staging, self._work)

    def check_room(self, needed: int) -> None:
        if (free := shutil.disk_usage(self.path).free) < needed:
            raise InputError(
                f"This run needs {needed / 1e6:,.1f} MB in {self.path}, and {free / 1e6:,.1f} MB are free.\n"
                "Make room, choose another --out, or leave correlation out of --measures."
            )

    def passes(self, model: int) -> PassStore:
        return PassStore(self._work / f"model-{model}")

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Yields the place to write the results. They move into the folder together, run.json last."""
        with writing(self.path), staged(self._staging) as staging:
            yield staging
            move_out(staging, self.path, last="run.json")

    def describe(self, config: Mapping[str, Any], info: Mapping[str, Any]) -> None:
        plain = json.loads(json.dumps(config, default=str))
        text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None)
        (self._staging / "config.yaml").write_text(text, encoding="utf-8")
        write_json(self._staging / "run.json", info)

    def _acquire(self) -> None:
        with writing(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise InputError(f"Another run is writing in {self.path}. Wait for it. {_ELSEWHERE}") from None

    def _refuse_changes(self, saved: Identity, identity: Identity, which: str) -> None:
        if changes := differences(saved, identity):
            raise InputError(f"{self.path} holds {which} run. It differs in: {'; '.join(changes[:4])}.\n{_ELSEWHERE}")
