"""Simulated studies with a known truth, for the tests and for benchmarks/known_truth.py."""

from pathlib import Path

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist

from invariscope.representations.halves import noisy_matrices
from invariscope.representations.recorded_area import RecordedArea
from invariscope.representations.recordings import Recording
from invariscope.representations.units import Subject
from invariscope.stats import accuracy, predictivity, splits
from invariscope.stats.ceilings import NoisyCopies, repeats_ceiling
from invariscope.stats.similarity import upper
from invariscope.stats.splits import Split


def features(rng, count, width):
    """The variances fall off as in a network's layer."""
    return rng.normal(size=(count, width)) / np.arange(1, width + 1) ** 0.4


def recording(trials, shown):
    """Of (trials, units) responses, and the image of each trial."""
    units = np.arange(trials.shape[1])
    return Recording(Path(), "", "", [trials], np.arange(len(shown)), shown, units, list(map(str, units)))


def decoding(rng, sizes, effect, width=100, copies=1, n_folds=5):
    """The estimate of one study with classes of these sizes. The classes' means are the same in every study."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    x = features(rng, len(labels), width) + effect * features(np.random.default_rng(0), len(sizes), width)[labels]
    pictures, seed = np.arange(len(labels)).repeat(copies), rng.integers(2**31)
    x, labels = x[pictures], labels[pictures]
    split = Split.of(splits.assign_folds(n_folds, pictures, seed, labels), pictures, seed, labels)
    return accuracy.balanced_accuracy(accuracy.classify(x @ x.T, labels, split), labels, split)


def encoding(rng, count, effect, width=100, units=10, missing=0.0):
    """The estimate of one study. The units' tuning is the same in every study, and half of them lack some images."""
    x, tuning = features(rng, count, width), np.random.default_rng(0).normal(size=(width, units))
    responses = effect * x @ tuning / np.sqrt(np.sum(np.arange(1, width + 1) ** -0.8)) + rng.normal(size=(count, units))
    responses[rng.random(count) < missing, ::2] = np.nan
    images, seed = np.arange(count), rng.integers(2**31)
    split = Split.of(splits.assign_folds(5, images, seed), images, seed)
    subject = Subject(recording(responses, images), True)
    (folds,) = predictivity.encode_folds(x @ x.T, [subject], images, split)
    return predictivity.mean_over_subjects([predictivity.subject_scores(folds, subject, images, split).mean])


def mean_and_coverage(estimates, truth=None):
    """Without a `truth`, it is the mean over these studies."""
    values, low, high = np.array([estimate.with_interval() for estimate in estimates]).T
    truth = values.mean() if truth is None else truth
    return values.mean(), np.mean((low <= truth) & (truth <= high))


def relative_width(estimates):
    """The median interval, over the narrowest that would cover normal values 95% of the time."""
    values, low, high = np.array([estimate.with_interval() for estimate in estimates]).T
    return np.median(high - low) / (2 * 1.96 * values.std())


def ceilings(rng, trials, noise, method="spearman", units=40, offset=0.0):
    """Two pairs of (what the noiseless responses score, the ceiling): of `encode`, and of `compare`.

    `trials` has each image's number of them. `offset` is the spread of the units' mean rates.
    """
    signal = rng.normal(size=(len(trials), 16)) @ rng.normal(size=(16, units)) / 4 + offset * rng.normal(size=units)
    images = np.arange(len(trials))
    shown = images.repeat(trials)
    own = recording(signal[shown] + noise * rng.normal(size=(len(shown), units)), shown)
    means = own.means(slice(None)).mean
    by_unit = np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(signal.T, means.T, strict=True)])
    correlate = {"spearman": stats.spearmanr, "pearson": stats.pearsonr, "kendall": stats.kendalltau}[method]
    by_pair = correlate(pdist(signal, "correlation"), pdist(means, "correlation")).statistic
    return (by_unit, Subject(own, False).ceilings([images]).mean()), (by_pair, ceiling_of_distances(own, method))


def ceiling_of_distances(own, method):
    matrices = RecordedArea(own, "responses", own.stimuli, False)
    adjusted, halves, kinds = noisy_matrices(matrices, 0)
    halves = (upper(1 - np.array(both)) for both in halves)
    return repeats_ceiling(
        NoisyCopies(upper(1 - matrices.whole), upper(1 - adjusted), halves, upper(kinds), upper(kinds) < 0), method, 0
    )[0]
