"""The tables of a saved analysis, or of saved metamers. docs/outputs.md describes their file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import pandas as pd

from invariscope.errors import InputError, as_input_error
from invariscope.store import older
from invariscope.store.folder import TABLES
from invariscope.store.hdf5_tables import read_table, write_table

ANALYSIS_FORMAT = 2
"""The version of the folders that analyses and metamers write."""
REPEAT_IT = "Repeat the analysis's command, which writes it again."


def save_tables(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write exact tables into the folder's tables.h5, with all their digits."""
    # A Python file and no chunk cache make a full disk an ordinary OSError.
    with (folder / TABLES).open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0, track_order=True) as file:
        for name, table in tables.items():
            write_table(file.create_group(name), table)


def read_analysis_record(path: Path) -> dict[str, Any]:
    """Read the JSON record of an analysis or of metamers. Refuse one that a later release wrote."""
    with as_input_error(f"Cannot read {path}", REPEAT_IT):
        record: dict[str, Any] = json.loads(path.read_bytes())
        if record["format_version"] > ANALYSIS_FORMAT:
            raise InputError(
                f"The analysis in {path.parent} has format {record['format_version']}, and this release reads up to "
                f"{ANALYSIS_FORMAT}. Upgrade invariscope."
            )
    return record


def load_tables(folder: Path, format_version: int) -> dict[str, pd.DataFrame]:
    """Read every table that the page shows, as exact tables. People are numbered in them, and not named."""
    if format_version < 2:
        with as_input_error(f"Cannot read the tables in {folder}", REPEAT_IT):
            return older.tables_of_analysis(folder)
    with as_input_error(f"Cannot read {folder / TABLES}", REPEAT_IT), h5py.File(folder / TABLES) as file:
        return {name: read_table(group) for name, group in file.items()}
