"""Whether the read-outs' held-out scores are unbiased, and their intervals and ranking hold, on simulated studies.

python benchmarks/held_out.py [--studies 1000] [--only nothing models groups]
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import rankings

# Each analysis's study, its level of chance, and the strengths of the equal models and of the better one.
ANALYSES = {"encode": (rankings.encoding, 0, 0.8, 3.0), "decode": (rankings.decoding, 1 / 3, 0.9, 2.6)}


def nothing(name, seed):
    return rankings.with_nothing_to_find(ANALYSES[name][0], np.random.default_rng([0, seed]))


def models(name, seed):
    study, _, strength, better = ANALYSES[name]
    return rankings.among_models(study, np.random.default_rng([1, seed]), strength, better)


def groups(name, seed):
    study, _, strength, _ = ANALYSES[name]
    studies = (study(np.random.default_rng([2, seed]), [0.85 * strength, strength], columns) for columns in (1, 2))
    return [end for _, held_out in studies for end in held_out([0, 1]).with_interval()]


def nothing_in_words(name, values):
    errors = (values.mean(1) - ANALYSES[name][1]) / (values.std(1, ddof=1) / np.sqrt(values.shape[1]))
    return [f"{mean:.4f} ({error:+.1f} standard errors)" for mean, error in zip(values.mean(1), errors, strict=True)]


def models_in_words(name, values):
    false_pairs, leads, found = values[6:]
    covered = [f"{rankings.coverage(*values[part]):.1%}" for part in (slice(3), slice(3, 6))]
    return [*covered, f"{false_pairs.mean():.1%}", f"{found.mean():.1%} at {leads.mean() / leads.std():.1f}"]


def groups_in_words(name, values):
    return [f"{rankings.coverage(*values[part]):.1%}" for part in (slice(3), slice(3, 6))]


def main():
    tables = {
        "nothing": (nothing, nothing_in_words, "best score | held-out score"),
        "models": (models, models_in_words, "covers, 3 layers | covers, 30 layers | a false pair | better model found"),
        "groups": (groups, groups_in_words, "covers, one column | covers, two columns"),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--analyses", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for one_study, in_words, heading in map(tables.get, options.only):
            print(f"| | {heading} |")
            for name in options.analyses:
                found = pool.map(one_study, [name] * options.studies, range(options.studies), chunksize=10)
                print(f"| `{name}` | {' | '.join(in_words(name, np.array(list(found), float).T))} |", flush=True)


if __name__ == "__main__":
    main()
