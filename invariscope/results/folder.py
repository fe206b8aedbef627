"""A run's folder: who may write in it, what it keeps while unfinished, and how it becomes finished."""

import json
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from invariscope.errors import InputError, some
from invariscope.results.files import check_writable, move_out, staged, write_json, writing
from invariscope.results.progress import PassStore

UNFINISHED = "unfinished"
_OURS = (
    *("invariance.csv", "pairs.csv", "variance.csv", "stimuli.csv", "results.h5"),
    *("config.yaml", "figures", "logs", "report.html", "compare.json", UNFINISHED),
)
_ELSEWHERE = "Choose another --out."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._work = path / UNFINISHED
        self._identity = self._work / "identity.json"
        self._staging = self._work / "staging"

    def check_usable(self) -> None:
        """What can be known before any model is loaded."""
        with writing(self.path):
            if (self.path / "run.json").exists():
                return
        check_writable(self.path)
        ours = self._identity.exists() or (self._work / "lock").exists()
        if not ours and (taken := [name for name in _OURS if (self.path / name).exists()]):
            raise InputError(f"--out: {self.path} holds {some(taken)}, which a run would overwrite. {_ELSEWHERE}")

    @contextmanager
    def claimed(self, identity: Mapping[str, Any]) -> Iterator[bool]:
        """Hold the folder for this run. Yields False if it holds this very run, finished."""
        identity = json.loads(json.dumps(identity))
        if self._is_finished(identity):
            yield False
            return
        lock = filelock.FileLock(self._work / "lock", blocking=False)
        with writing(self.path):
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(
                    f"Another run is writing in {self.path}. Wait for it, or choose another --out."
                ) from None
        try:
            finished = self._is_finished(identity)
            if not finished:
                self._adopt(identity)
            yield not finished
        finally:
            lock.release()
            if (self.path / "run.json").exists():
                shutil.rmtree(self._work, ignore_errors=True)

    def check_room(self, needed: int) -> None:
        kept = sum(path.stat().st_size for path in self._work.rglob("*.npy"))
        if (free := shutil.disk_usage(self.path).free) < needed - kept:
            raise InputError(
                f"This run needs {(needed - kept) / 1e6:,.1f} MB in {self.path}, and {free / 1e6:,.1f} MB are free.\n"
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

    def _is_finished(self, identity: Mapping[str, Any]) -> bool:
        if not (self.path / "run.json").exists():
            return False
        try:
            saved = json.loads((self.path / "run.json").read_bytes())["identity"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"--out: {self.path} holds a run.json that is not a run's. {_ELSEWHERE}") from None
        self._refuse_changes(saved, identity, "another run")
        return True

    def _adopt(self, identity: Mapping[str, Any]) -> None:
        """An attempt that finished no pass has nothing to lose."""
        if self._identity.exists() and any(self._work.glob("model-*/pass-*")):
            self._refuse_changes(json.loads(self._identity.read_bytes()), identity, "another, unfinished run")
            return
        with writing(self.path), staged(self._staging) as staging:
            write_json(staging / self._identity.name, identity)
            move_out(staging, self._work)

    def _refuse_changes(self, saved: Mapping[str, Any], identity: Mapping[str, Any], what: str) -> None:
        changes = [
            name + (f" ({saved[name]} there, {value} here)" if len(f"{saved[name]}{value}") < 70 else "")
            for name, value in identity.items()
            if name in saved and not _same(name, saved[name], value)
        ]
        # A new size or new weights change the response too: name it only where it is the one sign.
        causes = [change for change in changes if "test image" not in change] or changes
        if causes:
            raise InputError(f"{self.path} holds {what}. It differs in: {'; '.join(causes[:4])}.\n{_ELSEWHERE}")


def _same(name: str, saved: Any, value: Any) -> bool:
    """Another processor rounds the response to the test image differently."""
    if name.endswith("test image") and saved.keys() == value.keys():
        return all(math.isclose(saved[layer], value[layer], rel_tol=1e-4) for layer in saved)
    return bool(saved == value)
