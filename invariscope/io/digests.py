"""SHA-256 digests, which tell whether two inputs are the same."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest(parts: Iterable[bytes | memoryview]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(part)
    return total.hexdigest()


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
