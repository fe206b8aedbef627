"""`--across`: tolerance and decoding from one level of the user's own variation to another."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import CNN, close
from scipy import stats

import invariscope
from invariscope import InputError
from invariscope.stats.across import POOLED, tolerances_across


@pytest.fixture
def analysed(tmp_path):
    """Gives a command some (repeats, images, units) responses and the columns of their stimuli, without a run."""
    numbers = itertools.count()

    def call(command, trials, columns, **options):
        number = next(numbers)
        pd.DataFrame(columns).rename_axis("id").rename(lambda n: f"s{n}").to_csv(labels := tmp_path / f"{number}.csv")
        how = {"axes": ["repeat", "stimulus", "unit"], "by": "object", "no_figures": True, "labels": labels}
        return getattr(invariscope, command)(brain=trials, **how | options, out=tmp_path / f"{number}")

    return call


def responses_to(objects, levels, rng, n_units=40):
    of_objects, of_levels = (rng.normal(size=(np.max(codes) + 1, n_units))[codes] for codes in (objects, levels))
    return of_objects + of_levels + rng.normal(size=of_objects.shape)


def plain_tolerance(matrix, objects, levels, a, b):
    pairs = [(i, j) for i, j in itertools.permutations(range(len(matrix)), 2) if (levels[i], levels[j]) == (a, b)]
    same, different = (
        np.mean([matrix[i, j] for i, j in pairs if (objects[i] == objects[j]) == each]) for each in (1, 0)
    )
    return same, different, (same - different) / (1 - different)


def test_each_two_levels_follow_the_definition_where_cells_are_unequal():
    rng = np.random.default_rng(0)
    objects, levels = rng.integers(0, 6, 40), rng.integers(0, 3, 40)
    matrix = np.corrcoef(responses_to(objects, levels, rng))
    found = tolerances_across(matrix, objects, levels)
    assert list(found) == [POOLED, *itertools.combinations_with_replacement(range(3), 2)]
    for (a, b), (same, different, estimate) in list(found.items())[1:]:
        close([same, different, estimate.value], plain_tolerance(matrix, objects, levels, a, b), 1e-12)
        for k, value in enumerate(estimate.for_every_case()):
            kept = objects != k
            close(value, plain_tolerance(matrix[kept][:, kept], objects[kept], levels[kept], a, b)[2], 1e-12)


def test_the_pooled_row_has_all_pairs_of_different_levels_and_an_interval_for_new_objects():
    objects, levels = np.divmod(np.arange(28), 4)
    matrix = np.corrcoef(responses_to(objects, levels, np.random.default_rng(0)))

    def pooled(kept):
        pairs = np.outer(kept, kept) & (levels[:, None] != levels)
        same, different = (matrix[pairs & ((objects[:, None] == objects) == each)].mean() for each in (1, 0))
        return (same - different) / (1 - different)

    value, *left_out = (pooled(objects != k) for k in range(-1, 7))
    reach = stats.t.ppf(0.975, 6) * np.sqrt(6 * np.var(left_out))
    close(
        tolerances_across(matrix, objects, levels)[POOLED].estimate.with_interval(),
        [value, value - reach, value + reach],
    )


def test_knowing_only_the_level_is_no_tolerance_where_objects_lack_levels():
    objects = np.arange(24) // 2
    levels = objects % 4 + np.arange(24) % 2  # each object has two neighbouring levels
    matrix = 0.8 ** abs(levels[:, None] - levels)
    close(tolerances_across(matrix, objects, levels)[POOLED].estimate.value, 0, 1e-12)


def test_noise_is_corrected_for_at_each_level_and_pure_noise_has_no_tolerance(analysed):
    rng = np.random.default_rng(0)
    objects, levels = np.divmod(np.arange(36), 3)
    signal = responses_to(objects, levels, rng, 3000)
    columns = {"object": objects, "size": np.array([10, -2, 0.5])[levels]}
    noise = rng.normal(size=(4, *signal.shape)) * np.array([1, 3, 6])[levels, None]
    clean, noisy, empty = (
        analysed("compare", trials, columns, across="size").tolerance_across
        for trials in (signal[None], signal + noise, noise)
    )
    assert noisy[["level_a", "level_b"]].values.tolist() == [
        ["all", "all"],
        ["-2.0", "0.5"],
        ["-2.0", "10.0"],
        ["0.5", "10.0"],
    ]
    close(noisy["tolerance"], clean["tolerance"], 0.03)
    assert (noisy["same"] < 0.8 * clean["same"]).all()
    assert empty["tolerance"].isna().all()


@pytest.mark.parametrize("fill", ["wrap", "grey"])
def test_pictures_that_were_shifted_beforehand_give_the_tolerance_of_transforms(run, tmp_path, fill):
    images = np.random.default_rng(0).random((16, 16, 16, 3), np.float32)
    shifted = np.roll(images, 3, 2)
    if fill == "grey":
        shifted[:, :, :3] = 128 / 255
    how = {"model": CNN, "size": 16, "layers": ["conv1", "conv2"]}
    by_views = run(stimuli=images, transforms=["shift:3"], fill=fill, **how).tolerance
    both = run(stimuli=np.concatenate([images, shifted]), **how)
    columns = {"id": both.ids, "object": np.arange(32) % 16, "shift": np.arange(32) // 16 * 3}
    pd.DataFrame(columns).to_csv(tmp_path / "labels.csv", index=False)
    found = invariscope.compare(both, labels=tmp_path / "labels.csv", by="object", across="shift", out=tmp_path / "c")
    assert ",".join(found.tolerance_across) == (
        "model,features,layer,depth,by,across,level_a,level_b,same,different,tolerance,ci_low,ci_high"
    )
    values = ["same", "different", "tolerance", "ci_low", "ci_high"]
    for level in ("all", "3"):
        close(found.tolerance_across.set_index("level_b").loc[level, values], by_views[values], 1e-5)
    assert found.ranking["group"].iloc[0] == "object across shift"
    assert any(path.name.startswith("tolerance-levels") for path in (tmp_path / "c/figures").iterdir())


def test_a_cell_of_decoding_is_what_test_gives_for_just_those_two_levels(analysed):
    rng = np.random.default_rng(0)
    objects, levels, _ = np.indices((4, 3, 3)).reshape(3, -1)
    responses = (responses_to(objects, levels, rng) + 3 * rng.normal(size=(36, 40)))[None]
    found = analysed("decode", responses, {"object": objects, "view": levels}, across="view")
    assert ",".join(found.decoding_across) == (
        "model,features,layer,depth,by,across,train,test,accuracy,ci_low,ci_high,chance"
    )
    assert len(found.decoding_across) == 6
    values = ["accuracy", "ci_low", "ci_high", "chance"]
    for _, cell in found.decoding_across.iterrows():
        kept = np.isin(levels, [int(cell["train"]), int(cell["test"])])
        columns = {"object": objects[kept], "view": levels[kept]}
        close(
            analysed("decode", responses[:, kept], columns, test=f"view={cell['test']}").decoding[values].iloc[0],
            cell[values],
        )
    close(found.decoding["accuracy"], found.decoding_across["accuracy"].mean(), 1e-12)


def test_a_read_out_is_not_tested_on_an_object_that_its_level_lacks(analysed):
    objects, levels = (codes[1:] for codes in np.divmod(np.arange(10), 2))
    responses = np.eye(5)[objects] + 0.01 * np.random.default_rng(0).normal(size=(1, 9, 5))
    cells = analysed("decode", responses, {"object": objects, "view": levels}, across="view").decoding_across
    close(cells[["accuracy", "chance"]], [[1, 1 / 4], [1, 1 / 5]])


@pytest.mark.parametrize("command", ["compare", "decode"])
@pytest.mark.parametrize(
    ("across", "cause"),
    [
        ("one", "has only the level 'x'"),
        ("object", "divides the images just as --by object does"),
        ("renamed", "divides the images just as --by object does"),
        ("kind", "No value of object is shown at two levels"),
        ("own", "the two are confounded"),
        ("word", "has a level 'all'"),
        ("veiw", "Nearest: view"),
    ],
)
def test_a_column_in_which_no_object_varies_is_refused(analysed, command, across, cause):
    objects, levels = np.divmod(np.arange(12), 3)
    columns = {"object": objects, "view": levels, "one": "x", "renamed": objects + 5, "kind": objects // 2}
    columns |= {"own": np.arange(12) + 20, "word": np.array(["all", "some", "few"])[levels]}
    with pytest.raises(InputError, match=cause):
        analysed(command, np.random.default_rng(0).normal(size=(1, 12, 9)), columns, across=across)


def test_across_takes_the_place_of_folds(analysed):
    objects, levels = np.divmod(np.arange(12), 3)
    with pytest.raises(InputError, match="each say what is held out"):
        analysed("decode", np.eye(12)[None, :, :9], {"object": objects, "view": levels}, across="view", folds=3)


def test_real_it_neurons(shared, tmp_path):
    folder = shared / "it-positions"
    how = {"axes": ["unit", "stimulus", "repeat"], "labels": folder / "stimuli.csv", "by": "object"}
    found = invariscope.compare(brain=folder / "responses.npz", **how, across="position", out=tmp_path / "c")
    close(found.areas[["uncorrected", "relative"]].iloc[0], [0.129, 0.66], 0.005)
    pairs = found.tolerance_across.set_index(["level_a", "level_b"])["tolerance"]
    close(pairs[[("lower", "middle"), ("lower", "upper"), ("middle", "upper")]], [0.69, 0.63, 0.70], 0.01)
