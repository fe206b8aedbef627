"""The results of an analysis's finished layers, so that the same command can go on from them after it was killed."""

import io
import pickle
import shutil
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from invariscope.store.parts import PartStore

LAYER_RESULTS = ".finished-layers"
"""The name of their folder within the analysis's."""
Label = Sequence[str]
"""Names one result: the step of the analysis, and the layer."""
_OF_NUMPY = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class LayerResults:
    """Saves and finds results that consist of numbers, arrays, containers, and records of some named classes.

    Args:
        folder: the analysis's folder.
        identify: gives a digest of all that the results depend on. Each analysis has a place of its own.
    """

    def __init__(self, folder: Path, identify: Callable[[], str]) -> None:
        self._folder = folder / LAYER_RESULTS
        self._identify = identify
        self._had_results = self._folder.is_dir()

    @cached_property
    def _store(self) -> PartStore:
        """The parts of this very analysis."""
        identity = self._identify()
        return PartStore(self._folder / identity[:16], {"analysis": identity})

    @cached_property
    def _earlier(self) -> dict[tuple[str, ...], Path]:
        """The file of each result that an earlier command has left."""
        entries = self._store.entries() if self._had_results else []
        return {tuple(entry.label): entry.files["result"] for entry in entries}

    def has(self, label: Label) -> bool:
        return tuple(label) in self._earlier

    def load(self, label: Label, classes: Collection[type]) -> Any:
        """Read a result. The file can make nothing but arrays and these classes, so it cannot run any code."""
        allowed = _OF_NUMPY | {(each.__module__, each.__qualname__) for each in classes}

        class Reader(pickle.Unpickler):
            """Refuses to look up any name that is not allowed."""

            def find_class(self, module: str, name: str) -> Any:
                """Refuse any class that a result does not hold, so that a file can run no code."""
                if (module, name) not in allowed:
                    raise pickle.UnpicklingError(f"{module}.{name} is no part of a result")
                return super().find_class(module, name)

        return Reader(io.BytesIO(np.load(self._earlier[tuple(label)]))).load()

    def save(self, results: Sequence[tuple[Label, Any]]) -> None:
        """Save some results together."""
        with self._store.new_part() as save:
            for label, result in results:
                save(list(label), {"result": np.frombuffer(pickle.dumps(result, 5), np.uint8)})

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
