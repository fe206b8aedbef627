"""Whether partial correlations, the further methods and untrained copies hold, on simulated studies.

    python benchmarks/baselines.py [--studies 500] [--only beyond cka procrustes knn untrained]

Each study goes through `compare`'s own code. tests/simple_models.py describes the studies. The truth is 0 without an
effect, and otherwise the mean over all studies.
"""

import argparse
import contextlib
import io
import itertools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from simple_models import coverage, method_study, partial_study, untrained_study


def quietly(study, *arguments):
    with contextlib.redirect_stderr(io.StringIO()):
        return study(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--only", nargs="+", default=["beyond", "cka", "procrustes", "knn", "untrained"])
    arguments = parser.parse_args()
    n_studies, only = arguments.studies, arguments.only
    with ProcessPoolExecutor() as pool:

        def studies(*study):
            return np.array(list(pool.map(partial(quietly, *study), range(n_studies), chunksize=10)), float)

        print("| --beyond | subjects | no effect: mean | covers | effect: mean | covers |")
        for method, n_subjects in itertools.product(("pearson", "spearman"), (1, 6) if "beyond" in only else ()):
            cells = [*coverage(studies(partial_study, method, n_subjects, 0), 0)]
            cells += coverage(studies(partial_study, method, n_subjects, 0.4))
            print("| {} | {} | {:+.4f} | {:.1%} | {:.3f} | {:.1%} |".format(method, n_subjects, *cells), flush=True)
        print("| method | subjects | effect | score | covers | leading score | covers |")
        for method, (n_subjects, effect) in itertools.product(
            ("cka", "procrustes", "knn"), ((1, 0), (1, 1), (6, 0), (6, 1))
        ):
            if method not in only or (method == "procrustes" and n_subjects == 1):  # which has no interval
                continue
            found = studies(method_study, method, n_subjects, effect)
            truth = None if effect or method == "procrustes" else 0  # some given images match by luck
            cells = *coverage(found[:, :3]), *coverage(found[:, 3:], truth)
            print(
                "| {} | {} | {} | {:.3f} | {:.1%} | {:.3f} | {:.1%} |".format(method, n_subjects, effect, *cells),
                flush=True,
            )
        for n_copies in (1, 5) if "untrained" in only else ():
            print(
                f"{n_copies} untrained: one more is called different in {studies(untrained_study, n_copies).mean():.1%}"
            )


if __name__ == "__main__":
    main()
