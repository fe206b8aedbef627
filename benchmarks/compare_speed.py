"""The default `invariscope compare` on monkey V4 with 21 layers, beside the first release's, as whole commands.

    python benchmarks/compare_speed.py

The first release is taken from git, and needs `pip install charset-normalizer`.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from work import V4, command, machine, timed

FIRST = "91c9ca2"

with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    subprocess.run(
        f"mkdir first; git -C '{Path(__file__).parents[1]}' archive {FIRST} | tar -x -C first",
        shell=True,
        cwd=root,
        check=True,
    )
    subprocess.run(["python3", "-m", "zipfile", "-e", V4 / "images.zip", root / "images"], check=True)
    first = {"PYTHONPATH": str(root / "first"), "PYTHONSAFEPATH": "1"}
    timed(
        "the run",
        command(
            "run", "--controls", model="timm/resnet18.a1_in1k", size=112, stimuli=root / "images", out=root / "run"
        ),
        **first,
    )
    np.save(root / "brain.npy", np.load(V4 / "responses.npy").T)
    brain = {"brain": root / "brain.npy", "kind": "responses", "axes": "repeat"}
    before, now = (
        timed(out, command("compare", root / "run", **brain, out=root / out), **how)[0]
        for out, how in (("before", first), ("now", {}))
    )
    old, new = (
        pd.read_csv(root / out / "comparison.csv")[["score", "ci_low", "ci_high", "p"]] for out in ("before", "now")
    )
print(f"{machine()}, {len(new)} layers: {now:.1f} s against {before:.1f} s, {before / now:.1f} times as fast.")
print(f"Largest differences:\n{(new - old).abs().max().to_string()}")
