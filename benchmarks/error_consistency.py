"""Whether error consistency is 0 for an independent observer, and whether its interval holds, on simulated studies.

python benchmarks/error_consistency.py [--studies 1000] [--published SHARED]

With --published it checks the published sets instead, for every aggregate and on one and two processes.
"""

import argparse
import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import observers
from studies import mean_and_coverage

import invariscope

DESIGNS = {
    "10 subjects, 160 images": {},
    "4 subjects, 1,280 images in 8 conditions": {"n_subjects": 4, "n_images": 1280, "n_conditions": 8},
    "10 subjects who differ, 1,280 images": {"n_images": 1280, "spread": 0.6},
    "10 subjects, 240 images of 40 sources": {"n_images": 240, "sources": 6},
}


def simulated(studies):
    for name, design in DESIGNS.items():
        mean, error, covers = observers.coverage(studies, 0, **design)
        kappa, _, covers_effect = observers.coverage(studies, shares=1.5, **design)
        print(f"| {name} | {mean:.4f} ± {error:.4f} | {covers:.1%} | {kappa:.2f} | {covers_effect:.1%} |")
    for n_trained, n_tested in ((160, 0), (160, 80), (48, 240), (160, 1200)):
        cells = []
        for statistic in ("kappa", "bias") if n_tested else ("kappa",):
            rngs = (np.random.default_rng([1, n]) for n in range(studies))
            found = [observers.read_out_of_study(rng, statistic, n_trained, n_tested) for rng in rngs]
            cells.append(f"{mean_and_coverage(found)[1]:.1%}")
        print(f"| {n_trained} | {n_tested or 'the same, in five folds'} | {' | '.join(cells)} |")


def published(shared):
    for name, aggregate, devices in itertools.product(("silhouettes", "conflict"), ("mean", "max"), (1, 2)):
        with tempfile.TemporaryDirectory() as out:
            measure = partial(invariscope.run, devices=devices)
            found, expected = observers.published(shared, name, aggregate, measure, Path(out))
        print(name, aggregate, devices, f"largest error {abs(found - expected).max(axis=None):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--published", type=Path)
    arguments = parser.parse_args()
    published(arguments.published) if arguments.published else simulated(arguments.studies)
