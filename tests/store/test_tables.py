"""Tables on their way through results.h5 and into CSV files."""

import csv
import json
import shutil

import h5py
import numpy as np
from helpers import TESTS

import invariscope
from invariscope.io.frames import exact_table, numeric, stacked, write_csv
from invariscope.store.hdf5_tables import read_table, write_table

AWKWARD = {
    "text": ['a "b", c', "=1+1", None, "x\ry", "é"],
    "whole": [1, 2, None, 4, 5],
    "real": [0.1, None, np.nan, -np.inf, 1e-300],
    "nothing": [None] * 5,
    "plain": [1, 2, 3, 4, 5],
}


def test_empty_cells_stay_apart_from_nan_in_every_form(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        whole = stacked([exact_table({name: values[n : n + 1] for name, values in AWKWARD.items()}) for n in range(5)])
        write_table(file, whole)
        table = read_table(file)
    assert repr(table.to_dict("list")) == repr(AWKWARD)
    assert [dtype.kind for dtype in numeric(table).dtypes[1:]] == list("fffi")
    write_csv(tmp_path / "x.csv", [table[:2], table[2:]])
    with (tmp_path / "x.csv").open(newline="", encoding="utf-8") as file:
        assert list(zip(*csv.reader(file), strict=True))[:3] == [
            ("text", 'a "b", c', "'=1+1", "", "x\ry", "é"),
            ("whole", "1", "2", "", "4", "5"),
            ("real", "0.1", "", "NaN", "-inf", "1e-300"),
        ]


def test_a_long_table_is_read_only_when_it_is_asked_for(tmp_path, monkeypatch):
    folder = shutil.copytree(TESTS / "fixtures/run-format-3", tmp_path / "run")
    with h5py.File(folder / "results.h5", "r+") as file:
        write_table(file.create_group("tables/long"), exact_table({"r": np.arange(100_000.0)}))
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"files": {}}))
    lengths = []
    monkeypatch.setattr(
        "invariscope.store.saved.read_table", lambda node: lengths.append(node.attrs["n_rows"]) or read_table(node)
    )
    results = invariscope.load(folder)
    assert max(lengths) < 100
    assert results.long["r"].iloc[-1] == 99_999
    assert lengths[-1] == 100_000
