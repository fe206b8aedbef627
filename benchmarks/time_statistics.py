"""Whether the clusters, the peaks' intervals and the ranking over time hold, on simulated studies.

    python benchmarks/time_statistics.py [--studies 500]

Each study goes through `compare`'s own code, with 999 permutations. tests/eeg.py describes the studies. A layer's true
peak is that of its mean curve over all studies.
"""

import argparse
import contextlib
import io
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import eeg
import numpy as np

STRENGTHS = {15: 0.12, 3: 0.3}
"""By the number of subjects, the size of the effect."""


def summary_of(n_subjects, strength, seed):
    with contextlib.redirect_stderr(io.StringIO()):
        tables, held_out = eeg.study(n_subjects, strength, seed)
    slopes = tables.get("latency_slopes")
    return {
        "has_cluster": (tables["clusters"]["p"] < 0.05).any(),
        "has_cell": (tables["comparison"]["p_family"] < 0.05).any(),
        "scores": tables["comparison"]["score"].to_numpy().reshape(len(eeg.TIMES), -1),
        "peaks": tables["latencies"][["ci_low", "ci_high"]].to_numpy(float),
        "slope": np.full(2, np.nan) if slopes is None else slopes[["ci_low", "ci_high"]].to_numpy(float)[0],
        "held_out": held_out,
    }


def covered(ends, truth):
    """The share of the intervals that cover the truth, among those that there are."""
    return ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).sum() / np.isfinite(ends[..., 0]).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=500)
    n_studies = parser.parse_args().studies
    with ProcessPoolExecutor() as pool:
        for n_subjects, strength in STRENGTHS.items():
            null, effect = (
                list(pool.map(partial(summary_of, n_subjects, size), range(n_studies), chunksize=10))
                for size in (0, strength)
            )
            null, effect = ({name: np.array([s[name] for s in each]) for name in each[0]} for each in (null, effect))
            curves = effect["scores"].mean(0)
            peaks = eeg.TIMES[curves.argmax(0)]
            print(
                f"{n_subjects} subjects, no effect: a cluster in {null['has_cluster'].mean():.1%}, a p_family in "
                f"{null['has_cell'].mean():.1%}; held_out is {null['held_out'][:, 0].mean():+.4f} where the best "
                f"score is {null['scores'].max((1, 2)).mean():.4f}, "
                f"and covers 0 in {covered(null['held_out'][:, 1:], 0):.1%}\n"
                f"{n_subjects} subjects, peaks at {peaks} with scores of {curves.max(0).round(2)}: "
                f"{np.isfinite(effect['peaks'][..., 0]).mean():.1%} are found, and "
                f"{covered(effect['peaks'], peaks):.1%} "
                f"of those are covered, by intervals of {np.nanmedian(np.diff(effect['peaks'])):.0f} ms; the slope is "
                f"covered in {covered(effect['slope'], peaks[-1] - peaks[0]):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
