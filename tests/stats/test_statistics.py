"""Seeded simulations: intervals cover the truth, and tests reject as often as they say."""

import itertools

import numpy as np
import pytest
import scipy.stats
from helpers import close
from scipy.spatial.distance import squareform

from invariscope.measures.tolerance.per_image import PerImage
from invariscope.stats import invariance, resampling, shuffling, subsets
from invariscope.stats.choosing import halves
from invariscope.stats.estimates import Estimate
from invariscope.stats.rdms import Rdm, correlate
from invariscope.stats.shuffling import ShuffledScores
from invariscope.stats.similarity import upper


def coverage(estimates, truth=None, limits=()):
    values, low, high = np.array([estimate.with_interval(*limits) for estimate in estimates]).T
    truth = values.mean() if truth is None else truth
    return np.mean((low <= truth) & (truth <= high))


def distances(points):
    unit = points - points.mean(-1, keepdims=True)
    unit /= np.linalg.norm(unit, axis=-1, keepdims=True)
    return upper(1 - unit @ unit.swapaxes(-1, -2))


def test_tolerance_intervals_and_paired_differences_cover():
    rng, groups, found = np.random.default_rng(0), np.arange(48) % 3, []
    pairs, shared = (groups[:, None] == groups) & ~np.eye(48, dtype=bool), rng.normal(size=40)
    for _ in range(600):
        x, noise, both = (
            shared + rng.normal(size=(48, 40)),
            rng.normal(size=(48, 40)) * rng.uniform(0.5, 1.5, (48, 1)),
            [],
        )
        for strength in (0.7, 1):
            r = np.corrcoef(x + strength * noise + 0.3 * rng.normal(size=x.shape), x)[:48, 48:]
            both.append(
                PerImage(np.diagonal(r), r.mean(1, where=pairs), r.mean(0, where=pairs), r[0], pairs.sum(1)).estimate()[
                    2
                ]
            )
        found.append((both[0], both[0].minus(both[1])))
    assert all(0.92 <= coverage(estimates) <= 0.98 for estimates in zip(*found, strict=True))


@pytest.mark.slow
def test_intervals_of_few_images_stay_within_one_and_still_cover():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(300):
        own = distances(rng.normal(size=(5, 20)))
        layer, subjects = (
            Rdm.of_rows(own[None], "spearman"),
            Rdm.of_rows(own + rng.normal(0, 0.12, (2, 10)), "spearman"),
        )
        whole, left_out, _ = subsets.LayersOnSubsets(layer, np.arange(5), []).scores(subjects)
        estimates.append(Estimate.of_subjects(whole[0], left_out[0]))
    assert max(estimate.with_interval(-1, 1)[2] for estimate in estimates) == 1
    assert coverage(estimates, None, (-1, 1)) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("rotated", [False, True])
def test_p_family_holds_its_level_and_finds_more_than_holm(monkeypatch, rotated):
    if rotated:
        monkeypatch.setattr(shuffling, "_ROTATED_FROM", 0)
    rng = np.random.default_rng(1)

    def rejects(effect):
        steps = np.cumsum(rng.normal(size=(50, 12, 10)) * np.r_[1, [0.15] * 49][:, None, None], 0)
        brain = distances(effect * steps[25] + rng.normal(size=(12, 10)))
        count = 199 if rotated else 999 if effect else 119
        shuffled = ShuffledScores(Rdm.of_rows([brain], "pearson"), count, rng.integers(2**31))
        shuffles = shuffled.of(Rdm.of_rows(distances(steps[:: 5 if rotated else 1]), "pearson"))
        p = resampling.p_values(shuffles)
        assert (resampling.family_p_values(shuffles) >= p).all()
        return resampling.family_p_values(shuffles).min() <= 0.05, resampling.holm(p).min() <= 0.05

    assert 0.03 <= np.mean([rejects(0)[0] for _ in range(600)]) <= 0.07
    if not rotated:
        family, holm = np.mean([rejects(0.6) for _ in range(80)], 0)
        assert family > holm + 0.1


@pytest.mark.parametrize("count", [15, 16])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_rotations_give_the_p_of_plain_shuffles(monkeypatch, count, has_gaps):
    rng = np.random.default_rng(0)
    layers, brains = (distances(rng.normal(size=(n_rows, count, 8))) for n_rows in (3, 2))
    brains[0, :20] = np.nan if has_gaps else 1
    layers, brains = Rdm.of_rows(layers, "pearson"), Rdm.of_rows(brains, "pearson")
    plain = ShuffledScores(brains, 4999, 0).of(layers)
    monkeypatch.setattr(shuffling, "_ROTATED_FROM", 0)
    rotated = ShuffledScores(brains, 4999, 0).of(layers)
    for shuffles in (plain, rotated):
        close(shuffles[0], correlate(layers, brains).mean(1), 1e-6)
    close(resampling.p_values(rotated), resampling.p_values(plain), 0.03)
    assert not np.allclose(rotated, plain, atol=1e-3)


@pytest.mark.parametrize("count", [5, 6])
def test_each_rotation_is_a_shuffle_of_the_stimuli(monkeypatch, count):
    monkeypatch.setattr(shuffling, "_ROTATED_FROM", 0)
    row, weights = np.random.default_rng(0).random((2, count * (count - 1) // 2))
    square = squareform(weights)
    possible = np.array([upper(square[np.ix_(each, each)]) @ row for each in itertools.permutations(range(count))])
    sums = shuffling.ShuffledSums([weights], 28, 0).of([row]).ravel()
    assert len(sums) == 29
    close(abs(sums[:, None] - possible).min(1), 0, 1e-6)


@pytest.mark.parametrize("n_levels", [2, 50, None])
@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_large_rdms_in_many_parts_give_scipys_scores(monkeypatch, n_levels, method):
    monkeypatch.setattr("invariscope.stats.condensed.STRIP_VALUES", 1000)
    monkeypatch.setattr("invariscope.stats.rdms._MOST_IN_FLOAT64", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=7140) if n_levels is None else -rng.integers(0, n_levels, 7140) * rng.choice([-1.0, 1.0], 7140)
    y = np.where(rng.random(7140) < 0.1, np.nan, 1 + 1e-4 * (x + rng.normal(size=7140)))
    has = ~np.isnan(y)
    expected = (scipy.stats.spearmanr if method == "spearman" else scipy.stats.pearsonr)(x[has], y[has]).statistic
    found = subsets.LayersOnSubsets(Rdm.of_rows([x], method), np.arange(120), []).scores(Rdm.of_rows([y], method))
    close(found.whole, expected, 1e-7)
    close(found.left_out.mean(), expected, 1e-4)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_the_scores_on_subsets_equal_ranking_anew(method):
    rng, units = np.random.default_rng(0), np.arange(14) % 5
    layers, subjects = (rng.integers(0, levels, (3, 91)) / 7 for levels in (1000, 4))
    correlate = scipy.stats.spearmanr if method == "spearman" else scipy.stats.pearsonr
    kept = [upper(np.outer(stay, stay)) for stay in (*(units != unit for unit in range(5)), units < 2)]
    expected = [[[correlate(a[keep], b[keep]).statistic for keep in kept] for b in subjects] for a in layers]
    found = subsets.LayersOnSubsets(Rdm.of_rows(layers, method), units, [np.arange(5) < 2])
    found = found.scores(Rdm.of_rows(subjects, method))
    close(np.concatenate(found[1:], -1), expected, 1e-12)


@pytest.mark.parametrize("method", ["spearman", "pearson", "kendall"])
@pytest.mark.parametrize("n_units", [110, 55])
def test_the_infinitesimal_jackknife_follows_the_exact_one(monkeypatch, method, n_units):
    rng, units = np.random.default_rng(0), np.arange(110) % n_units
    points = rng.normal(size=(110, 6))
    layer = Rdm.of_rows(distances(points)[None], method)
    brain = distances(points + 0.7 * rng.normal(size=points.shape)).round(1)  # with ties
    brain[:200] = np.nan
    found = []
    for most in (0, 1000):
        monkeypatch.setattr(subsets, "MOST_RESCORED", most)
        scores = subsets.LayersOnSubsets(layer, units, halves(np.zeros(n_units, int), 0)[:6]).scores(
            Rdm.of_rows(brain[None], method)
        )
        found.append([each[0, 0] - scores.whole[0, 0] for each in scores[1:]])
    for linear, exact, share in zip(*found, (0.03, 0.15), strict=True):
        close(linear, exact, share * abs(exact).max())


def test_lone_images_share_a_stratum():
    assert resampling.strata_of(np.array([0, 0, 0, 1, 1, 2])).tolist() == [0, 0, 0, 1, 1, 1]
    assert resampling.strata_of(np.array([0, 0, 5, 7, 9])).tolist() == [0, 0, 1, 1, 1]
    assert resampling.strata_of(np.full(4, -1)).tolist() == [0] * 4


def test_auc_within_and_between():
    rng, codes = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2, 2, 2, 2, 3])
    matrix = np.corrcoef(rng.normal(size=(10, 5)) + np.eye(5)[codes]).round(1)
    within, between = (
        [matrix[i, j] for i, j in itertools.combinations(range(9), 2) if (codes[i] == codes[j]) == same]
        for same in (True, False)
    )
    close(
        invariance.auc(matrix, codes, False),
        scipy.stats.mannwhitneyu(within, between).statistic / len(within) / len(between),
        1e-12,
    )
    means, sizes = invariance.category_means(invariance.block_sums(matrix, codes, 4), codes, np.full(10, True), False)
    close(
        [invariance.invariance_row(means, sizes, None)[name] for name in ("within", "between")],
        [np.diagonal(means)[:3].mean(), upper(means[:3, :3]).mean()],
        1e-12,
    )
