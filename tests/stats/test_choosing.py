"""A layer that is chosen on other data has no selection bias. benchmarks/held_out.py has the full-size simulations."""

import numpy as np
import pytest
import rankings
from helpers import close
from sklearn.linear_model import Ridge as SklearnRidge

from invariscope.stats.choosing import chosen_on_other_half, halves, on_halves_of_subjects
from invariscope.stats.estimates import Estimate
from invariscope.stats.ridge import Ridge
from invariscope.stats.splits import Split, assign_sources_to_folds


@pytest.mark.parametrize(("study", "chance"), [(rankings.encoding, 0), (rankings.decoding, 1 / 3)])
def test_with_nothing_to_find_the_held_out_score_is_at_chance_and_the_best_is_not(study, chance):
    rng = np.random.default_rng(0)
    values = np.array([rankings.with_nothing_to_find(study, rng, n_layers=6) for _ in range(30)]) - chance
    best, held_out = values.mean(0) / (values.std(0, ddof=1) / np.sqrt(len(values)))
    assert best > 5
    assert abs(held_out) < 3


def test_each_half_has_half_of_each_category():
    categories = np.repeat([0, 1, 2], [4, 5, 9])
    masks = halves(categories, seed=0)
    assert len(masks) == 40
    for first, second in zip(masks[::2], masks[1::2], strict=True):
        assert (first ^ second).all()
        assert abs(np.bincount(categories[first]) - np.bincount(categories[second])).max() <= 1


def test_the_choice_is_made_on_one_half_and_scored_on_the_other_after_centring():
    estimates = [Estimate(2, None, np.array([1.0, 3])), Estimate(1, None, np.array([0.0, 2]))]
    on_halves = np.array([[15, 9, np.nan, 99], [20, 24, 23, 21]])  # centred: 5, −1, NaN, NaN and −1, 3, 2, 0
    assert chosen_on_other_half(estimates, on_halves, 0).value == (-1 - 1 + 0 + 2) / 4


def test_a_clear_winner_keeps_its_own_score_and_interval():
    rng = np.random.default_rng(0)
    left_out = rng.normal(0, 0.002, (2, 30)) + np.array([[0.5], [0.1]])
    estimates = [Estimate(0.5, left_out[0]), Estimate(0.1, left_out[1])]
    found = chosen_on_other_half(estimates, rng.normal(0.7, 0.01, (2, 40)), 0)
    close(found.with_interval(), estimates[0].with_interval(), 1e-9)


def test_with_new_subjects_those_who_choose_do_not_score():
    on_halves = np.broadcast_to(2.0 ** np.arange(6)[:, None], (6, 40))  # the sum tells who took part
    sums = (3 * on_halves_of_subjects(on_halves, True, 0)).round().astype(int)
    assert (sums[::2] ^ sums[1::2] == 63).all()
    close(on_halves_of_subjects(on_halves, False, 0), 63 / 6)


@pytest.mark.parametrize("n_columns", [1, 2])
def test_the_inner_error_is_that_of_fitting_without_an_images_sources(n_columns):
    rng, images = np.random.default_rng(0), np.arange(40)
    x, y, sources = rng.normal(size=(40, 60)), rng.normal(size=(40, 2)), rng.integers(0, 9, (40, n_columns))
    split = Split.of(np.where(sources[:, 0] == 0, 0, -1), images, 0, sources=sources)
    solver = Ridge.for_fold(x @ x.T, split, 0)
    fit = solver.fit(y, together=True)
    for place, image in enumerate(solver.trained):
        rest = solver.trained[(sources[solver.trained] != sources[image]).all(1)]
        theirs = SklearnRidge(solver.penalties[fit.choices[0]]).fit(x[rest], y[rest])
        close(fit.errors[place], y[image] - theirs.predict(x[[image]])[0], 1e-8)


def test_sources_are_dealt_whole_with_each_class_spread():
    sources = np.repeat(np.arange(24), np.tile([2, 5, 3], 8))
    classes = sources // 3
    folds = assign_sources_to_folds(3, sources, 0, classes)
    assert all(len(set(folds[sources == source])) == 1 for source in range(24))
    assert all(len(set(folds[classes == k])) == 3 for k in range(8))
    assert np.ptp(np.bincount(folds)) <= 3


def test_a_choice_among_close_layers_widens_the_interval_and_a_clear_one_does_not():
    for strengths, is_wider in (([0.8] * 4, True), ([0, 0, 3], False)):
        _, held_out = rankings.encoding(np.random.default_rng(0), strengths)
        estimate = held_out(list(range(len(strengths))))
        widths = [np.ptp(each.with_interval()[1:]) for each in (estimate, estimate._replace(added_variance=0))]
        assert (widths[0] > 1.05 * widths[1]) == is_wider
