"""Whether the held-out scores, intervals and verdicts of `compare --brain` hold, on simulated studies.

    python benchmarks/verdicts.py [--studies 500]

Each study goes through `compare`'s own code with its default options. tests/matches.py describes the studies.
"""

import argparse
import itertools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import matches
import numpy as np


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=500)
    n_studies = parser.parse_args().studies
    print(
        "| design | subjects | layers | true score | bias | covers | width | higher | no effect: bias | covers | "
        "higher |"
    )
    cells = []
    with ProcessPoolExecutor() as pool:
        for categories, n_subjects, n_layers in itertools.product(matches.SIZES, (1, 2, 6), (1, 12)):
            for effect in (True, False):
                design = matches.Design(categories, n_subjects, n_layers, effect)
                studies = pool.map(partial(matches.study, design), range(n_studies), chunksize=10)
                cells.append(matches.summary(design, list(studies)))
            with_effect = "{:.3f} | {:+.3f} | {:.1%} | {:.2f} | {:.1%}".format(*cells[-2])
            without = "{1:+.3f} | {2:.1%} | {4:.1%}".format(*cells[-1])
            print(f"| {categories} | {n_subjects} | {n_layers} | {with_effect} | {without} |", flush=True)
    _, biases, coverages, widths, higher = np.transpose(cells)
    print(f"Over all cells, {coverages.mean():.1%} are covered, and {higher.mean():.1%} are called higher.")
    holds = [
        abs(biases).max() <= 0.015,
        coverages.mean() >= 0.93 and coverages.min() >= 0.9,
        widths[::2].max() <= 1.5,
        higher.mean() <= 0.06 and higher.max() <= 0.085,
    ]
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main())
