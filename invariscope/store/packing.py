"""Nested records, arrays and pictures in one file, in which a part that occurs many times is stored once.

The file is JSON, compressed with gzip. It holds a list of `[kind, content]` pairs, of which the last is the whole. In a
content, `[position]` stands for the value of an earlier pair.
"""

import base64
import gzip
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from invariscope.io.frames import exact_table

Describe = Callable[[Any], tuple[str, Mapping[str, Any]] | bytes | None]
"""Gives a record's kind and its fields, or a picture's file. It gives None for any other value."""
Rebuild = Callable[[str, dict[str, Any]], Any]
"""Makes a record from its kind and its fields."""


def pack(whole: Any, describe: Describe) -> str:
    """Turn a value into the JSON text of the file."""
    pairs: list[tuple[str, Any]] = []
    seen: dict[int, tuple[Any, int]] = {}  # holds each object too, so that its id is not used again

    def stored(value: Any) -> Any:
        """Give a number or a text as it is. Add anything else to the pairs, and give `[position]`."""
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if id(value) not in seen:
            pairs.append(as_pair(value))
            seen[id(value)] = value, len(pairs) - 1
        return [seen[id(value)][1]]

    def as_pair(value: Any) -> tuple[str, Any]:
        """Give the kind and the content of a picture, a record, an array or a collection."""
        described = describe(value)
        if isinstance(described, bytes):
            return "picture", base64.b64encode(described).decode()
        if described or isinstance(value, Mapping):
            kind, fields = described or ("dict", value)
            return kind, {name: stored(inner) for name, inner in fields.items()}
        if isinstance(value, np.ndarray):
            array = value.astype("<f4" if value.ndim == 2 else "<f8")
            return "array", [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]
        return "list", [stored(inner) for inner in value]

    stored(whole)
    return json.dumps(pairs)


def write_packed(path: Path, text: str) -> None:
    """Compress the text that `pack` gave into a file. The same text always gives the same bytes."""
    path.write_bytes(gzip.compress(text.encode(), compresslevel=1, mtime=0))


def read_packed(path: Path, rebuild: Rebuild) -> Any:
    """Read the whole value from a file. Only `rebuild` makes records, so a file cannot name any code to run."""
    values: list[Any] = []

    def restored(value: Any) -> Any:
        """Look up a value that was stored by its position."""
        return values[value[0]] if isinstance(value, list) else value

    for kind, content in json.loads(gzip.decompress(path.read_bytes())):
        if kind == "picture":
            values.append(base64.b64decode(content))
        elif kind == "array":
            dtype, shape, data = content
            values.append(np.frombuffer(base64.b64decode(data), dtype).reshape(shape).astype(float))
        elif kind == "table":  # only analyses of format 1 have their tables here
            values.append(exact_table(content))
        elif kind == "list":
            values.append([restored(inner) for inner in content])
        else:
            fields = {name: restored(inner) for name, inner in content.items()}
            values.append(fields if kind == "dict" else rebuild(kind, fields))
    return values[-1]
