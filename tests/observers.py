"""Simulated and published observers, for the tests and for benchmarks/error_consistency.py."""

import numpy as np
import pandas as pd
from scipy.special import expit
from studies import features

import invariscope
from invariscope.stats import agreement
from invariscope.stats.accuracy import classify, predictions_of, with_refits
from invariscope.stats.agreement import Trials, error_consistency
from invariscope.stats.splits import Split, assign_folds


def kappa_of_study(rng, shares=0.0, n_subjects=10, n_images=160, n_conditions=1, spread=0.0, sources=1):
    """Estimate κ in a study with new subjects and new images.

    People agree on which images are hard. The observer `shares` that difficulty, or at 0 errs independently within each
    condition. Subjects differ by `spread` in how far they follow it, and so many images have one source.
    """
    conditions, source = np.arange(n_images) % n_conditions, np.arange(n_images) // sources
    ease = rng.normal(size=source.max() + 1)[source] + 0.5 * rng.normal(size=n_images)
    of_condition = np.linspace(-1, 1.5, n_conditions)[conditions] if n_conditions > 1 else 0.5
    follows = 1.5 + spread * rng.normal(size=(n_subjects, 1))
    were_right = rng.random((n_subjects, n_images)) < expit(
        of_condition + follows * ease + rng.normal(0, 0.3, (n_subjects, 1))
    )
    own = rng.normal(size=source.max() + 1)[source]
    is_right = rng.random(n_images) < expit(of_condition + shares * ease + own - 0.5)
    subject, image = np.indices(were_right.shape).reshape(2, -1)
    trials = Trials(subject, image, conditions[image], np.zeros_like(image))
    images = np.arange(n_images)
    split = Split.of(
        np.zeros_like(images), images, rng.integers(2**31), sources=source[:, None] if sources > 1 else None
    )
    return error_consistency(trials, were_right.ravel(), is_right).estimate(split)


def coverage(n_studies, truth=None, seed=0, **design):
    """Give κ's mean, that mean's standard error, and how often the interval covers the truth or else the mean."""
    found = np.array(
        [kappa_of_study(np.random.default_rng([seed, n]), **design).with_interval() for n in range(n_studies)]
    )
    values, lows, highs = found.T
    target = values.mean() if truth is None else truth
    return values.mean(), values.std() / n_studies**0.5, np.mean((lows <= target) & (target <= highs))


def published(shared, name, aggregate, measure, out):
    """Give our scores and people's values on a published set, and the expected ones. `measure` makes the run."""
    folder = shared / "behaviour"
    stimuli = folder / ("conflict.csv" if name == "conflict" else name)
    how = {"measures": "decisions", "classes": "imagenet16", "aggregate": aggregate}
    run = measure(
        model="timm/resnet50.tv_in1k", stimuli=stimuli, accelerator="cpu", no_figures=True, out=out / "run", **how
    )
    labels = {"by": "shape", "conflict": "texture", "groups": ["shape_source", "texture_source"]}
    options = {"trials": folder / f"{name}-trials", "no_figures": True} | (labels if name == "conflict" else {})
    found = invariscope.behaviour(run, out=out / "behaviour", **options).behaviour.set_index("statistic")
    expected = pd.read_csv(folder / "expected.csv", index_col=["stimuli", "aggregate", "statistic"]).sort_index()
    expected = expected.loc[name, aggregate]
    return found.loc[expected.index, ["score", "people"]], expected


def read_out_of_study(rng, statistic, n_trained=160, n_tested=0, n_classes=8):
    """Estimate κ or the bias of a layer's read-out, on a test set or, without one, in five folds.

    An image's shape is as clear as people find it. Its texture fits its shape, except in the test set of the bias.
    """
    images = np.arange(n_trained + n_tested)
    shapes, ease, seed = images % n_classes, rng.normal(size=len(images)), rng.integers(2**31)
    other = np.where(images >= n_trained, (shapes + rng.integers(1, n_classes, len(images))) % n_classes, -1)
    of_shape, of_texture = (features(np.random.default_rng(n), n_classes, 100) for n in range(2))
    x = features(rng, len(images), 100) + expit(1.5 * ease)[:, None] * of_shape[shapes]
    if statistic == "bias":
        x += 0.5 * of_texture[np.where(other >= 0, other, shapes)]
    folds = np.where(images >= n_trained, 0, -1) if n_tested else assign_folds(5, images, seed, shapes)
    split, gram = Split.of(folds, images, seed, shapes), x @ x.T
    decisions = predictions_of(classify(gram, shapes, split), split)
    if statistic == "bias":
        is_right = decisions == shapes
        tally = agreement.share(images, (other >= 0) & (is_right | (decisions == other)), is_right)
        estimate = agreement.estimate_share(tally, split)
        gains = agreement.gains_of_bias(tally, shapes, other)
    else:
        subject, image = np.repeat(range(10), (folds >= 0).sum()), np.tile(images[folds >= 0], 10)
        were_right = rng.random(len(image)) < expit(0.5 + 1.5 * ease[image] + rng.normal(0, 0.3, 10)[subject])
        trials = Trials(subject, image, 0 * image, 0 * image)
        estimate = error_consistency(trials, were_right, decisions == shapes).estimate(split)
        gains = agreement.gains_of_kappa(trials, were_right, decisions, shapes)
    return with_refits(estimate, classify(gram, shapes, split, gains))
