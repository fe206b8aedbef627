"""Whether read-outs find a known truth, on simulated studies.

python benchmarks/known_truth.py [--studies 1000] [--only decode encode]
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import studies

CLASSES = {
    "32 = 8 × 4": [4] * 8,
    "32 = 20 + 12": [20, 12],
    "60 = 3 × 20": [20] * 3,
    "60 = 40 + 14 + 6": [40, 14, 6],
    "300 = 10 × 30": [30] * 10,
    "300 = 240 + 45 + 15": [240, 45, 15],
}
DECODED, ENCODED = {32: (0, 0.15, 0.3), 60: (0, 0.12, 0.25), 300: (0, 0.08, 0.18)}, (0, 0.5, 1.2)


def decoding_row(name, count):
    sizes, cells = CLASSES[name], []
    for effect in DECODED[sum(sizes)]:
        rng, chance = np.random.default_rng(1), 1 / len(sizes)
        found = [studies.decoding(rng, sizes, effect) for _ in range(count)]
        cells.append(in_words(found, None if effect else chance))
    return f"| `decode`, {name} | {chance:.3f} | {' | '.join(cells)} |"


def encoding_row(design, count):
    (images, missing), cells = design, []
    for effect in ENCODED:
        rng = np.random.default_rng(1)
        found = [studies.encoding(rng, images, effect, missing=missing) for _ in range(count)]
        cells.append(in_words(found, None if effect else 0))
    return f"| `encode`, {images}{', with gaps' if missing else ''} | 0 | {' | '.join(cells)} |"


def in_words(estimates, truth):
    mean, coverage = studies.mean_and_coverage(estimates, truth)
    return f"{mean:.3f}, {coverage:.1%}, {studies.relative_width(estimates):.2f}"


def main():
    tables = {"decode": (decoding_row, CLASSES), "encode": (encoding_row, [(32, 0), (60, 0), (60, 0.15), (300, 0)])}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for row, designs in map(tables.get, options.only):
            for line in pool.map(row, designs, [options.studies] * len(designs)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
