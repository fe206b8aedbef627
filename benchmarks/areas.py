"""Whether brain areas' invariance, tolerance and accuracy find a known truth, and what a large recording takes.

python benchmarks/areas.py [--studies 200] [--only invariance across memory]
"""

import argparse
import contextlib
import io
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import mice
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from work import command, machine, texture_folder, timed


def quietly(study, seed):
    with contextlib.redirect_stderr(io.StringIO()), threadpool_limits(1):
        return study(np.random.default_rng(seed))


def many(study, count):
    with ProcessPoolExecutor() as pool:
        return list(pool.map(quietly, [study] * count, range(count)))


def invariance(count):
    errors, covers, differs = map(np.array, zip(*many(mice.study, count), strict=True))
    for area, noise, error, share in zip(mice.AREAS, mice.NOISES, errors.mean(0), covers.mean(0), strict=True):
        print(f"| {area} | {noise:.1f} | {error:.3f} | {share:.1%} |")
    print(f"Two equal areas are called different in {differs.mean():.1%}.")
    return abs(errors.mean(0)).max() <= 0.02 and covers.mean(0).min() >= 0.92 and differs.mean() <= 0.07


def small_study(rng):
    """Give the intervals of one area in five mice, whose accuracy lies well between chance and 1."""
    trials = mice.trials_of(mice.layers_of(rng, 60)[1:2], [2], rng, n_repeats=4)
    tables = [
        mice.analysed("compare", trials, ["V1"], across="view").tolerance_across.rename(
            columns={"tolerance": "accuracy"}
        ),
        mice.analysed("decode", trials, ["V1"], across="view").decoding,
        mice.analysed("decode", trials, ["V1"], folds=4).decoding,
    ]
    return [table[["accuracy", "ci_low", "ci_high"]].iloc[0].tolist() for table in tables]


def across(count):
    values, low, high = np.transpose(many(small_study, count))
    truth = values.mean(1, keepdims=True)
    shares = ((low <= truth) & (truth <= high)).mean(1)
    for name, mean, share in zip(("tolerance", "decode --across", "decode"), truth[:, 0], shares, strict=True):
        print(f"| {name} | {mean:.2f} | {share:.1%} |")
    return shares.min() >= 0.9


def memory(_):
    """Measure 50,000 neurons × 1,000 images × 4 repeats. The file is mapped, so its size counts in the peak."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = command("run", model="pixels", size=32, stimuli=texture_folder(folder, 1000), out=folder / "run")
        timed("the run", [*run, "--no-figures"])
        labels = pd.read_csv(folder / "run/stimuli.csv").assign(view=np.arange(1000) % 4)
        labels.to_csv(folder / "labels.csv", index=False)
        rng = np.random.default_rng(0)
        of_categories = rng.standard_normal((8, 50_000), np.float32)[pd.factorize(labels["category"])[0]]
        signal = of_categories + rng.standard_normal((1000, 50_000), np.float32)
        np.save(folder / "trials.npy", signal + 2 * rng.standard_normal((4, 1000, 50_000), np.float32))
        of_data = (folder / "trials.npy").stat().st_size / 2**30
        how = {"brain": folder / "trials.npy", "axes": ["repeat", "stimulus", "unit"], "labels": folder / "labels.csv"}
        commands = {
            "compare, without a run": command("compare", **how, across="view"),
            "decode, without a run": command("decode", **how),
            "compare, with a run": command("compare", folder / "run", **how, ids="run"),
        }
        beyond = []
        for number, (title, words) in enumerate(commands.items()):
            seconds, peak, _ = timed(title, [*words, "--out", folder / f"out{number}"])
            beyond.append(peak - of_data)
            print(f"| {title} | {seconds:.0f} s | {beyond[-1]:.2f} GiB |")
    return max(beyond) <= 2


if __name__ == "__main__":
    parts = {part.__name__: part for part in (invariance, across, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    print(machine())
    are_met = [parts[name](arguments.studies) for name in arguments.only]
    sys.exit(0 if all(are_met) else 1)
