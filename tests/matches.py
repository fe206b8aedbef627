"""Simulated studies of a match to the brain, which go through `compare`'s own code with its default options.

They serve the tests and benchmarks/verdicts.py. An image has twelve latent values. The first four follow its category,
if it has one. Model A sees those and the next four, and model B those and the last four. So the two models are equally
good, and yet err differently. The subjects see all twelve, each through weights of their own.
"""

import contextlib
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from invariscope.analysis import compare
from invariscope.representations.recordings import BrainData, Recording
from invariscope.representations.work import LayerWork
from invariscope.scores.ranking import Ranking
from invariscope.stats.estimates import Estimate
from invariscope.stats.similarity import upper
from invariscope.store.records import Key

SIZES = {"no categories": [60], "6 unequal categories": [12, 12, 12, 12, 23, 21], "8 × 4": [4] * 8}
WIDTH = 48
MODELS = [SimpleNamespace(label=label, is_control=False, is_compared_with=lambda other: False) for label in "AB"]


class Design(NamedTuple):
    categories: str
    n_subjects: int
    n_layers: int
    effect: bool


def distances_of_study(design, rng):
    """Give each image's category, the (2 × layers, N, N) distances of both models, and the subjects' (S, N, N)."""
    sizes = SIZES[design.categories]
    codes = np.repeat(np.arange(len(sizes)), sizes)
    world = np.random.default_rng(0)  # what stays the same in every study
    means = 1.5 * world.normal(size=(len(sizes), 4)) * (len(sizes) > 1)
    # Centred and orthonormal, so that all latent values count alike in a correlation.
    axes = np.linalg.qr(np.c_[np.ones(WIDTH), world.normal(size=(WIDTH, 12))])[0][:, 1:].T

    def latent_values():
        return rng.normal(size=(len(codes), 12)) + np.pad(means, [(0, 0), (0, 8)])[codes]

    def distances(values, noise):
        return 1 - np.corrcoef(values @ axes + noise)

    latent = latent_values()
    layers = []
    for seen in ([1] * 8 + [0] * 4, [1] * 4 + [0] * 4 + [1] * 4):
        noise = rng.normal(size=(len(codes), WIDTH))
        for depth in np.linspace(1, 0, design.n_layers):
            # Neighbouring layers share most of their noise, and several layers are nearly the best.
            noise = 0.8 * noise + 0.6 * rng.normal(size=noise.shape)
            weights = np.where(np.arange(12) < 4, 0.6 + 0.4 * depth, 1.2 - 0.4 * depth) * seen
            layers.append(distances(latent * weights, 0.6 * noise))
    in_brain = latent if design.effect else rng.normal(size=latent.shape)
    subjects = []
    for _ in range(design.n_subjects):
        if design.n_subjects >= 4:  # the interval is for new subjects, who may favour either model
            weights = rng.lognormal(0, 0.25, 3).repeat(4)
        else:
            weights = world.lognormal(0, 0.25, 2).repeat([4, 8])
        subjects.append(distances(in_brain * weights, 0.7 * rng.normal(size=(len(codes), WIDTH))))
    return codes, np.array(layers), np.array(subjects)


def compared(codes, layers, subjects, **options):
    """Run `compare` on two models' distances and on the subjects', and give its scores."""
    n_layers = len(layers) // 2
    keys = [Key(model, "raw", str(layer)) for model in "AB" for layer in range(n_layers)]
    has_categories = codes.max() > 0
    stimuli = SimpleNamespace(
        ids=list(map(str, range(len(codes)))),
        codes=codes if has_categories else codes - 1,
        categories=list(set(codes)) * int(has_categories),
    )
    representations = [
        SimpleNamespace(key=key, omits=False, has_own_distances=False, distances_among=lambda _, own=own: upper(own))
        for key, own in zip(keys, layers, strict=True)
    ]
    saved = SimpleNamespace(
        models=[SimpleNamespace(label=label, is_control=False, matrix_keys=lambda: keys) for label in "AB"],
        with_matrices=representations,
        work=LayerWork(),
        stimuli=stimuli,
        have_image_matrices=True,
        depths={key[::2]: 0 for key in keys},
        matcher=lambda level: None,
    )
    images = np.arange(len(codes))
    recordings = [
        Recording(Path(), "all", str(n), [each], images, images, images[:0], []) for n, each in enumerate(subjects)
    ]
    # The shuffles give only the p-values, which take most of the time and have simulations of their own.
    options = compare.CompareOptions(brain=["simulated"], permutations=1, **options)
    brain = BrainData("distance", "image", recordings, [])
    with mock.patch.object(compare, "read_brain", return_value=brain), warnings.catch_warnings(action="ignore"):
        return next(step.scores[0].slices()[0] for step in compare.compare(saved, options).steps() if step.scores)


@contextlib.contextmanager
def watching_choices():
    """Yield a list that gets, for each model in turn, the estimates of the layers that its halves chose."""
    choices = []
    mean_of = Estimate.mean_of

    def noted(estimates):
        choices.append(estimates)
        return mean_of(estimates)

    with mock.patch.object(Estimate, "mean_of", noted):
        yield choices


def study(design, seed):
    """Give model A's held-out score with its interval, whether one model was called higher, and then for each layer
    of A how often it was chosen, and the mean of its score and that of B's layer."""
    with watching_choices() as choices:
        scores = compared(*distances_of_study(design, np.random.default_rng([1, seed])))
    ranking = Ranking.of(scores, MODELS)
    standing = next(each for each in ranking.standings if each.best.model == "A")
    estimates = list(scores.estimates.values())
    chosen = choices[0] if choices else estimates[:1]
    shares = [np.mean([each is layer for each in chosen]) for layer in estimates[: design.n_layers]]
    values = np.reshape([each.value for each in estimates], (2, -1)).mean(0)
    return [standing.held_out, standing.low, standing.high, ranking.gaps[0].verdict != "unclear", *shares, *values]


def summary(design, studies):
    """Give the mean true score of the chosen layers, the bias, the coverage, the width over the ideal, and how often
    one of the equal models was called higher. A layer's true score is its mean over all the studies."""
    held_out, low, high, is_higher, *by_layer = np.array(studies, float).T
    shares, values = np.split(np.array(by_layer), 2)
    truth = values.mean(1) @ shares if design.effect else np.zeros(len(held_out))
    width = np.median(high - low) / (3.92 * held_out.std())
    return truth.mean(), np.mean(held_out - truth), np.mean((low <= truth) & (truth <= high)), width, is_higher.mean()
