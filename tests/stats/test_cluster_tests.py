"""The cluster test against MNE's, and the peaks' bootstrap against a known truth."""

import mne
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from helpers import close

from invariscope.analysis.over_time.courses import Course, OfSubjects, Whose
from invariscope.analysis.over_time.courses import tested_over_subjects as over_subjects
from invariscope.representations.times import Times
from invariscope.stats import peaks
from invariscope.stats.clusters import GrowingClusters, masses_of_t, sign_flips


def smooth_noise(rng, shape):
    return 3 * scipy.ndimage.gaussian_filter(rng.normal(size=shape), (0, 0.7, 2), mode="wrap")


def courses_of(*maps, n_flips=9999, models="aa"):
    """Test (subjects, layers, times) maps, by default as those of one model."""
    times = Times(np.arange(maps[0].shape[2], dtype=float))
    courses = [
        Course(
            Whose(model, "raw", "all"),
            list(range(each.shape[1])),
            np.linspace(0, 1, each.shape[1]),
            times,
            each.mean(0),
        )
        for model, each in zip(models, maps, strict=False)
    ]
    return over_subjects(courses, [OfSubjects(list(range(len(each))), each, each) for each in maps], n_flips, 0)


@pytest.mark.parametrize("seed", range(5))
def test_clusters_that_grow_time_by_time_are_those_of_the_whole_map(seed):
    rng = np.random.default_rng(seed)
    masses = rng.random((50, 7, 12)) * (rng.random((50, 7, 12)) < rng.uniform(0.1, 0.7))
    masses[..., 5] *= seed % 2
    growing = GrowingClusters(50, 7)
    for time in range(12):
        growing.add(np.ascontiguousarray(masses[..., time]))
    largest = [np.bincount(scipy.ndimage.label(each > 0)[0].ravel(), each.ravel()).max() for each in masses]
    close(growing.largest, largest, 1e-12)


@pytest.mark.parametrize(("n_subjects", "tolerance"), [(8, 1 / 256), (15, 0.025)])
def test_clusters_and_masses_are_mnes(n_subjects, tolerance):
    values = smooth_noise(np.random.default_rng(n_subjects), (n_subjects, 6, 160))
    values[:, 2:5, 10:20] += 0.6
    t, masks, p, _ = mne.stats.permutation_cluster_1samp_test(
        values, scipy.stats.t.ppf(0.95, n_subjects - 1), 5000, 1, seed=0, out_type="mask", verbose=False
    )
    (clusters,) = (course.clusters for course in courses_of(values))
    order = np.argsort([-t[mask].sum() for mask in masks])
    assert len(order) == len(clusters.masses) > 2
    for number, position in enumerate(order, 1):
        assert np.array_equal(clusters.numbers == number, masks[position])
    close(clusters.masses, [t[masks[position]].sum() for position in order], 1e-9)
    close(clusters.p, p[order], tolerance)


def test_a_subject_without_a_value_does_not_count_in_that_cell():
    values = np.random.default_rng(0).normal(1, 1, (8, 3))
    values[:3, 1] = values[1:, 2] = np.nan
    expected = [scipy.stats.ttest_1samp(each[np.isfinite(each)], 0).statistic for each in values.T[:2]]
    close(masses_of_t(values, sign_flips(8, 9, 0))[0], [*expected, 0], 1e-9)


def test_subjects_who_are_all_perfect_have_a_cluster():
    (course,) = courses_of(np.full((8, 1, 4), 0.5))
    assert course.clusters.p.tolist() == [1 / 256]


def test_the_maps_of_one_model_are_one_family():
    first, second = smooth_noise(np.random.default_rng(1), (20, 4, 130)).reshape(2, 10, 4, 130)
    (alone,) = courses_of(first)
    assert np.array_equal(courses_of(first, second, models="ab")[0].clusters.p, alone.clusters.p)
    assert courses_of(first, second)[0].clusters.p[0] > alone.clusters.p[0]


def test_with_no_effect_few_studies_have_a_cluster_and_planted_peaks_are_covered():
    rng = np.random.default_rng(0)
    planted = np.array([6, 10, 14])
    has_cluster, is_covered = [], []
    for _ in range(150):
        noise = smooth_noise(rng, (15, 3, 20))
        has_cluster.append(courses_of(noise, n_flips=199)[0].has_peak.any())
        (course,) = courses_of(noise + 1.5 * np.exp(-(((np.arange(20) - planted[:, None]) / 3) ** 2) / 2), n_flips=99)
        is_covered += [course.peak(n)[1] <= planted[n] <= course.peak(n)[2] for n in range(3)]
    assert 0 < np.mean(has_cluster) < 0.09
    assert np.mean(is_covered) > 0.9


def test_first_order_resamples_of_a_mean_are_its_plain_bootstrap():
    values = np.random.default_rng(0).normal(size=(2, 400))
    left_out = (values.sum(1, keepdims=True) - values) / 399
    counts = peaks.resampled_counts(400, 0)
    found = peaks.scores_of_images(values.mean(1), left_out - left_out.mean(1, keepdims=True), counts)
    close(found, counts @ values.T / 400, 1e-3)
