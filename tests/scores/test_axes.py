"""Scores over two further axes, with layers that only some slices have."""

import itertools

import numpy as np
from helpers import close

from invariscope.scores.descriptions import Caption, ScoreAxis, ScoreTable, Statistic
from invariscope.scores.rows import score_rows
from invariscope.scores.scores import Scores
from invariscope.scores.shuffles import family_of, with_p_values
from invariscope.stats.estimates import Estimate
from invariscope.stats.resampling import family_p_values
from invariscope.store.records import Key

AREA = ScoreAxis("area", "Brain area")
TIME = ScoreAxis("time", "Time")
KEYS = [Key(model, "raw", layer) for model, layer in ("a1", "a2", "b1")]


def slices():
    rng = np.random.default_rng(0)
    places = list(itertools.product(["V4", "IT"], [0, 50]))[:3]
    for (area, time), keys in zip(places, (KEYS[2:], KEYS[:2], KEYS), strict=True):
        shuffles = rng.normal(size=(len(keys), 20))
        estimates = {key: Estimate(value, rng.normal(size=5)) for key, value in zip(keys, shuffles[:, 0], strict=True)}
        yield Scores.of(
            ScoreTable("toy", "Toy"),
            Statistic("r"),
            estimates,
            Caption(f"new images at {time}"),
            at={AREA: area, TIME: time},
            shared_cells={"ceiling": None},
            held_out={key.model: None for key in keys},
            shuffles=shuffles,
        )


def test_stacking_and_slicing_lose_nothing():
    parts = list(slices())
    stacked = Scores.stack(parts)
    assert dict(stacked.data.sizes) == {"area": 2, "time": 2, "entry": 3, "ranked_model": 2, "shuffle": 20}
    assert stacked.data["estimate"].sel(area="V4", time=50).notnull().sum() == 2
    for found, given in zip(stacked.slices(), parts, strict=True):
        for name in ("keys", "labels", "caption", "cells", "held_out", "signed_scores"):
            assert getattr(found, name) == getattr(given, name), name
    (row,) = score_rows(stacked.slices()[0], {("b", "1"): 1.0})
    assert list(row) == ["model", "features", "layer", "depth", "area", "time", "score", "ci_low", "ci_high", "ceiling"]
    assert (row["area"], row["time"], row["ceiling"]) == ("V4", 0, None)


def test_p_values_are_corrected_over_all_axes():
    parts = list(slices())
    tested = with_p_values(Scores.stack(parts)).slices()
    expected = family_p_values(np.vstack([part.data["shuffles"] for part in parts]).T)
    close([row["p_family"] for each in tested for row in each.cells.values()], expected, 1e-12)
    assert "in all 2 brain areas, in all 2 times" in family_of(Scores.stack(parts))
