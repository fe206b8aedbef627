"""How long `invariscope.load` takes for a run that has a table of two million rows.

    python benchmarks/opening.py

The table is channel_tolerance.csv, of a layer of 32,768 channels with two responses and 32 views.
"""

import tempfile
from pathlib import Path

from work import command, machine, texture_folder, timed

NETWORK = "import torch\nwide = lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 2**15, 3))\n"
OPEN = """
import sys, time, invariscope.results
start = time.perf_counter()
results = invariscope.load(sys.argv[1])
opened = time.perf_counter()
n_rows, more = len(results.channel_tolerance), time.perf_counter() - opened
print(f"the run opens in {opened - start:.2f} s, and reading its {n_rows:,} rows takes {more:.2f} s more.")
"""

with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    (root / "network.py").write_text(NETWORK)
    levels = ",".join(f"{0.01 * n:.2f}" for n in range(1, 33))
    how = {"size": 5, "layers": "0", "features": "pooled", "measures": "channels", "transforms": f"noise:{levels}"}
    model, stimuli = f"{root / 'network.py'}:wide", texture_folder(root, 16)
    timed("the run", command("run", "--no-figures", model=model, **how, stimuli=stimuli, out=root / "run"))
    print(f"{machine()}: {timed('opening', ['-c', OPEN, root / 'run'])[2]}")
