"""Finished passes on disk. Each is a folder that appears whole, with partial sums by range of features."""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.io.files import flush, staged, write_json, writing
from invariscope.store.records import Arrays

_ROWS_AT_ONCE = 512


class Range(NamedTuple):
    measure: str
    layer: str
    features: str
    start: int
    stop: int


class PassStore:
    """One model's passes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def new_pass(self) -> Iterator[Callable[[Range, Mapping[str, NDArray[Any]]], None]]:
        ranges: list[Range] = []

        def save(which: Range, arrays: Mapping[str, NDArray[Any]]) -> None:
            for name, array in arrays.items():
                np.save(staging / f"{len(ranges)}-{name}.npy", array)
            ranges.append(which)

        with writing(self.folder), staged(self.folder / "partial") as staging:
            yield save
            write_json(staging / "ranges.json", ranges)
            flush(staging)
            staging.rename(self.folder / f"pass-{secrets.token_hex(6)}")
        self.__dict__.pop("_saved", None)

    def done(self) -> list[Range]:
        return list(self._saved)

    def total(self, measure: str, layer: str, features: str, width: int) -> Arrays:
        """The partial sums, with their `products` added up over all ranges."""
        ranges = sorted(which for which in self._saved if which[:3] == (measure, layer, features))
        if [0, *(which.stop for which in ranges)] != [*(which.start for which in ranges), width]:
            raise RuntimeError(f"The passes in {self.folder} do not cover each of {layer}'s features once.")
        first, *others = (self._saved[which] for which in ranges)
        sums = {path.stem.partition("-")[2]: np.load(path) for path in first.parent.glob(f"{first.name}-*.npy")}
        for stem in others:  # mapped anew for each strip, so that no second matrix is resident
            for start in range(0, len(sums["products"]), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                sums["products"][rows] += np.load(f"{stem}-products.npy", mmap_mode="r")[rows]
        return sums

    @cached_property
    def _saved(self) -> dict[Range, Path]:
        return {
            Range(*which): index.with_name(str(position))
            for index in self.folder.glob("pass-*/ranges.json")
            for position, which in enumerate(json.loads(index.read_bytes()))
        }
