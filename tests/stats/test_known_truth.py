"""Read-outs and ceilings find a known truth, on unequal designs and with nothing to find.

benchmarks/known_truth.py runs more and larger studies, and so holds them to narrower limits.
"""

import numpy as np
import pytest
import scipy.stats
import studies
from helpers import close
from sklearn.linear_model import RidgeClassifierCV, RidgeCV

from invariscope.representations.units import Subject
from invariscope.stats import accuracy, predictivity, splits
from invariscope.stats.rdms import Rdm
from invariscope.stats.ridge import PENALTIES, Ridge
from invariscope.stats.similarity import upper
from invariscope.stats.splits import Split
from invariscope.stats.subsets import LayersOnSubsets


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "copies"), [([4] * 8, 1), ([20, 8, 4], 1), ([6] * 3, 2)])
def test_noise_is_decoded_at_chance(sizes, copies):
    rng = np.random.default_rng(0)
    found = [studies.decoding(rng, sizes, 0, copies=copies) for _ in range(300)]
    mean, coverage = studies.mean_and_coverage(found, 1 / len(sizes))
    assert abs(mean - 1 / len(sizes)) < 0.02
    assert coverage >= 0.92
    assert studies.relative_width(found) < 1.3


@pytest.mark.slow
def test_decoding_intervals_cover_a_weak_effect_in_unequal_classes():
    rng = np.random.default_rng(0)
    mean, coverage = studies.mean_and_coverage([studies.decoding(rng, [30, 20, 10], 0.3) for _ in range(300)])
    assert 0.4 < mean < 0.8
    assert 0.91 <= coverage <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "missing"), [(0, 0), (0, 0.15), (1, 0)])
def test_encoding_intervals_cover(effect, missing):
    rng = np.random.default_rng(0)
    found = [studies.encoding(rng, 40, effect, missing=missing) for _ in range(300)]
    mean, coverage = studies.mean_and_coverage(found, None if effect else 0)
    assert mean > 0.1 if effect else abs(mean) < 0.02
    assert 0.91 <= coverage <= 0.99


@pytest.mark.parametrize("method", ["spearman", "pearson", "kendall"])
@pytest.mark.parametrize("trials", [[3] * 60, [12] * 20 + [1] * 100, [1, 2, 5] * 25], ids=["equal", "few", "mixed"])
def test_a_ceiling_is_what_the_noiseless_responses_score(trials, method):
    rng = np.random.default_rng(0)
    truths, ceilings = np.mean([studies.ceilings(rng, np.array(trials), 1.5, method) for _ in range(3)], 0).T
    close(ceilings, truths, 0.05)


def test_a_small_class_bounds_the_interval_of_a_perfect_read_out():
    labels, images = np.repeat([0, 1], [95, 5]), np.arange(100)
    x = np.c_[labels, 0.01 * np.random.default_rng(0).normal(size=100)]
    split = Split.of(splits.assign_folds(5, images, 0, labels), images, 0, labels)
    estimate = accuracy.balanced_accuracy(accuracy.classify(x @ x.T, labels, split), labels, split)
    close(estimate.with_interval(0, 1), [1, (1 + 0.025**0.2) / 2, 1], 0.03)


def test_the_fit_is_scikit_learns_with_balanced_classes():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [25, 10, 5])
    x, held = studies.features(rng, 40, 60) + 0.3 * np.eye(60)[labels], np.arange(40) % 5 == 0
    ridge = Ridge(x @ x.T, held, classes=labels)
    fit = ridge.fit(2.0 * np.eye(3)[labels] - 1, together=True)
    theirs = RidgeClassifierCV(ridge.penalties[16:], class_weight="balanced").fit(x[~held], labels[~held])
    close(ridge.penalties[fit.choices[0]], theirs.alpha_, 1e-9)
    close(fit.predictions, theirs.decision_function(x[held]), 1e-8)


def test_the_search_goes_on_below_the_grid_for_one_dominant_feature():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 8))
    y, held = x[:, 1:4] + 0.1 * rng.normal(size=(100, 3)), np.arange(100) < 20
    x[:, 0] *= 3000
    predicted = Ridge(x @ x.T, held).fit(y).predictions
    best = RidgeCV(x.var(0).sum() * PENALTIES, alpha_per_target=True).fit(x[~held], y[~held]).predict(x[held])
    close(predicted, best, 0.02)
    assert np.corrcoef(predicted.ravel(), y[held].ravel())[0, 1] > 0.98


def test_the_effect_of_a_training_picture_is_that_of_fitting_without_it():
    rng, held = np.random.default_rng(0), np.arange(20) < 5
    x, y, slopes = rng.normal(size=(20, 6)), rng.normal(size=(20, 1)), rng.normal(size=(5, 1))
    ridge = Ridge(x @ x.T, held)
    fit = ridge.fit(y := y + x[:, :1])
    theirs = RidgeCV([ridge.penalties[fit.choices[0]]])
    without = [
        theirs.fit(x[rest], y[rest]).predict(x[held]) for rest in (~held & (np.arange(20) != n) for n in range(5, 20))
    ]
    close(ridge.effects(fit, slopes), [slopes[:, 0] @ (own.ravel() - fit.predictions[:, 0]) for own in without], 1e-9)


def test_each_unit_is_scored_on_the_images_that_it_has():
    rng, images = np.random.default_rng(0), np.arange(50)
    x, own_folds = rng.normal(size=(50, 5)), images % 5
    y = x @ rng.normal(size=(5, 4)) + rng.normal(size=(50, 4))
    y[7, :3] = y[20:24, 2] = np.nan
    subject = Subject(studies.recording(y, images), True)
    split = Split.of(own_folds, images, 0)
    (folds,) = predictivity.encode_folds(x @ x.T, [subject], images, split)
    found = predictivity.subject_scores(folds, subject, images, split)
    for unit, has in enumerate(~np.isnan(y.T)):
        ridge, each = RidgeCV(x[has].var(0).sum() * PENALTIES[16:]), []
        for held in (own_folds == fold for fold in range(5)):
            predicted = ridge.fit(x[has & ~held], y[has & ~held, unit]).predict(x[has & held])
            each.append(scipy.stats.pearsonr(predicted, y[has & held, unit]).statistic)
        close(found.units[unit], np.mean(each), 1e-6)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_distances_that_are_constant_without_a_large_group_have_no_score(method):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [700, 5, 5, 5])
    distances = np.where((groups[:, None] == 0) | (groups == 0), rng.random((715, 715)), 0.3)
    rows = Rdm.of_rows(upper(distances)[None], method), Rdm.of_rows(rng.random((1, 715 * 357)), method)
    for pair in (rows, rows[::-1]):
        found = LayersOnSubsets(pair[0], groups, []).scores(pair[1]).left_out[0, 0]
        assert np.isnan(found).tolist() == [True, False, False, False]


def test_equal_models_are_not_told_apart_by_one_tested_image_a_class():
    rng, labels = np.random.default_rng(0), np.arange(32) // 4
    split = Split.of(np.where(np.arange(32) % 4, -1, 0), np.arange(32), 0, labels)

    def estimate():
        features = 0.45 * rng.normal(size=(8, 30))[labels] + rng.normal(size=(32, 30))
        return accuracy.balanced_accuracy(accuracy.classify(features @ features.T, labels, split), labels, split)

    _, low, high = np.transpose([estimate().minus(estimate()).with_interval() for _ in range(200)])
    assert np.mean((low > 0) | (high < 0)) <= 0.08
