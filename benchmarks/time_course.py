"""`compare` for a recording over time, as a whole command with its figures, beside a loop over rsatoolbox's `compare`.

    python benchmarks/time_course.py [--times 100] [--subjects 15] [--keep DIR]

The run has the 92 images of Kriegeskorte et al. (2008), and 100 layers of an untrained ResNet-50. The simulated
subjects follow ever deeper layers as time goes on. rsatoolbox gives the bare scores: no intervals, tests or figures.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import scipy.ndimage
from scipy.spatial.distance import squareform
from work import command, machine, timed

import invariscope

N_LAYERS = 100
PEER = """
import sys
import numpy as np
from rsatoolbox.rdm import RDMs, compare
layers, brain = RDMs(np.load(sys.argv[1])), np.load(sys.argv[2])
scores = [compare(layers, RDMs(brain[:, time]), "spearman").mean(1) for time in range(brain.shape[1])]
np.save(sys.argv[3], scores)
"""


def make_run(folder):
    """Measure the layers, and save their distances for rsatoolbox."""
    how = {"model": "resnet50", "weights": "random", "size": 64, "features": "raw", "no_figures": True}
    how |= {"stimuli": invariscope.data("it92") / "stimuli.csv"}
    names = [f"layer{stage}.{block}" for stage, depth in enumerate((3, 4, 6, 3), 1) for block in range(depth)]
    parts = ("conv1", "bn1", "conv2", "bn2", "conv3", "bn3")
    layers = ["conv1", "bn1", "relu", "maxpool", *(f"{name}.{part}" for name in names for part in parts)]
    run = invariscope.run(**how, layers=layers[:N_LAYERS], out=folder / "run")
    distances = np.array([squareform(1 - run.correlation(*key), checks=False) for key in run.keys()])  # noqa: SIM118
    np.save(folder / "layers.npy", distances)
    return distances


def make_brain(distances, n_subjects, times):
    """Give (subjects, times, pairs) distances, with noise that is smooth over time."""
    rng = np.random.default_rng(0)
    standardised = (distances - distances.mean(1, keepdims=True)) / distances.std(1, keepdims=True)
    peaks = np.linspace(90, 350, len(distances))
    signal = np.exp(-(((times[:, None] - peaks) / 50) ** 2) / 2) @ standardised / 200
    noise = rng.standard_normal((n_subjects, len(times), distances.shape[1]), np.float32)
    return (signal + 2 * scipy.ndimage.gaussian_filter1d(noise, 2, axis=1)).astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--times", type=int, default=100)
    parser.add_argument("--subjects", type=int, default=15)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave the files there")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        distances = make_run(folder)
        np.save(folder / "brain.npy", make_brain(distances, options.subjects, np.linspace(-100, 890, options.times)))
        axes = ["subject", "time=-100..890ms", "pair"]
        ours = command("compare", folder / "run", brain=folder / "brain.npy", kind="distance", axes=axes)
        seconds, peak, _ = timed("invariscope", [*ours, "--out", folder / "over-time"])
        files = [folder / name for name in ("layers.npy", "brain.npy", "scores.npy")]
        peers_seconds, peers_peak, _ = timed("rsatoolbox", ["-c", PEER, *files])
        scores = invariscope.load(folder / "over-time").comparison["score"].to_numpy()
        difference = np.abs(scores - np.load(files[2]).ravel()).max()
    print(f"\n92 images, {options.subjects} subjects, {options.times} times, {len(distances)} layers")
    print(f"| invariscope | {seconds:.1f} s | {peak:.2f} GiB | {seconds / peers_seconds:.1f} × rsatoolbox |")
    print(
        f"| rsatoolbox's bare scores | {peers_seconds:.1f} s | {peers_peak:.2f} GiB | they differ by {difference:.0e} |"
    )
    if not difference < 1e-6:
        raise SystemExit("The scores disagree.")


if __name__ == "__main__":
    main()
