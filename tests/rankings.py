"""Simulated studies of many layers, for the tests and for benchmarks/held_out.py.

Each image has a few latent values, which the brain data or the labels follow. A layer holds those values, times its
strength, among noise of its own. Each study gives every layer's estimate, and a function that gives the held-out
estimate of a model that is made of some of the layers.
"""

import itertools

import numpy as np
from studies import recording

from invariscope.representations.units import Subject
from invariscope.stats import accuracy, predictivity, splits
from invariscope.stats.choosing import BestInEachFold, chosen_in_folds

N_LATENT, WIDTH = 4, 20


def layers_of(rng, latent, strengths):
    for strength in strengths:
        x = rng.normal(size=(len(latent), WIDTH))
        x[:, :N_LATENT] += strength * latent
        yield x


def chosen_folds(by_layer, members):
    chosen = BestInEachFold()
    for fold, fit in (item for member in members for item in by_layer[member].items()):
        chosen.offer(fold, fit, fit.error)
    return chosen


def with_held_out(estimate, n_layers):
    layers = [estimate([n]) for n in range(n_layers)]
    return layers, lambda members: chosen_in_folds(estimate(members), [layers[n] for n in members], 0)


def sources_and_split(rng, count, grouped, labels=None):
    """Images in rows of five from one source, or with two sources each. Gives the split, and what sources share."""
    images, seed = np.arange(count), rng.integers(2**31)
    if not grouped:
        return splits.Split.of(splits.assign_folds(5, images, seed, labels), images, seed, labels), 0
    sources = np.transpose([images // 5, rng.permutation(count) // 5][:grouped])
    assigned = np.transpose(
        [splits.assign_sources_to_folds(5 if grouped == 1 else 3, each, seed, labels) for each in sources.T]
    )
    folds, crossed = (assigned[:, 0], None) if grouped == 1 else (3 * assigned[:, 0] + assigned[:, 1], assigned)
    shared = sum(rng.normal(size=(count, N_LATENT))[each] for each in sources.T)
    return splits.Split.of(folds, images, seed, labels, sources, crossed), shared


def decoding(rng, strengths, grouped=0, sizes=(40, 30, 20)):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    split, shared = sources_and_split(rng, len(labels), grouped, labels)
    latent = 1.5 * np.eye(N_LATENT)[labels] + 0.4 * shared
    by_layer = [accuracy.classify(x @ x.T, labels, split) for x in layers_of(rng, latent, strengths)]

    def estimate(members):
        return accuracy.balanced_accuracy(chosen_folds(by_layer, members), labels, split)

    return with_held_out(estimate, len(by_layer))


def encoding(rng, strengths, grouped=0, count=90):
    split, shared = sources_and_split(rng, count, grouped)
    latent, images = (rng.normal(size=(count, N_LATENT)) + shared) / np.sqrt(1 + grouped), np.arange(count)
    tuning = np.random.default_rng(0).normal(size=(N_LATENT, 8)) / 2
    subject = Subject(recording(latent @ tuning + 0.7 * rng.normal(size=(count, 8)), images), True)
    layers = layers_of(rng, latent, strengths)
    by_layer = [predictivity.encode_folds(x @ x.T, [subject], images, split)[0] for x in layers]

    def estimate(members):
        scores = predictivity.subject_scores(chosen_folds(by_layer, members), subject, images, split)
        return predictivity.mean_over_subjects([scores.mean])

    return with_held_out(estimate, len(by_layer))


def with_nothing_to_find(study, rng, n_layers=30):
    """The best score on all the data, and the held-out score."""
    estimates, held_out = study(rng, [0] * n_layers)
    return max(each.value for each in estimates), held_out(list(range(n_layers))).value


def among_models(study, rng, strength, better, n_models=10):
    """Study equally good models of three layers each, and one better model.

    Returns:
        The first model's held-out score with its interval; the same for all the equal models' layers as one model;
        whether any two equal models are called different; the better one's lead over the first; whether that is found.
    """
    _, held_out = study(rng, np.outer([strength] * n_models + [better], [0.6, 0.85, 1]).ravel())
    *equal, best = (held_out([3 * n, 3 * n + 1, 3 * n + 2]) for n in range(n_models + 1))
    pairs = list(itertools.combinations(equal, 2))
    _, lows, highs = np.transpose([a.minus(b).with_interval(n_intervals=len(pairs)) for a, b in pairs])
    lead, low, _ = best.minus(equal[0]).with_interval(n_intervals=len(pairs))
    as_one = held_out(list(range(3 * n_models))).with_interval()
    return *equal[0].with_interval(), *as_one, ((lows > 0) | (highs < 0)).any(), lead, low > 0


def coverage(values, lows, highs):
    """The share of the intervals that hold the mean over all studies."""
    return np.mean((lows <= values.mean()) & (values.mean() <= highs))
