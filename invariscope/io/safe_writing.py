"""Writing files so that they appear whole or not at all, and never replace what a user has changed."""

import filecmp
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import filelock

from invariscope.errors import InputError, notify, some

ALONE = ".staging-analysis"
"""The name of the staging folder of a writer that must have its folder to itself."""

Fate = Literal["replace", "keep", "refuse"]
"""What becomes of a file that a command would write over: it is replaced, kept as a .bak, or the command is refused."""
Owner = Callable[[Path], Fate]
"""Decides the fate of an existing file, by whether it is as invariscope wrote it, was changed since, or is foreign."""


def new_folder(parent: str) -> Path:
    """Choose the path of a new folder within `parent`, named by the time and by a few random letters.

    Two jobs that start in the same second get different names. What killed commands left in earlier ones is removed.
    """
    for earlier in Path(parent).glob("????-??-??_??-??-??_????"):
        with suppress(OSError):
            if remove_leftovers(earlier):
                earlier.rmdir()  # only if nothing else is in it
    return Path(parent, f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}").absolute()


@contextmanager
def as_write_error(path: Path) -> Iterator[None]:
    """Report a failure to write, such as a full disk, as an InputError that names this path."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).splitlines()[0]
        raise InputError(
            f"Cannot write in {path}: {cause}.\nMake room or choose another place, and run the command again."
        ) from error


def check_writable(folder: Path, flag: str = "--out") -> None:
    """Refuse a folder that could not be made or written in, and name the flag that chose it. This does not make it."""
    with as_write_error(folder):
        existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{flag}: {existing} is a file. Choose another.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{flag}: you cannot write in {existing}. Choose another.")


@contextmanager
def scratch_directory(scratch: Path) -> Iterator[Path]:
    """Yield an empty folder to write in, and remove it afterwards with whatever was not moved out of it."""
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def flush(folder: Path) -> None:
    """Force every file in a folder to the disk. One that is renamed before that can be empty after a power cut."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def make_way(staging: Path, folder: Path, owner: Owner, flag: str = "--out") -> None:
    """Guard every file that the staged ones would replace. One that is the new file, or its start, loses nothing."""
    fates: dict[Path, Fate] = {}
    for new in sorted(path for path in staging.rglob("*") if path.is_file()):
        old = folder / new.relative_to(staging)
        if old.exists() and (fate := owner(old) if old.is_file() else "refuse") != "replace" and not _begins(new, old):
            fates[old] = fate
    if foreign := [path.relative_to(folder).as_posix() for path, fate in fates.items() if fate == "refuse"]:
        raise InputError(
            f"{folder} holds {some(foreign)}, which invariscope did not write and would replace.\n"
            f"Move what is yours, or choose another {flag}."
        )
    for path in fates:
        backups = (path.with_name(f"{path.name}.{n}.bak") for n in itertools.count(1))
        kept = path.replace(next(backup for backup in backups if not backup.exists()))
        notify(f"{path} had changed, and is written again. The changed one is {kept.name}.")


def _begins(new: Path, old: Path) -> bool:
    """Say whether the new file begins with the old one. A power cut can leave zeros at a file's end."""
    if not old.is_file() or old.stat().st_size > new.stat().st_size:
        return False
    return filecmp.cmp(old, new, shallow=False) or (
        old.stat().st_size < 2**28 and new.read_bytes().startswith(old.read_bytes().rstrip(b"\0"))
    )


def move_out(staging: Path, folder: Path, owner: Owner, first: str = "", last: str = "", flag: str = "--out") -> None:
    """Make way for the staged files, and put them in their places. Tables come late, and `last` after them."""
    make_way(staging, folder, owner, flag)
    flush(staging)
    files = [path for path in staging.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: (path.name != first, path.name == last, path.suffix == ".csv")):
        target = folder / path.relative_to(staging)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


@contextmanager
def atomic_directory(
    folder: Path, owner: Owner, first: str = "", last: str = "", alone: bool = False, flag: str = "--out"
) -> Iterator[Path]:
    """Yield a place to write, whose files move into the folder only if the block ends without an error.

    The place is locked meanwhile, which tells it from one that a killed command left.

    Args:
        folder: where the files end up.
        owner: says which files there may be replaced.
        first: the name of the file that moves first, and so marks that the others are on their way.
        last: the name of the file that moves last, and so marks that all the others are there.
        alone: whether to refuse if another writer that also asked to be alone is at work in the folder.
        flag: the option that chose the folder, for a refusal.
    """
    scratch = folder / (ALONE if alone else f".staging-{secrets.token_hex(4)}")
    with as_write_error(folder):
        remove_leftovers(folder)
        with _locked(scratch) as is_free:
            if not is_free:
                raise InputError(f"Another analysis is writing in {folder}. Wait for it, or choose another --out.")
            with scratch_directory(scratch) as staging:
                yield staging
                move_out(staging, folder, owner, first, last, flag)


def remove_leftovers(folder: Path) -> bool:
    """Remove what killed commands have left in the folder, and say whether there was any."""
    names = {path.name.removesuffix(".lock") for path in folder.glob(".staging-*")}
    names = {name for name in names if name == ALONE or re.fullmatch(r"\.staging-[0-9a-f]{8}", name)}
    for name in names:
        with suppress(OSError), _locked(folder / name) as is_free:
            if is_free:
                shutil.rmtree(folder / name, ignore_errors=True)
    return bool(names)


@contextmanager
def _locked(scratch: Path) -> Iterator[bool]:
    """Take the lock of a place to write, if it is free."""
    scratch.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{scratch}.lock", blocking=False)
    with suppress(filelock.Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # Windows keeps an open file, and filelock removes it there
                Path(lock.lock_file).unlink()
            lock.release()


def replacing(path: Path) -> Fate:
    """Be the owner of files that only invariscope writes, such as a record in a folder that is known to be its own."""
    return "replace"


def state_of(file: Path | int) -> tuple[int, ...]:
    """Give what changes when a file is replaced or written. An open file is given by its descriptor."""
    status = os.stat(file)  # noqa: PTH116
    return status.st_ino, status.st_size, status.st_mtime_ns


def write_json(path: Path, value: Any) -> None:
    """Write a value as indented JSON in UTF-8. What JSON cannot hold, such as a path, is written as text."""
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False, default=str) + "\n", encoding="utf-8")
