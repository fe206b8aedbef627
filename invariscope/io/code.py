"""A function in a Python file of the user's."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from invariscope.errors import InputError, as_input_error, nearest


@contextmanager
def users_function(flag: str, name: str, advice: str) -> Iterator[Callable[..., Any]]:
    """Import the function that `FILE.py:FUNCTION` names. Within the `with`, it can import the file's neighbours."""
    file, _, function = name.rpartition(":")
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"{flag}: there is no file {file}.")
    found = importlib.util.spec_from_file_location(f"_invariscope_user_{path.stem}", path)
    assert found
    assert found.loader
    code = sys.modules[found.name] = importlib.util.module_from_spec(found)
    with _importing_from(path.parent), as_input_error(f"{name} failed", advice):
        found.loader.exec_module(code)
        functions = [key for key, value in vars(code).items() if callable(value)]
        if function not in functions:
            raise InputError(f"{flag}: {file} has no function {function!r}. {nearest(function, functions)}")
        yield getattr(code, function)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a folder's modules win over others of the same name within a `with`, and forget them after it."""

    def is_neighbour(name: str) -> bool:
        """Say whether importing this name could mean a module in the folder."""
        top = name.partition(".")[0]
        if top == "invariscope" or top in sys.stdlib_module_names:
            return False
        found = PathFinder.find_spec(top, [str(folder)])
        return bool(found and (found.origin or any((folder / top).glob("*.py"))))

    names = {entry.stem for entry in folder.iterdir()}

    def take_neighbours() -> dict[str, ModuleType]:
        """Remove from `sys.modules`, and return, the loaded modules whose names the folder also has."""
        loaded = [name for name in sys.modules if name.partition(".")[0] in names and is_neighbour(name)]
        return {name: sys.modules.pop(name) for name in loaded}

    path = sys.path[:]
    others = take_neighbours()
    # Run from a checkout, our own top-level `models` would win over a neighbour without an __init__.py.
    sys.path[:] = [str(folder), *(entry for entry in path if not Path(entry, "train_free_eval.py").exists())]
    try:
        yield
    finally:
        sys.path[:] = path
        take_neighbours()
        sys.modules.update(others)
