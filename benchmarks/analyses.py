"""The time and memory of `compare` and `encode` on thousands of images, beside rsatoolbox and an earlier release.

python benchmarks/analyses.py [--earlier CHECKOUT] [--folder DIR] [--only compare beyond large nsd encode]

The images are made here, and the network is a small untrained one: an analysis sees only their N×N matrices.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from work import checkout_at, command, machine, timed

import invariscope

NETWORK = f"{Path(__file__).parents[1] / 'tests/nets.py'}:cnn"
LAYERS = ["conv1", "relu1", "conv2", "relu2"]
RSATOOLBOX = """
import sys, h5py, numpy as np, rsatoolbox
from scipy.spatial.distance import squareform
matrices = []
with h5py.File(sys.argv[1]) as file:
    file.visititems(lambda name, node: matrices.append(node) if name.endswith("/correlation") else None)
    layers = rsatoolbox.rdm.RDMs(np.array([squareform(1 - each[()], checks=False) for each in matrices]))
brain = rsatoolbox.rdm.RDMs(np.load(sys.argv[2]))
print(*sorted(rsatoolbox.rdm.compare(layers, brain, "spearman").mean(1).tolist()))
"""


def running(checkout):
    """The environment in which Python runs that checkout's code, and not the current folder's."""
    return {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"} if checkout else {}


def make_run(folder, count, layers=LAYERS, checkout=None):
    """Run the network on so many small pictures, unless the folder has that run. Also give each picture's causes."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(count, 40))
    run = folder / f"run{count}-{len(layers)}"
    if not run.exists():
        pictures = 128 + 4 * causes @ rng.normal(size=(40, 768)) + 10 * rng.normal(size=(count, 768))
        np.save(folder / "pictures.npy", pictures.clip(0, 255).astype(np.uint8).reshape(count, 16, 16, 3))
        how = {"size": 16, "layers": layers, "features": "raw", "measures": "correlation", "out": run}
        words = command("run", "--no-figures", model=NETWORK, stimuli=folder / "pictures.npy", **how)
        timed(f"the run of {count:,} images", words, **running(checkout))
    return run, causes


def responses_to(causes, n_units, rng, n_repeats=None):
    signal = (causes @ rng.normal(size=(40, n_units)) / 40**0.5).astype(np.float32)
    return signal + 2 * rng.standard_normal(
        signal.shape if n_repeats is None else (n_repeats, *signal.shape), np.float32
    )


def analysed(title, folder, words, **environment):
    shutil.rmtree(folder / "out", ignore_errors=True)
    return timed(title, [*words, "--out", folder / "out"], **environment)[:2]


def with_rdms(folder, count):
    """Give a run of four layers, and the file of four subjects' RDMs."""
    run, causes = make_run(folder, count)
    rng = np.random.default_rng(1)
    if not (brain := folder / f"rdms{count}.npy").exists():
        np.save(brain, [squareform(1 - np.corrcoef(responses_to(causes, 200, rng)), checks=False) for _ in range(4)])
    return run, brain


def compared(folder, count, *more):
    """Compare those, with all defaults."""
    run, brain = with_rdms(folder, count)
    words = command("compare", run, *more, brain=brain, kind="distance", axes=["subject", "pair"])
    return *analysed(f"compare, {count:,} images", folder, words), run, brain


def compare(folder, _):
    seconds, _, run, brain = compared(folder, 3000)
    ours = sorted(pd.read_csv(folder / "out/comparison.csv")["score"])
    theirs, _, printed = timed("rsatoolbox's bare scores", ["-c", RSATOOLBOX, run / "results.h5", brain])
    error = abs(np.array(printed.split(), float) - ours).max()
    print(
        f"3,000 images take {seconds / theirs:.2f} of rsatoolbox's time (4). The scores differ by {error:.0e} (1e-06)."
    )
    return seconds <= 4 * theirs and error <= 1e-6


def beyond(folder, _):
    """Take out two files of features, which also become baselines. With one subject, they are most of the work."""
    ratios = []
    for count, n_subjects in ((92, 4), (3000, 4), (3000, 1)):
        run, brain = with_rdms(folder, count)
        np.save(some := folder / "some.npy", np.load(brain)[:n_subjects])
        rng = np.random.default_rng(0)
        np.save(folder / "gabor.npy", rng.normal(size=(count, 50)))
        np.save(folder / "kind.npy", np.eye(6)[rng.integers(6, size=count)])
        words = command("compare", run, brain=some, kind="distance", axes=["subject", "pair"])
        plain, _ = analysed("plain", folder, words)
        longer, _ = analysed("--beyond", folder, [*words, "--beyond", folder / "gabor.npy", folder / "kind.npy"])
        ratios.append(longer / plain)
        print(f"--beyond takes {ratios[-1]:.2f} times as long (2), for {count:,} images and {n_subjects} subjects.")
    return max(ratios) <= 2


def large(folder, _):
    small = compared(folder, 3000)[0]
    seconds, peak, _, brain = compared(folder, 10_000, "--memory", "6GiB")
    of_data = brain.stat().st_size / 2**30
    print(
        f"10,000 images take {seconds / small:.1f} times as long (15), and {peak:.2f} GiB with {of_data:.2f} of data "
        "(6)."
    )
    return seconds <= 15 * small and peak <= 6


def nsd(folder, _):
    """One subject's responses, at the size of one area of the Natural Scenes Dataset."""
    run, causes = make_run(folder, 10_000)
    np.save(folder / "nsd.npy", responses_to(causes, 5000, np.random.default_rng(1), 3))
    words = command("compare", run, brain=folder / "nsd.npy", axes=["repeat", "stimulus", "unit"], memory="6GiB")
    return analysed("compare, 10,000 images × 5,000 voxels × 3 repeats", folder, words)[1] <= 6


def encode(folder, earlier):
    run, causes = make_run(folder, 3000, LAYERS[-1:], earlier)  # so that the earlier release can open it
    np.save(folder / "units.npy", responses_to(causes, 4000, np.random.default_rng(1)))
    words = command("encode", run, brain=folder / "units.npy")
    ours, _ = analysed("encode, 3,000 images × 4,000 units", folder, words)
    score = invariscope.load(folder / "out").encoding["score"].item()
    if not earlier:
        return True
    theirs, _ = analysed("the same in the earlier release", folder, words, **running(earlier))
    error = abs(score - pd.read_csv(folder / "out/encoding.csv")["score"].item())
    print(
        f"encode takes {ours / theirs:.2f} of the earlier time (0.6). Its score of {score:.3f} differs by {error:.0e} "
        "(0.001)."
    )
    return ours <= 0.6 * theirs and error <= 0.001


if __name__ == "__main__":
    parts = {part.__name__: part for part in (compare, beyond, large, nsd, encode)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--earlier", type=checkout_at, help="a checkout of the release to compare encode with")
    parser.add_argument("--folder", type=Path, help="keeps the runs for the next time. It takes 7 GB")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        (place := (arguments.folder or Path(scratch)).absolute()).mkdir(exist_ok=True)
        are_met = [parts[name](place, arguments.earlier) for name in arguments.only]
    sys.exit(0 if all(are_met) else 1)
