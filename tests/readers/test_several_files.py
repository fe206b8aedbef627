"""Recordings that are spread over several files give what one file with all of them gives."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import close

import invariscope
from invariscope import InputError

RNG = np.random.default_rng(0)
CELLS = pd.MultiIndex.from_product([["m1", "m2"], ["V1", "IT"], list("abcdefgh"), [1, 2]])
TRIALS = pd.concat(
    [
        CELLS.to_frame(False, ["subject", "area", "id", "repeat"]),
        pd.DataFrame(RNG.normal(size=(32, 20)).repeat(2, 0) + 0.2 * RNG.normal(size=(64, 20))).add_prefix("n"),
    ],
    axis=1,
)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Saves each table in a file of its own, and measures the areas of them all."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": list("abcdefgh"), "category": list("wwxxyyzz")}).to_csv("labels.csv", index=False)
    numbers = itertools.count()

    def call(*tables, **options):
        names = [f"file{next(numbers)}.csv" for _ in tables]
        for name, table in zip(names, tables, strict=True):
            table.to_csv(name, index=False)
        how = {"kind": "responses", "labels": "labels.csv", "no_figures": True, "out": f"out{next(numbers)}"}
        return invariscope.compare(brain=names, **how, **options)

    return call


@pytest.mark.parametrize(
    "queries",
    [
        ["subject == 'm1'", "subject == 'm2' and area == 'IT'"],
        ["subject == 'm1'", "subject == 'm2' and area == 'V1'", "subject == 'm2' and area == 'IT'"],
        ["area == 'V1'", "area == 'IT'"],
        ["area == 'V1'", "area == 'IT' and subject == 'm2'"],
    ],
)
@pytest.mark.parametrize("of_all", [{}, {"group": "patients"}])
def test_files_for_some_subjects_or_areas_equal_one_file(compare, queries, of_all):
    tables = [TRIALS.assign(**of_all).query(query) for query in queries]
    found, expected = compare(*tables), compare(pd.concat(tables))
    assert [name.removesuffix(" patients") for name in found.areas["area"]] == ["V1", "IT"]
    assert found.brain_invariance["subject"].tolist() == expected.brain_invariance["subject"].tolist()
    close(found.areas[["relative", "relative_low"]], expected.areas[["relative", "relative_low"]], 1e-12)
    close(found.area_pairs[["difference", "ci_low"]], expected.area_pairs[["difference", "ci_low"]], 1e-12)


def test_subjects_that_recur_in_one_area_have_two_readings(compare):
    first, second = (TRIALS[TRIALS["area"] == area].drop(columns="area") for area in ("V1", "IT"))
    with pytest.raises(InputError, match=r"(?s)same subject: m1, m2.*s1.*s1.*s1.*s2"):
        compare(first, second)
    assert compare(first, second, subjects=["s1", "s1"]).areas["n_subjects"].item() == 2
    assert compare(first, second, subjects=["s1", "s2"]).areas["n_subjects"].item() == 4
    assert compare(first, second.query("subject == 'm1'"), subjects=["s1", "s1"]).areas["n_subjects"].item() == 2


def test_a_file_without_an_area_is_refused_beside_files_with_areas(compare):
    unnamed = TRIALS.query("subject == 'm2' and area == 'IT'").drop(columns="area")
    with pytest.raises(InputError, match=r"file1.csv names no area"):
        compare(TRIALS.query("subject == 'm1'"), unnamed)


def test_a_file_without_a_subject_leaves_the_others_their_names(compare):
    left, right = (TRIALS[(TRIALS["subject"] == "m1") & (TRIALS["area"] == area)] for area in ("V1", "IT"))
    unnamed = TRIALS.query("subject == 'm2'").drop(columns="subject")
    found = compare(left, right, unnamed)
    assert found.brain_invariance["subject"].tolist() == ["m1", "file2"] * 2
    close(found.area_pairs[["difference", "ci_low"]], compare(TRIALS).area_pairs[["difference", "ci_low"]], 1e-12)


def test_names_that_are_spelled_in_two_ways(compare):
    columns = ["difference", "ci_low"]
    expected = compare(TRIALS).area_pairs[columns]
    first, second = TRIALS.query("area == 'V1'"), TRIALS.query("area == 'IT'")
    numbered = first.replace({"m1": "01", "m2": "02"}), second.replace({"m1": "1", "m2": "2"})
    close(compare(*numbered).area_pairs[columns], expected, 1e-12)
    for tables in (
        [first, second.replace({"m1": "M1"})],
        [TRIALS.query("subject == 'm1'"), TRIALS.query("subject == 'm2'").replace({"IT": "it"})],
    ):
        with pytest.raises(InputError, match="differ only in how they were typed"):
            compare(*tables)
        close(compare(*tables, label_case="ignore").area_pairs[columns], expected, 1e-12)
    with pytest.warns(invariscope.Notice, match="Left out these subjects, who have none of .*: m2"):
        compare(*tables, label_case="keep", areas="IT")


def test_one_file_under_two_paths_is_refused(compare):
    compare(TRIALS)
    with pytest.raises(InputError, match="names one file twice"):
        invariscope.compare(brain=["file0.csv", "./file0.csv"], kind="responses", labels="labels.csv")
