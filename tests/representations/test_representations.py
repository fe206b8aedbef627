"""A layer, a plain array and a recording of the same numbers answer alike."""

import numpy as np
import pytest
from helpers import CNN, close
from studies import recording
from toy_representation import PlainArray

from invariscope.measures.invariance.scores import denoised_invariance
from invariscope.representations.collection import Representations
from invariscope.representations.from_runs import models_of
from invariscope.representations.recorded_area import RecordedArea


@pytest.fixture
def results(run, photos):
    return run(
        model=CNN, label="net", size=16, stimuli=photos, layers=["conv1", "pool", "conv2"], save_features="pooled"
    )


def test_the_same_numbers_give_the_same_matrices_and_invariance(results):
    key = ("net", "pooled", "conv2")
    features = results.features(*key).astype(float)
    layer = Representations.of(models_of([results])).by_key[key]
    images = np.arange(len(features))
    area = RecordedArea(recording(features, images), "responses", images, False)
    row = results.invariance.set_index(["model", "features", "layer"]).loc[key]
    for each in (layer, PlainArray(key, features), area):
        close(each.correlation([4, 1, 7]), np.corrcoef(features[[4, 1, 7]]))
        close(each.geometry().gram(), features @ features.T)
        close(each.category_blocks(results.codes)[0], results.category_correlation(*key))
        found = denoised_invariance(each, results.codes, each.noise()).values
        close([found.mean.value, found.relative.value], row[["mean", "relative"]], 1e-4)


def test_they_are_selected_and_grouped_by_their_labels(results):
    every = Representations.of(models_of([results]))
    assert [each.key for each in every] == results.keys()
    deep = every.select(every.labels.query("features == 'raw' and layer != 'conv1'"))
    assert [each.key.layer for each in deep] == ["pool", "conv2"]
    assert [len(every.select(rows)) for _, rows in every.labels.groupby("features")] == [3, 3]
