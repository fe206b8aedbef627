"""A data file gives the clean result, or a refusal whose advice works, and never another number."""

import json
import re
import shlex

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import scipy.io
import scipy.stats
from helpers import PIXELS, close, save_images
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

import invariscope
from invariscope import InputError

RNG = np.random.default_rng(0)
NAMES = np.array([f"s{n:02}.png" for n in range(12)])
X, OTHER = RNG.normal(size=(2, 12, 7)).round(4)
D = squareform(pdist(X, "correlation"))
ORDER = RNG.permutation(12)
SCRAMBLED = D[np.ix_(ORDER, ORDER)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save_images(folder / "in", {f"k{n // 4}/{name}": RNG.uniform(0, 255, (4, 4)) for n, name in enumerate(NAMES)})
    return invariscope.run(model="pixels", size=4, stimuli=folder / "in", no_figures=True, out=folder / "run")


def score_of(saved, responses):
    return scipy.stats.spearmanr(
        pdist(responses, "correlation"), squareform(1 - saved.correlation(*PIXELS), checks=False)
    ).statistic


@pytest.fixture
def compare(cli, saved, tmp_path):
    """What was printed, and the tables. With `follow`, a refusal's first suggestion of that flag is followed."""

    def call(*words, status=0, follow=None):
        out = tmp_path / f"out{len(list(tmp_path.glob('out*')))}"
        words = ("--brain", *words, "--permutations", 9, "--no-figures")
        printed = cli("compare", saved.path, *words, "--out", out, status=2 if follow else status)
        if follow:
            advice = shlex.split(re.search(rf"{follow}( '[^']*'| [^\s,]*[\w*])+", printed[printed.index("error") :])[0])
            printed += cli("compare", saved.path, *words, *advice, "--out", out)
        return printed, {path.stem: pd.read_csv(path) for path in out.glob("*.csv")} | {"out": out}

    return call


def is_clean(found, saved):
    close(found[1]["comparison"]["score"], score_of(saved, X), 1e-9)
    return found[0]


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_one_set_of_responses_however_it_is_saved(saved, tmp_path_factory, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    folder, id_name = (
        tmp_path_factory.mktemp("saved"),
        pick("id", "stim_id", "Image", "filename", "stimuli", "what", None),
    )
    order = np.array(data.draw(st.permutations(range(12)))) if id_name else np.arange(12)
    ids, turned, form = (
        NAMES[order],
        pick(False, False, True),
        pick("pandas", "R", "xlsx", "savetxt", "npz", "mat", "mat73"),
    )
    path, axes = folder / {"xlsx": "x.xlsx", "npz": "x.npz", "mat": "x.mat", "mat73": "x.mat"}.get(form, "x.csv"), None
    if form in ("npz", "mat", "mat73"):
        values, names = X[order], ["stimulus", "unit"]
        if pick(False, True):
            values, names = np.stack([values + OTHER, values - OTHER]), ["repeat", *names]
        moved = data.draw(st.permutations(range(values.ndim)))
        axes = [names[axis] for axis in moved] if values.ndim == 3 or pick(False, True) else None
        arrays = {"data": values.transpose(moved), "rt": RNG.random(12)} | (
            {id_name: ids.astype(str if form == "npz" else object)} if id_name else {}
        )
        {
            "npz": lambda: np.savez(path, **arrays),
            "mat": lambda: scipy.io.savemat(path, arrays),
            "mat73": lambda: hdf5storage.savemat(path, arrays, store_python_metadata=False),
        }[form]()
    elif form == "savetxt":
        np.savetxt(
            path, X.T if turned else np.c_[np.arange(12), X] if pick(False, True) else X, delimiter=pick(" ", ",", "\t")
        )
    else:
        table = pd.DataFrame(X[order]).add_prefix(pick("unit", "V", "n_", ""))
        if turned:
            table, axes = (table.set_axis(ids) if id_name else table).T, pick(None, ["unit", "stimulus"])
        else:
            extra = {
                "trial": np.arange(12) + 1,
                "reaction_time": RNG.random(12),
                "zq": RNG.random(12),
                "colour": ["red", "blue"] * 6,
            }
            for name in [*filter(None, [id_name]), *data.draw(st.sets(st.sampled_from(sorted(extra)), max_size=2))]:
                table.insert(data.draw(st.integers(0, table.shape[1])), name, extra.get(name, ids))
        index = turned or pick(False, True)
        if form == "R":
            table.index = table.index if turned else range(1, 13)
            table.to_csv(path, quoting=2, index=index, **pick({}, {"sep": " ", "index_label": False}))
        elif form == "xlsx":
            table.to_excel(path, index=index, startrow=pick(0, 2))
        else:
            table.to_csv(
                path, index=index, **pick({}, {"sep": ";", "decimal": ","}, {"sep": "\t", "encoding": "utf-16"})
            )
    try:
        tables = invariscope.compare(
            saved, brain=path, kind="responses", axes=axes, permutations=1, no_figures=True, out=folder / "out"
        )
    except InputError as error:
        assert re.search("--(axes|units|ids)", str(error))
        assert (
            (turned and not axes)
            or form == "savetxt"
            or "zq" in str(error)
            or "colour" in str(error)
            or (form in ("npz", "mat", "mat73") and not axes)
        ), error
    else:
        close(tables.comparison["score"], score_of(saved, X), 1e-9)


def test_other_columns_are_left_out_or_refused_and_units_are_listed(compare, saved):
    table = pd.DataFrame(X).add_prefix("u").assign(stim_id=NAMES, trial=range(12), RT=0.5).iloc[ORDER]
    table.to_csv("a.csv")
    printed, tables = found = compare("a.csv", "--kind", "responses")
    assert "7 units (u0, u1" in is_clean(found, saved)
    assert "no units, and were left out: RT" in printed
    assert json.loads((tables["out"] / "compare.json").read_text())["brain"][0]["units"] == [f"u{n}" for n in range(7)]
    table.assign(pupil2=RNG.random(12), wibble=RNG.random(12)).to_csv("b.csv")
    assert "wibble" in is_clean(compare("b.csv", "--kind", "responses", follow="--units"), saved)
    np.save("c.npy", np.c_[np.arange(12), X])
    is_clean(compare("c.npy", "--kind", "responses", follow="--units"), saved)


def test_subjects_and_areas_that_a_file_carries(compare, saved):
    parts = {("V1", "ann"): X, ("V1", "bob"): OTHER, ("IT", "ann"): X * OTHER}
    pd.concat(
        pd.DataFrame(x).add_prefix("u").assign(id=NAMES, area=area, monkey=who) for (area, who), x in parts.items()
    ).to_csv("a.csv")
    descriptors = {"roi": [area for area, _ in parts], "subj": [who for _, who in parts]}
    rsatoolbox.rdm.RDMs(np.array([pdist(x, "correlation") for x in parts.values()]), rdm_descriptors=descriptors).save(
        "b.h5", "hdf5"
    )
    for words in (["a.csv", "--kind", "responses"], ["b.h5"]):
        table = compare(*words)[1]["subjects"]
        assert list(zip(table["group"], table["subject"], strict=True)) == list(parts)
        close(table["score"], [score_of(saved, x) for x in parts.values()], 1e-9)
    np.savez("c.npz", x=np.hstack([X, OTHER]), area=["V1"] * 7 + ["IT"] * 7)
    close(
        compare("c.npz", "--kind", "responses")[1]["comparison"]["score"],
        [score_of(saved, X), score_of(saved, OTHER)],
        1e-9,
    )
    struct = np.array([(D, "V1"), (-D, "IT")], [("RDM", object), ("name", object)])
    scipy.io.savemat("d.mat", {"RDMs": struct})
    assert "RDMs.name labels V1, IT" in compare("d.mat", follow="--axes")[0]
    assert compare("d.mat", "--axes", "area=V1,IT")[1]["comparison"]["group"].tolist() == ["V1", "IT"]
    assert "another order" in compare("d.mat", "--axes", "area=IT,V1", status=2)[0]


def test_array_files_name_their_rows_and_variables(compare, saved):
    condensed = squareform(SCRAMBLED, checks=False)
    scipy.io.savemat("a.mat", {"stimuli": NAMES[ORDER].tolist(), "rdmutv": condensed})
    np.savez("b.npz", rdm=condensed, stimuli_name=NAMES[ORDER], meta={"distance": "pearson"})
    for name in ("a.mat", "b.npz"):
        assert "stimuli named by stimuli" in is_clean(compare(name, "--kind", "distance"), saved)
    np.savez("c.npz", rdm=D, names=NAMES.astype(object))
    scipy.io.savemat("d.mat", {"rdm": D, "conds": [f"other{n}" for n in range(12)]})
    hdf5storage.savemat(
        "e.mat", {"rdm": D, "ids": np.array([0xDD000000, 2, 1, 1, 1, 1], np.uint32)}, store_python_metadata=False
    )
    for name, cause in (("c.npz", "pickled"), ("d.mat", "conds"), ("e.mat", "cellstr")):
        assert cause in compare(name, "--kind", "distance", status=2)[0]
        is_clean(compare(name, "--kind", "distance", "--ids", saved.path / "stimuli.csv"), saved)
    scipy.io.savemat("f.mat", {"v1": D, "leftover": {"RDM": SCRAMBLED, "name": "x"}})
    assert "--key" in compare("f.mat", "--kind", "distance", status=2)[0]
    _, tables = found = compare("f.mat", "--kind", "distance", "--key", "v1")
    assert "distance in v1" in is_clean(found, saved)
    assert '"variable": "v1"' in (tables["out"] / "compare.json").read_text()
    with h5py.File("g.h5", "w") as file:
        file.update(x=X[ORDER], stimulus=NAMES[ORDER].astype("S"))
    is_clean(compare("g.h5", "--kind", "responses"), saved)


def test_axes_in_any_order(compare, saved, cli):
    np.save("a.npy", np.stack([X.T + OTHER.T, X.T - OTHER.T, X.T], 2))
    assert "unit (7) × stimulus (12) × repeat (3)" in is_clean(
        compare("a.npy", "--kind", "responses", "--axes", "unit", "stimulus", "repeat"), saved
    )
    np.save("b.npy", X.T)
    pd.DataFrame(X.T, columns=NAMES).iloc[:, ORDER].to_csv("c.csv")
    for name in ("b.npy", "c.csv"):
        is_clean(compare(name, "--kind", "responses", follow="--axes"), saved)
    for stack in (np.dstack([D] * 5), np.dstack([D] * 6), np.transpose([squareform(D, checks=False)] * 3)):
        scipy.io.savemat("d.mat", {"rdms": stack})
        is_clean(compare("d.mat", "--kind", "distance"), saved)
    cli("export", saved.path, "--to", "own.mat")
    close(compare("own.mat", "--kind", "distance")[1]["comparison"]["score"], 1)


def test_matrices_in_tables(compare, saved):
    np.savetxt("spaces.txt", D, header="distances of subject 1")
    for name, values in (("lower", np.where(np.tri(12, k=-1), D, np.nan)), ("upper", np.where(np.tri(12), np.nan, D))):
        pd.DataFrame(values).to_csv(f"{name}.csv", index=False, header=False)
    with open("ragged.csv", "w") as file:  # noqa: PTH123
        file.write("\n".join(",".join(map(str, row[:n])) for n, row in enumerate(D)))
    pd.DataFrame(D).to_csv("counted.csv", index=False)
    pd.DataFrame(D).to_csv("both.csv")
    pd.DataFrame(SCRAMBLED, NAMES[ORDER], NAMES[ORDER]).iloc[:, ::-1].to_excel("named.xlsx")
    pd.DataFrame(SCRAMBLED, columns=NAMES[ORDER]).to_csv("header.csv")
    for name in (
        "spaces.txt",
        "lower.csv",
        "upper.csv",
        "ragged.csv",
        "counted.csv",
        "both.csv",
        "named.xlsx",
        "header.csv",
    ):
        is_clean(compare(name, "--kind", "distance"), saved)
    pd.Series(squareform(D, checks=False)).to_csv("commas.csv", index=False, header=False, decimal=",", sep=";")
    assert "decimal" in compare("commas.csv", "--kind", "distance", status=2)[0]
    first, second = np.triu_indices(12, 1)
    pd.DataFrame({"a": NAMES[first], "b": NAMES[second], "d": D[first, second]})[::-1].to_csv("pairs.csv", index=False)
    assert "lists its pairs" in compare("pairs.csv", "--kind", "distance", status=2)[0]


def test_subjects_with_other_pairs_get_no_ceiling(compare):
    brain = np.stack([D, D])
    brain[0, 8:] = brain[0, :, 8:] = brain[1, :4] = brain[1, :, :4] = np.nan
    np.save("a.npy", brain)
    printed, tables = compare("a.npy", "--kind", "distance")
    assert tables["comparison"]["ceiling_high"].isna().all()
    assert "too few of the same pairs" in printed


def test_zscore_repeats_and_subjects_only(compare, saved):
    trials = X * np.arange(1, 8) + RNG.normal(size=(3, 4, 12, 7))
    np.save("a.npy", trials)
    printed, tables = compare(
        "a.npy", "--kind", "responses", "--axes", "subject", "repeat", "--zscore", "--leave-out", "subjects"
    )
    each = [score_of(saved, scipy.stats.zscore(own.mean(0))) for own in trials]
    row = tables["comparison"].iloc[0]
    close(
        row[["score", "ci_low", "ci_high"]],
        [np.mean(each), *scipy.stats.ttest_1samp(each, 0).confidence_interval()],
        1e-8,
    )
    assert 0.8 < row["ceiling_repeats"] < 1
    assert "Intervals are for new subjects" in printed
    assert "the noise ceiling between subjects" in printed
