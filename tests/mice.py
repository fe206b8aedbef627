"""A simulated texture study: five mice with four areas each, which copy four layers of rising invariance.

It serves the tests and benchmarks/areas.py. The recordings go through `compare` as a user's would.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import invariscope

AREAS = ["V1", "LM", "AL", "LI"]
CATEGORIES = np.arange(32) // 4
NOISES = np.linspace(1, 5, 4)
"""The standard deviation of a trial's noise in each area. That of the signal is 1."""


def layers_of(rng, n_units=1500):
    """Draw (layers, images, units) features. The categories differ in how alike their images are."""
    shares = np.array([0.1, 0.25, 0.4, 0.55])[:, None] * rng.uniform(0.6, 1.4, 8)
    shares = shares[:, CATEGORIES, None]
    of_category = rng.normal(size=(4, 8, n_units))[:, CATEGORIES]
    values = np.sqrt(shares) * of_category + np.sqrt(1 - shares) * rng.normal(size=of_category.shape)
    return values + rng.normal(size=(4, 1, n_units))  # each unit has a mean of its own


def relative_invariance(features):
    """Compute it in the plainest way, for categories of equal size."""
    correlations = np.corrcoef(features)
    is_within = CATEGORIES[:, None] == CATEGORIES
    within = correlations[is_within & ~np.eye(len(features), dtype=bool)].mean()
    between = correlations[~is_within].mean()
    return (within - between) / (1 - between)


def trials_of(signals, noises, rng, n_mice=5, n_repeats=8):
    """Draw (mice, areas, repeats, images, units) trials. Each image has a gain, and each repeat a baseline."""
    gains = (1 + 0.3 * rng.normal(size=(len(CATEGORIES), 1))).clip(0.2)
    shape = (n_mice, len(signals), n_repeats, *signals.shape[1:])
    drift = 0.3 * rng.normal(size=(*shape[:3], 1, shape[-1])).cumsum(2)
    noise = np.reshape(noises, (-1, 1, 1, 1)) * rng.standard_normal(shape, np.float32)
    return ((gains * signals)[:, None] + drift + noise).astype(np.float32)


def analysed(command, trials, areas=AREAS, only=None, **options):
    """Give the trials to a command, without a run. `areas` names those of the trials, and `only` is for --areas."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        table = pd.DataFrame({"id": [f"image{n}" for n in range(len(CATEGORIES))], "category": CATEGORIES})
        table.assign(view=np.arange(len(table)) % 4).to_csv(labels := Path(folder, "labels.csv"), index=False)
        axes = ["subject", f"area={','.join(areas)}", "repeat", "stimulus", "unit"]
        how = {"axes": axes, "areas": only, "labels": labels, "no_figures": True, "out": Path(folder, "out")}
        return getattr(invariscope, command)(brain=trials, **how, **options)


def study(rng, n_units=1500):
    """Give each area's error and whether its interval covers its layer, and whether two equal areas are told apart.

    Those two copy the last layer, with the least noise and with the most.
    """
    layers = layers_of(rng, n_units)
    truth = np.array([relative_invariance(features) for features in layers])
    trials = trials_of(layers[[0, 1, 2, 3, 3]], [*NOISES, NOISES[0]], rng)
    areas = analysed("compare", trials[:, :4]).areas
    pair = analysed("compare", trials[:, 3:], ["noisy", "clean"]).area_pairs.iloc[0]
    covers = (areas["relative_low"] < truth) & (truth < areas["relative_high"])
    return (areas["relative"] - truth).to_numpy(), covers.to_numpy(), pair["verdict"] != "unclear"
