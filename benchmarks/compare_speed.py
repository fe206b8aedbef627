"""`invariscope compare` beside rsatoolbox's bootstrap over subjects and stimuli, with 1,000 samples.

    python benchmarks/compare_speed.py RUN BRAIN.npy

BRAIN.npy holds (subjects, N, N) distances. Our time is the whole command's, with its tests, figures and report.
"""

import subprocess
import sys
import tempfile
import time

import numpy as np
import rsatoolbox
from work import machine

import invariscope

run, brain = sys.argv[1:]
with tempfile.TemporaryDirectory() as out:
    start = time.perf_counter()
    command = ["-m", "invariscope", "compare", run, "--brain", brain, "--kind", "distance", "--out", out]
    subprocess.run([sys.executable, *command], check=True)
    ours = time.perf_counter() - start

results = invariscope.load(run)
matrices = {str(key): 1 - results.correlation(*key) for key in results.keys()}  # noqa: SIM118
layers = [
    rsatoolbox.model.ModelFixed(name, rsatoolbox.rdm.RDMs(m[None])) for name, m in matrices.items() if m.max() > 1e-9
]
start = time.perf_counter()
rsatoolbox.inference.eval_bootstrap(layers, rsatoolbox.rdm.RDMs(np.load(brain)), method="spearman", N=1000)
theirs = time.perf_counter() - start
print(f"{machine()}, {len(layers)} layers: {ours:.1f} s against {theirs:.1f} s, a ratio of {ours / theirs:.2f}")
