"""Whether the noise ceilings from repeats are what the noiseless responses score, on simulated recordings.

python benchmarks/ceilings.py [--studies 20]
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import sessions

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--studies", type=int, default=20)
n_studies = parser.parse_args().studies
largest_error = 0
with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
    run = sessions.make_run(Path(folder))
    print("| design | `encode` | a perfect model's `normalised` | `compare` |")
    for name, design in sessions.DESIGNS.items():
        found = [sessions.ceilings(run, design, np.random.default_rng(seed)) for seed in range(n_studies)]
        of_units, ceiling, normalised, of_pairs, repeats = np.mean(found, 0)
        print(f"| {name} | {ceiling:.3f} for {of_units:.3f} | {normalised:.3f} | {repeats:.3f} for {of_pairs:.3f} |")
        largest_error = np.max(np.abs([largest_error, ceiling - of_units, normalised - 1, repeats - of_pairs]))
sys.exit(0 if largest_error <= 0.05 else 1)
