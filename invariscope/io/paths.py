"""Paths as a result's files keep them. What was typed as a relative path is saved relative to the result's folder.

A project can then be moved or published whole. A saved relative path always begins with `./` or `../`.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_PATH_KEYS = ("stimuli", "labels", "classes", "transforms", "model", "weights", "checkpoint")
_RELATIVE = re.compile(r"(hf/)?(\.\.?/.*?)(:\w+)?", re.DOTALL)
"""A saved relative path, which may stand in `hf/FOLDER` or `FILE.py:FUNCTION`."""


def relative_to(path: Path, folder: Path) -> str:
    """Spell an absolute path from a folder. On Windows, a path on another drive stays as it is."""
    # The system resolves `..` from where a link leads, so links on that part of the way are followed first.
    path = Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path
    with suppress(ValueError):
        text = Path(os.path.relpath(path, os.path.realpath(folder))).as_posix()
        return f"{text}/" if Path(text).name in ("", "..") else text if text.startswith("../") else f"./{text}"
    return str(path)


def is_typed_relative(path: Path) -> bool:
    """Say whether a path is relative, or was before `absolute` put the working folder in front of it."""
    return not path.expanduser().is_absolute() or Path.cwd() in (path, *path.parents)


def as_saved(options: Any, typed_relative: Collection[Path], folder: Path) -> Any:
    """Make the paths in some nested options relative to a result's folder, if they were typed as relative ones."""
    spellings = {str(path): relative_to(path, folder) for path in typed_relative}
    pattern = re.compile(rf"(^|(?<=^hf/))({'|'.join(map(re.escape, spellings)) or '(?!)'})(?=$|:\w+$)")
    return _with_paths(options, lambda text: pattern.sub(lambda found: spellings[found[2]], text))


def as_typed_here(options: Any, folder: Path) -> Any:
    """Spell the relative paths in a result's saved options from the working folder, as a user would type them."""

    def from_here(text: str) -> str:
        """Respell one saved path. Anything else stays."""
        if not (found := _RELATIVE.fullmatch(text)):
            return text
        path = Path(os.path.normpath(Path(os.path.realpath(folder), found[2])))
        return f"{found[1] or ''}{relative_to(path, Path.cwd())}{found[3] or ''}"

    return _with_paths(options, from_here)


def without_working_folder(text: str) -> str:
    """Take the working folder off the start of each path in a message that is to be saved."""
    here = str(Path.cwd())
    return re.sub(rf"(?<![\w/]){re.escape(here + os.sep)}", "", text) if len(Path(here).parts) > 1 else text


def without_folders_of(paths: Collection[Path], text: str) -> str:
    """Shorten each of these paths to its last name, wherever it stands in a message that is to be saved."""
    for path in sorted(paths, key=lambda path: -len(str(path))):
        text = text.replace(str(path), path.name)
    return text


def _with_paths(value: Any, respell: Callable[[str], str], is_path: bool = False) -> Any:
    """Copy some nested options, and respell each text that stands where a path may."""
    if isinstance(value, Mapping):
        return {
            key: inner
            if key == "args"
            else _with_paths(inner, respell, key in _PATH_KEYS and _may_name_files(key, inner))
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_with_paths(inner, respell, is_path) for inner in value]
    return respell(str(value)) if is_path and isinstance(value, str | Path) else value


def _may_name_files(key: str, value: Any) -> bool:
    """Say whether an option's value may name files. A list of labels is the labels themselves."""
    return key != "labels" or not isinstance(value, list)
