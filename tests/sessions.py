"""Simulated recordings with repeats, which go through `encode` and `compare` as a user's would.

They serve the tests and benchmarks/ceilings.py. The images show ten objects in 24 views each, and the units are linear
in their pixels. So the layer `pixels` is a perfect model, and the noiseless responses are known.
"""

import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.stats import pearsonr, spearmanr

import invariscope

N_IMAGES = 240
N_UNITS = 60
IMAGES = np.arange(N_IMAGES)
OBJECTS = IMAGES // 24
IS_TESTED = IMAGES % 5 == 0


class Design(NamedTuple):
    shown: np.ndarray
    """Whether each session shows each image, as (sessions, images)."""
    drift: float = 0
    """The standard deviation of each unit's baseline over the sessions. That of its signal is 1."""
    options: tuple = ()


def first_sessions(counts):
    return np.arange(np.max(counts))[:, None] < np.broadcast_to(counts, N_IMAGES)


DESIGNS = {
    "4 repeats": Design(first_sessions(4)),
    "from 1 to 6 repeats": Design(first_sessions(1 + IMAGES % 6)),
    "a sixth of the images 12 times, the others once": Design(first_sessions(np.where(IMAGES % 6, 1, 12))),
    "`--test` of images shown 30 times, the others once": Design(
        first_sessions(np.where(IS_TESTED, 30, 1)), options=(("test", "set=test"),)
    ),
    "`--groups` of ten objects": Design(first_sessions(4), options=(("groups", "object"),)),
    "4 drifting sessions": Design(first_sessions(4), drift=2),
    "any 3 of 6 drifting sessions": Design(np.random.default_rng(0).random((6, N_IMAGES)).argsort(0) < 3, drift=1),
    "the first or the last 3 of 6 drifting sessions": Design(np.arange(6)[:, None] // 3 == IMAGES % 2, drift=1),
}


def make_run(folder):
    """Measure the pixels of the images, and write a table of their objects and of the test set."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10, 3))[OBJECTS] + 0.5 * rng.normal(size=(N_IMAGES, 3))
    pictures = 0.5 + (values @ rng.normal(size=(3, 16))).reshape(-1, 4, 4) / 30
    with warnings.catch_warnings(action="ignore"):
        run = invariscope.run(model="pixels", size="4x4", stimuli=pictures, no_figures=True, out=folder / "run")
    columns = {"id": run.ids, "object": OBJECTS, "set": np.where(IS_TESTED, "test", "train")}
    pd.DataFrame(columns).to_csv(folder / "labels.csv", index=False)
    return run


def trials_of(run, design, rng, noise=1.5):
    """Give the (images, units) noiseless responses, and the (sessions, images, units) trials."""
    signal = run.coordinates(*run.keys()[0])[:, :3] @ rng.normal(size=(3, N_UNITS))
    signal /= signal.std(0)
    baselines = design.drift * rng.normal(size=(len(design.shown), 1, N_UNITS))
    trials = signal + baselines + noise * rng.normal(size=(len(design.shown), *signal.shape))
    return signal + baselines.mean(0), np.where(design.shown[:, :, None], trials, np.nan)


def analysed(name, run, trials, **options):
    how = {"kind": "responses", "axes": ["repeat", "stimulus", "unit"], "no_figures": True}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return getattr(invariscope, name)(run, brain=trials, **how, **options, out=Path(folder) / "out")


def ceilings(run, design, rng):
    """Give what the noiseless responses score and the ceiling, first of `encode` and then of `compare`. Between those
    stands the perfect model's `normalised`."""
    signal, trials = trials_of(run, design, rng)
    means = np.nanmean(trials, 0)
    options = dict(design.options)
    scored = IS_TESTED if "test" in options else IMAGES
    encoded = analysed("encode", run, trials, labels=run.path.parent / "labels.csv", **options).encoding.iloc[0]
    compared = analysed("compare", run, trials, permutations=1).comparison.iloc[0]
    return [
        pearsonr(signal[scored], means[scored]).statistic.mean(),
        encoded["ceiling"],
        encoded["normalised"],
        spearmanr(pdist(signal, "correlation"), pdist(means, "correlation")).statistic,
        compared["ceiling_repeats"],
    ]
