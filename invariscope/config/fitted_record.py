"""The folder of a fitted model, which `encode --save-model` writes, as far as it can be read without PyTorch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from invariscope.errors import InputError, as_input_error

RECORD = "model.json"
WEIGHTS = "model.h5"
"""The names of its two files. The first describes the network and the layer, and the second has the read-out."""
FORMAT_VERSION = 1
BUILDER = "invariscope.engine.fitted_network:load_fitted"
COPY_AGAIN = "Copy the whole folder, or repeat `invariscope encode` with --save-model."


def holds_model(folder: Path) -> bool:
    """Say whether a folder has the record of a fitted model."""
    with suppress(OSError, ValueError):
        return (folder / RECORD).is_file()
    return False


def read_record(folder: Path) -> dict[str, Any]:
    """Read a fitted model's record."""
    with as_input_error(f"--model: {folder / RECORD} is damaged, or another program's", COPY_AGAIN):
        record: dict[str, Any] = json.loads((folder / RECORD).read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"--model: a later release has saved {folder}. Upgrade invariscope.")
        return record


def default_options(folder: Path) -> dict[str, Any]:
    """Give the options that a fitted model has unless the user sets them. Its raw features equal its pooled ones."""
    with as_input_error(f"--model: {folder / RECORD} is damaged", COPY_AGAIN):
        return {"fit": read_record(folder)["network"]["fit"], "features": ["pooled"]}
