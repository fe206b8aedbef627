"""Makes the fixtures of saved analyses with whichever invariscope is imported: `python tests/saved_analyses.py FOLDER`.

Beside each folder's own files, expected.json has what that release drew and predicted.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import invariscope
from invariscope.engine import FrozenBackbone

NAMES = ("compare", "encode", "decode", "behaviour", "metamers")


def drawn_values(figure):
    """The distinct heights of a matplotlib figure's lines, and the means of its pictures and maps."""
    values = [y for axes in figure.axes for line in axes.lines for y in np.ravel(line.get_ydata())]
    values += [np.ma.masked_invalid(image.get_array()).mean() for axes in figure.axes for image in axes.images]
    return sorted({round(float(value), 6) for value in values if np.isfinite(value)})


def predictions(folder):
    images = torch.tensor(np.random.default_rng(1).random((2, 3, 8, 8), np.float32))
    return FrozenBackbone(str(folder)).features(images, "units", "pooled").tolist()


def make_all():
    import nets

    rng = np.random.default_rng(0)
    labels = np.repeat(["0", "1", "2", "3", "4"], 4)
    images = rng.integers(0, 128, (5, 8, 8, 3))[labels.astype(int)] + rng.integers(0, 128, (20, 8, 8, 3))
    np.save("images.npy", images.astype("u1"))
    np.save("labels.npy", labels)
    shutil.copy(nets.__file__, "nets.py")
    torch.save(nets.cnn().state_dict(), "weights.pt")
    model = {"model": "nets.py:cnn", "weights": "weights.pt", "label": "net", "size": 8, "layers": ["relu1", "relu2"]}
    stimuli = {"stimuli": "images.npy", "labels": "labels.npy", "no_figures": True}
    measures = ["invariance", "correlation", "decisions"]
    run = invariscope.run(**model, **stimuli, features="pooled", measures=measures, out="run")
    responses = run.coordinates("net", "pooled", "relu2")[:, :3]
    responses = responses / responses.std(0) + rng.normal(0, 0.3, (3, 20, 3))
    brain = {"brain": responses, "kind": "responses", "axes": ["repeat", "stimulus", "unit"], "no_figures": True}
    answers = np.where(rng.random((2, 20)) < 0.7, labels, "0").ravel()
    trials = pd.DataFrame({"subject": np.repeat(["=ann", "007"], 20), "image": run.ids * 2, "response": answers})
    invariscope.compare(run, **brain, permutations=9, out="compare")
    invariscope.encode(run, **brain, folds=2, save_model=True, out="encode")
    invariscope.decode(run, folds=2, no_figures=True, out="decode")
    invariscope.behaviour(run, trials=trials, folds=2, no_figures=True, out="behaviour")
    invariscope.metamers(**model, **stimuli, categories=["0", "1", "2"], per_category=1, steps=100, out="metamers")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make_all()
        expected = {"predictions": predictions(Path("encode"))}
        for name in NAMES:
            figures = invariscope.load(name).figures()
            expected[name] = {title: drawn_values(figure) for title, figure in figures.items()}
            shutil.copytree(name, target / name)
    (target / "expected.json").write_text(json.dumps(expected))
