"""Trial noise is told from signal: in the noise ceilings, and in a brain's invariance."""

import numpy as np
import pandas as pd
import pytest
import reference
import sessions
import studies
from helpers import close
from scipy.spatial.distance import pdist
from scipy.stats import pearsonr, spearmanr

import invariscope
from invariscope import Notice
from invariscope.representations.units import Subject
from invariscope.stats import predictivity, splits
from invariscope.stats.arrays import mean_of_present
from invariscope.stats.noise import TrialNoise


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sessions.make_run(tmp_path_factory.mktemp("sessions"))


@pytest.mark.parametrize("name", sessions.DESIGNS)
def test_both_ceilings_are_what_the_noiseless_responses_score(results, name):
    """benchmarks/ceilings.py averages over more studies."""
    found = sessions.ceilings(results, sessions.DESIGNS[name], np.random.default_rng(0))
    of_units, ceiling, normalised, of_pairs, repeats = found
    close([ceiling, normalised], [of_units, 1], 0.05)
    close(repeats, of_pairs, 0.08)


def test_the_noise_of_one_trial_is_the_residual_of_a_two_way_analysis_of_variance():
    rng = np.random.default_rng(0)
    repeats, stimuli = np.nonzero(rng.random((5, 12)) < 0.7)
    trials = rng.normal(size=(len(stimuli), 3)) + 5 * rng.normal(size=(5, 3))[repeats]
    trials[:4, 2] = np.nan
    found = TrialNoise(trials, stimuli, repeats, 12).of_one_trial
    for unit, has in enumerate(~np.isnan(trials.T)):
        design = np.c_[np.eye(12)[stimuli], np.eye(5)[repeats]][has]
        weights, _, rank, _ = np.linalg.lstsq(design, trials[has, unit])
        close(found[unit], np.square(trials[has, unit] - design @ weights).sum() / (has.sum() - rank), 1e-9)


@pytest.mark.parametrize("name", ["4 drifting sessions", "any 3 of 6 drifting sessions"])
def test_a_table_of_trials_in_any_order_gives_the_ceiling_of_the_array(results, tmp_path, name):
    rng = np.random.default_rng(0)
    _, trials = sessions.trials_of(results, sessions.DESIGNS[name], rng)
    session, image = np.nonzero(sessions.DESIGNS[name].shown)
    table = pd.DataFrame(trials[session, image]).add_prefix("n").assign(id=image, session=session)
    table.sample(frac=1, random_state=0).assign(trial=range(len(table))).to_csv(tmp_path / "trials.csv", index=False)
    found = invariscope.encode(results, brain=tmp_path / "trials.csv", no_figures=True, out=tmp_path / "out")
    close(found.units["ceiling"], sessions.analysed("encode", results, trials).units["ceiling"], 1e-9)


def test_named_folds_get_the_ceiling_within_them(results):
    signal, trials = sessions.trials_of(results, sessions.DESIGNS["4 repeats"], np.random.default_rng(0))
    labels = results.path.parent / "labels.csv"
    found = sessions.analysed("encode", results, trials, labels=labels, folds="object").encoding
    folds = [fold == sessions.OBJECTS for fold in range(10)]
    close(found["ceiling"], np.mean([pearsonr(signal[f], trials.mean(0)[f]).statistic for f in folds]), 0.03)


@pytest.mark.parametrize("trials", [np.where(np.arange(120) % 6, 1, 12), np.full(120, 2)], ids=["padded", "equal"])
def test_the_ceiling_of_ranks_holds_where_the_images_cluster(trials):
    rng, shown, errors = np.random.default_rng(0), np.arange(120).repeat(trials), []
    for _ in range(4):
        signal = (np.eye(8)[np.arange(120) // 20] + 0.05 * rng.normal(size=(120, 8))) @ rng.normal(size=(8, 100))
        own = studies.recording(signal[shown] + 1.5 * rng.normal(size=(len(shown), 100)), shown)
        truth = spearmanr(pdist(signal, "correlation"), pdist(own.means(slice(None)).mean, "correlation")).statistic
        errors.append(studies.ceiling_of_distances(own, "spearman") - truth)
    close(np.mean(errors), 0, 0.05)


@pytest.mark.parametrize("n_repeated", [2, 5])
def test_too_few_repeats_leave_the_ceiling_empty(results, tmp_path, n_repeated):
    design = sessions.Design(sessions.first_sessions(np.where(n_repeated > sessions.IMAGES, 2, 1)))
    _, trials = sessions.trials_of(results, design, np.random.default_rng(0), noise=3)
    how = {"kind": "responses", "axes": "repeat", "permutations": 1, "no_figures": True, "out": tmp_path / "out"}
    with pytest.warns(Notice, match="ceiling.* left empty"):
        assert invariscope.compare(results, brain=trials, **how).comparison["ceiling_repeats"].isna().all()


@pytest.mark.parametrize("n_groups", [5, 20])
def test_pooled_folds_score_0_with_nothing_to_find(n_groups):
    rng, images, found = np.random.default_rng(0), np.arange(100), []
    groups = images * n_groups // 100
    for seed in range(30):
        x = rng.normal(size=(n_groups, 4))[groups] + 0.25 * rng.normal(size=(100, 4))
        responses = rng.normal(size=(100, 40)) + 0.5 * rng.normal(size=(n_groups, 40))[groups]
        subject = Subject(studies.recording(responses, images), True)
        split = splits.Split.of(splits.assign_sources_to_folds(5, groups, seed), images, seed, sources=groups[:, None])
        (folds,) = predictivity.encode_folds(x @ x.T, [subject], images, split)
        found.append(predictivity.subject_scores(folds, subject, images, split).mean.value)
    close(np.mean(found), 0, 0.03)


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """A run of eight categories, and its features."""
    rng, codes = np.random.default_rng(0), np.arange(80) // 10
    values = rng.normal(size=(8, 256))[codes] + rng.normal(size=(80, 256))
    how = {"labels": codes, "size": 16, "no_figures": True, "out": tmp_path_factory.mktemp("layer") / "run"}
    return invariscope.run(model="pixels", stimuli=0.5 + values.reshape(80, 16, 16) / 20, **how), values


def brain_invariance(run, trials, **options):
    return sessions.analysed("compare", run, trials, permutations=1, **options).brain_invariance.iloc[0]


@pytest.mark.parametrize("zscore", [False, True])
def test_a_noisy_copy_of_a_layer_has_that_layers_invariance(layer, zscore):
    (run, values), rng = layer, np.random.default_rng(1)
    trials = values + 3 * rng.normal(size=(4, 80, 256)) + 5 * rng.normal(size=(4, 80, 1))
    baselines = 3 * rng.normal(size=(4, 1, 256))
    row = brain_invariance(run, trials + baselines - baselines.mean(0), zscore=zscore)
    assert list(row.index[-4:]) == ["relative", "relative_low", "relative_high", "uncorrected"]
    columns = ["relative"] if zscore else ["mean", "relative"]
    close(row[columns], run.invariance[columns].iloc[0], 0.02)
    assert row["uncorrected"] < 0.55 * row["mean"]


def test_the_correction_follows_its_definition(layer):
    run, values = layer
    trials = values + 2 * np.random.default_rng(1).normal(size=(3, 80, 256))
    centred = trials - trials.mean(2, keepdims=True)
    residuals = centred - centred.mean(0) - centred.mean(1, keepdims=True) + centred.mean((0, 1))
    noise = np.square(residuals).sum((0, 2)) * 80 / 79 / 2 / 3
    identical = np.sqrt(1 - noise / np.square(centred.mean(0)).sum(1)).mean() ** 2
    means = reference.category_matrix(np.corrcoef(trials.mean(0)), list(np.arange(80) // 10), range(8))
    within, between = np.diagonal(means).mean(), means[np.triu_indices(8, 1)].mean()
    expected = (within - between) / np.array([1, identical, identical - between])
    close(brain_invariance(run, trials)[["uncorrected", "mean", "relative"]], expected, 1e-9)


def test_responses_without_signal_have_no_relative_invariance_and_without_repeats_no_correction(layer):
    (run, values), rng = layer, np.random.default_rng(1)
    assert np.isnan(brain_invariance(run, rng.normal(size=(4, 80, 256)) + 3 * rng.normal(size=256))["relative"])
    row = brain_invariance(run, values[None])
    close(row[["mean", "uncorrected", "relative"]], run.invariance[["mean", "mean", "relative"]].iloc[0])


def test_pure_noise_has_no_corrected_invariance(layer):
    rng = np.random.default_rng(2)
    rows = pd.DataFrame([brain_invariance(layer[0], rng.normal(size=(4, 80, 64))) for _ in range(6)])
    assert rows[["mean", "relative"]].isna().all(axis=None)
    assert (rows["uncorrected"].abs() < 0.02).all()


def test_sessions_that_each_hold_some_categories_do_not_pass_for_invariance(layer):
    (run, values), rng = layer, np.random.default_rng(1)
    trials = values + 2 * rng.normal(size=(4, 80, 256)) + 2 * rng.normal(size=(4, 1, 256))
    trials[:2, :40] = trials[2:, 40:] = np.nan
    row = brain_invariance(run, trials)
    close(row["relative"], run.invariance["relative"].iloc[0], 0.06)
    assert row["relative_low"] < row["relative"] < row["relative_high"]


@pytest.mark.parametrize("n_sessions", [2, 4])
def test_the_ceiling_of_ranks_holds_where_noise_blurs_the_categories(layer, n_sessions):
    (run, values), rng, errors = layer, np.random.default_rng(1), []
    for _ in range(6):
        trials = values + 2 * rng.normal(size=(n_sessions, 80, 256))
        trials[rng.random((n_sessions, 80)).argsort(0) >= 2] = np.nan
        truth = spearmanr(pdist(values, "correlation"), pdist(np.nanmean(trials, 0), "correlation")).statistic
        errors.append(sessions.analysed("compare", run, trials, permutations=1).comparison["ceiling_repeats"] - truth)
    close(np.mean(errors), 0, 0.035)


def test_single_trials_that_single_units_lack_leave_the_ceiling_right(layer):
    (run, values), rng = layer, np.random.default_rng(1)
    trials = np.where(rng.random((4, 80, 256)) < 0.2, np.nan, values + 2 * rng.normal(size=(4, 80, 256)))
    means = pd.DataFrame(mean_of_present(trials).T).corr().to_numpy()
    truth = spearmanr(1 - pdist(values, "correlation"), means[np.triu_indices(80, 1)]).statistic
    close(sessions.analysed("compare", run, trials, permutations=1).comparison["ceiling_repeats"], truth, 0.05)


def test_small_folds_lower_the_ceiling_as_they_lower_the_score(results):
    signal, trials = sessions.trials_of(results, sessions.DESIGNS["4 repeats"], np.random.default_rng(0), noise=2.5)
    found = sessions.analysed("encode", results, trials, folds=60).encoding
    folds = np.random.default_rng(0).permutation(240).reshape(60, 4)
    close(found["ceiling"], np.mean([pearsonr(signal[f], trials.mean(0)[f]).statistic for f in folds]), 0.025)


@pytest.mark.parametrize("share_missing", [0, 0.1])
def test_reading_the_units_in_blocks_changes_nothing_but_the_draws(layer, monkeypatch, share_missing):
    (run, values), rng = layer, np.random.default_rng(1)
    trials = 1e4 + values + 2 * rng.normal(size=(4, 80, 256))
    trials[:, rng.random((80, 256)) < share_missing] = np.nan
    trials[:, 7] = trials[:, :, 100:200] = np.nan
    whole = sessions.analysed("compare", run, trials, permutations=1, zscore=True)
    monkeypatch.setattr("invariscope.representations.recordings.BLOCK_VALUES", 320 * 50)
    monkeypatch.setattr("invariscope.representations.halves._CELLS_AT_ONCE", 3 * 80**2)
    in_blocks = sessions.analysed("compare", run, trials, permutations=1, zscore=True)
    close(in_blocks.comparison["score"], whole.comparison["score"], 1e-9)
    close(in_blocks.brain_invariance.iloc[:, 2:], whole.brain_invariance.iloc[:, 2:], 1e-9)
    close(in_blocks.comparison["ceiling_repeats"], whole.comparison["ceiling_repeats"], 0.01)
