"""Each --precision's speed and error, on the built-in textures.

    python benchmarks/precision.py [--model vgg16] [--weights random] [--size 224] [--per-category 4]

Speed is the time that the run adds over one of 16 images.
"""

import argparse
import tempfile
import warnings

import numpy as np
import torch
from work import machine

import invariscope

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
for flag, default in (("model", "vgg16"), ("weights", "random"), ("size", "224"), ("per-category", "4")):
    parser.add_argument(f"--{flag}", default=default)
options = vars(parser.parse_args())
warnings.simplefilter("ignore")
on_gpu, rows, exact = torch.cuda.is_available(), [], None
with tempfile.TemporaryDirectory() as out:
    invariscope.run(**options | {"per_category": 2}, out=f"{out}/warm")
    for precision in ("32", *["tf32"] * on_gpu, "bf16-mixed", "16-mixed"):
        few = invariscope.run(**options | {"per_category": 2}, precision=precision, out=f"{out}/{precision}-few")
        results = invariscope.run(**options, precision=precision, out=f"{out}/{precision}")
        seconds = results.info["seconds"] - few.info["seconds"]
        exact = exact or (results, seconds)
        in_r = max(np.abs(results.correlation(*key) - exact[0].correlation(*key)).max() for key in results.keys())  # noqa: SIM118
        in_mean = (results.invariance["mean"] - exact[0].invariance["mean"]).abs().max()
        rows.append(f"| `{precision}` | {seconds / exact[1]:.2f} | {in_r:.0e} | {in_mean:.0e} |")
print(torch.cuda.get_device_name() if on_gpu else machine())
print("| precision | time, over `32`'s | largest error in R | in the invariance |", "|" + " --- |" * 4, *rows, sep="\n")
