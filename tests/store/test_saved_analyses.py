"""The folders that earlier releases wrote open whole. tests/saved_analyses.py made them."""

import dataclasses
import json
import shutil

import pandas as pd
import pytest
from helpers import TESTS, close
from saved_analyses import NAMES, drawn_values, predictions

import invariscope
from invariscope import InputError
from invariscope.report.page import stored

VERSIONS = [1, 2]


@pytest.fixture(params=VERSIONS)
def saved(request, tmp_path):
    return shutil.copytree(TESTS / f"fixtures/analyses-format-{request.param}", tmp_path / "saved")


def expected_in(saved):
    return json.loads((saved / "expected.json").read_text())


def check_tables(tables):
    assert sorted(tables) == sorted(path.stem for path in tables.path.glob("*.csv"))
    for name, table in tables.items():
        texts = {column: str for column in table if pd.api.types.is_string_dtype(table[column])}
        in_file = pd.read_csv(tables.path / f"{name}.csv", dtype=texts).replace("'=ann", "=ann")
        pd.testing.assert_frame_equal(table, in_file, check_dtype=False, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_tables_words_and_figures_are_those_that_were_saved(saved, name):
    tables = invariscope.load(saved / name)
    check_tables(tables)
    assert tables.answer == json.loads((saved / name / f"{name}.json").read_text())["answer"]
    assert tables.methods == (saved / name / "methods.txt").read_text().partition("\n")[0]
    figures = tables.figures()
    assert list(figures) == list(expected_in(saved)[name])
    for title, values in expected_in(saved)[name].items():
        close(drawn_values(figures[title]), values)


@pytest.mark.parametrize("name", NAMES)
def test_the_page_is_written_again(cli, saved, name, monkeypatch):
    monkeypatch.setattr("invariscope.analysis.saved.write_figures", lambda *arguments: None)  # the test above draws
    cli("report", saved / name)
    page = (saved / name / "report.html").read_text()
    assert all(f'"{path.stem}":[' in page for path in (saved / name).glob("*.csv"))


def test_a_fitted_model_predicts_what_it_did(saved):
    record = json.loads((saved / "encode/model.json").read_text())
    record["network"]["model"] = f"{TESTS / 'nets.py'}:cnn"  # where that file lies on this machine
    (saved / "encode/model.json").write_text(json.dumps(record))
    close(predictions(saved / "encode"), expected_in(saved)["predictions"], 1e-4)


def test_tables_open_without_any_chart_class(saved, monkeypatch):
    monkeypatch.setattr(stored, "STORED_RECORDS", {})
    for name in NAMES:
        check_tables(invariscope.load(saved / name))


def test_a_chart_class_can_rename_its_fields_and_gain_one(saved, monkeypatch):
    renamed = dataclasses.make_dataclass("Renamed", [*"abcdef", ("new", str, "default")])
    monkeypatch.setitem(stored.STORED_RECORDS, "Axis", (renamed, stored.STORED_RECORDS["Axis"][1] + " new"))
    axis = stored.load_page(saved / "decode", {}).sections[1].figures[0].charts[0].x
    assert (axis.a, axis.e, axis.new) == ("Layer", ["relu1", "relu2"], "default")


def test_the_format_names_every_field_of_its_records():
    for cls, names in stored.STORED_RECORDS.values():
        assert len(stored.fields_of(cls)) == len(names.split()), cls


def test_a_later_format_is_refused(saved):
    record = json.loads((saved / "decode/decode.json").read_text())
    (saved / "decode/decode.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade invariscope"):
        invariscope.load(saved / "decode")
