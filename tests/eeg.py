"""Simulated recordings over time, for the tests and for benchmarks/time_statistics.py.

A model's layers have unrelated features. Each layer's distances show in the subjects' around a time of its own, which
is later for deeper layers. The subjects differ in their latency and their gain, and their noise is smooth over time.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import scipy.ndimage
from scipy.spatial.distance import pdist
from toy_representation import PlainArray

from invariscope.analysis import compare
from invariscope.io.frames import numeric
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.scores.ranking import Ranking
from invariscope.store.records import Key, LayerInfo, ModelInfo

TIMES = np.arange(-60, 321, 20.0)
PEAKS = np.array([80, 140, 200])
AXES = ["subject", "time=-60..320ms", "pair"]


def layers_of(features):
    """Make one model of (layers, images, features) values."""
    depths = np.linspace(0, 1, len(features))
    stimuli = StimulusSet.of([f"{row:03}" for row in range(features.shape[1])], [], np.full(features.shape[1], -1))
    infos = tuple(LayerInfo(f"layer{n}", depth, "", 1, {"raw": 1}, False) for n, depth in enumerate(depths))
    model = MeasuredModel(ModelInfo("net", "net", False, (), infos), Origin(stimuli), record={"description": "Arrays."})
    members = [
        PlainArray(Key("net", "raw", info.name), own, info.depth) for info, own in zip(infos, features, strict=True)
    ]
    return Representations(members, [model], stimuli)


def distances_of(features, n_subjects, strength, rng, of_subjects=None):
    """Give (subjects, times, pairs) distances. `of_subjects` draws their latencies and gains, if `rng` is not to."""
    of_layers = np.array([pdist(each, "correlation") for each in features])
    of_layers /= of_layers.std(1, keepdims=True)
    delays, gains = (of_subjects or rng).normal(0, [[15], [0.25]], (2, n_subjects))
    weights = np.exp(-(((TIMES[:, None] - PEAKS - delays[:, None, None]) / 45) ** 2) / 2 + gains[:, None, None])
    # Part of the noise belongs to single images, as that of trials does.
    n_images = features.shape[1]
    of_images = rng.normal(size=(n_subjects, len(TIMES), n_images))
    first, second = np.triu_indices(n_images, 1)
    noise = rng.normal(size=(n_subjects, len(TIMES), len(first))) + 0.3 * (
        of_images[..., first] + of_images[..., second]
    )
    return strength * weights @ of_layers + 2 * scipy.ndimage.gaussian_filter1d(noise, 1.5, axis=1, mode="wrap")


def study(n_subjects, strength, seed, n_images=20, permutations=999):
    """Put one study through `compare`. With many subjects those are new in each study, and otherwise the images.

    Returns its tables over time, and the model's held-out score with its interval.
    """
    rng, fixed = np.random.default_rng([1, seed]), np.random.default_rng(0)
    features = (fixed if n_subjects >= 6 else rng).normal(size=(len(PEAKS), n_images, 30))
    layers = layers_of(features)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "eeg.npy")
        np.save(path, distances_of(features, n_subjects, strength, rng, None if n_subjects >= 6 else fixed))
        how = {"kind": "distance", "axes": AXES, "permutations": permutations, "seed": seed}
        steps = compare.compare(layers, compare.CompareOptions(brain=[str(path)], **how)).steps()
    (scores,) = (each for step in steps for each in step.scores)
    tables = {name: numeric(table) for step in steps for name, table in step.timed_tables.items()}
    return tables, Ranking.of(scores.slices()[0], layers.models).standings[0][2:]
