"""Simulated studies with simple models, other methods and untrained copies, which go through `compare`'s own code.

They serve the tests and benchmarks/baselines.py. Each study has new images: 40, in 5 categories, with a size each.
"""

import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist, squareform
from toy_representation import PlainArray

from invariscope.analysis.compare import COMPARE, CompareOptions
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.scores.ranking import Ranking
from invariscope.store.records import Key, LayerInfo, ModelInfo

CODES = np.arange(40) // 8
N_LATENT = 8


@dataclass
class GivenDistances(PlainArray):
    """A layer whose `features` are its pairs' distances."""

    has_own_distances = True

    def correlation(self, among=slice(None)):
        return 1 - squareform(self.features)[among][:, among]


def leading_scores(members, brain, sizes=None, controls=(), **options):
    """Compare layers with a brain, and give the scores that lead the answer, the plain ones, and the models."""
    stimuli = StimulusSet.of([f"{row:02}" for row in range(len(CODES))], list("abcde"), CODES)
    stimuli = stimuli if sizes is None else replace(stimuli, table=stimuli.table.assign(size=list(map(str, sizes))))
    origin = Origin(stimuli)
    models = []
    for label in dict.fromkeys(each.key.model for each in members):
        infos = tuple(
            LayerInfo(m.key.layer, m.depth, "", 1, {"raw": 1}, False) for m in members if m.key.model == label
        )
        info = ModelInfo(label, "net", label in controls, ("net",) * (label in controls), infos)
        models.append(MeasuredModel(info, origin, record={"copy": controls.index(label) if label in controls else 0}))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        np.save(path := Path(folder, "brain.npy"), brain)
        axes = ["subject", "stimulus", "unit"] if brain.ndim == 3 else ["subject", "pair"]
        kind = "responses" if brain.ndim == 3 else "distance"
        options = CompareOptions(**{"brain": [str(path)], "kind": kind, "axes": axes, "permutations": 1} | options)
        layers = COMPARE.with_controls(Representations(members, models, stimuli, options), options)
        scores = [each.slices()[0] for step in COMPARE.run(layers, options).steps() for each in step.scores]
    return scores[0], scores[-1], layers.models


def partial_study(method, n_subjects, effect, seed):
    """Give the partial score and its interval, of a layer that is a weighted sum of the baselines plus its own part.

    With an effect, the subjects share that part. With `spearman` the size is no baseline.
    """
    rng = np.random.default_rng([2, seed])
    sizes = rng.normal(size=len(CODES))
    of_baselines = np.array([pdist(CODES[:, None], "hamming"), (method == "pearson") * pdist(sizes[:, None])])
    own = pdist(rng.normal(size=(len(CODES), 5)))
    layer = GivenDistances(Key("net", "raw", "layer"), np.array([1.2, 0.5]) @ of_baselines + own)
    weights = rng.lognormal(0, 0.3 * (n_subjects >= 4), (n_subjects, 3)) * [1.5, 0.4, effect]
    noise = np.array([pdist(rng.normal(size=(len(CODES), 5))) for _ in range(n_subjects)])
    beyond = ["category", "size:numbers"] if method == "pearson" else ["category"]
    partial, _, _ = leading_scores([layer], weights @ [*of_baselines, own] + noise, sizes, method=method, beyond=beyond)
    return partial.interval(layer.key)


def _responses(latent, rng, n_units, noise):
    """Mix some latent values into units, by weights from `rng`."""
    return latent @ rng.normal(size=(latent.shape[1], n_units)) / latent.shape[1] ** 0.5 + noise


def _latent(rng):
    return rng.normal(size=(len(CODES), N_LATENT)) + np.random.default_rng(0).normal(size=(5, N_LATENT))[CODES]


def method_study(method, n_subjects, effect, seed):
    """Give the plain score with its interval, and then the leading one. The layer has more features than images.

    The interval of `procrustes` is for new subjects only, so all its studies have the same images.
    """
    rng, fixed = np.random.default_rng([3, seed]), np.random.default_rng(1)
    images = np.random.default_rng(2) if method == "procrustes" else rng
    latent = _latent(images)
    layer = PlainArray(Key("net", "raw", "layer"), _responses(latent[:, :6], fixed, 100, images.normal(size=(40, 100))))
    seen = latent[:, 2:] if effect else images.normal(size=(40, 6))
    brain = [
        _responses(seen, rng if n_subjects >= 4 else fixed, 20, rng.normal(size=(40, 20))) for _ in range(n_subjects)
    ]
    leading, plain, _ = leading_scores([layer], np.array(brain), method=method, permutations=39, seed=seed)
    return *plain.interval(layer.key), *leading.interval(layer.key)


def untrained_study(n_copies, seed):
    """Say whether one more untrained network is called different from some copies. Each seed sees other things."""
    rng = np.random.default_rng([4, seed])
    latent = _latent(rng)
    controls = [f"copy{n}" for n in range(n_copies)]
    members = []
    for label in ("net", *controls):
        features = latent * rng.lognormal(0, 1, N_LATENT)
        for depth in (0, 1):
            features = np.tanh(_responses(features, rng, 30, 0))
            members.append(PlainArray(Key(label, "raw", str(depth)), features, depth))
    fixed = np.random.default_rng(1)
    brain = [_responses(latent * np.linspace(2, 0, N_LATENT), fixed, 60, 0.3 * rng.normal(size=(40, 60))) for _ in "ab"]
    scores, _, models = leading_scores(members, np.array(brain), controls=controls)
    return Ranking.of(scores, models).gap("net", "copy0").verdict != "unclear"


def coverage(studies, truth=None):
    """Give the mean of some (value, low, high), and the share of the intervals that cover it or the truth."""
    values, lows, highs = np.array(studies, float).T
    truth = values.mean() if truth is None else truth
    return values.mean(), np.mean((lows <= truth) & (truth <= highs))
