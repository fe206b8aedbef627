"""How well and how quickly metamers are grown, for the first eight of the V4 pictures at 96 pixels.

    python benchmarks/metamers.py [--only short default plenoptic] [--plenoptic PYTHON]

`short` gives ResNet-18's mean errors after 200 steps, and `default` the share of matched pictures with the default
steps. `plenoptic` needs that package, in this Python or in the one that is named.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
from work import command, machine, timed

import invariscope

RESNET, VIT = "timm/resnet18.a1_in1k", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
PLENOPTIC_STEPS = 600


def grow(root, name, model=RESNET, **options):
    """Run the whole command, and give its seconds and its rows."""
    how = {"model": model, "size": 96, "stimuli": root / "eight", "accelerator": "cpu", "out": root / name}
    seconds, *_ = timed(name, command("metamers", **how, **options))
    return seconds, pd.read_csv(root / name / "metamers.csv")


def show(rows):
    print(
        rows.groupby(["features", "layer"], sort=False)[["error", "matched", "r", "pixel_r", "steps"]].mean().round(4)
    )


def short(root, _):
    show(grow(root, "raw", layers=["layer1", "layer3", "layer4"], steps=200)[1])
    show(grow(root, "pooled", layers="layer2", features="pooled", steps=200)[1])


def default(root, _):
    show(grow(root, "ResNet-18")[1])
    show(grow(root, "ViT-S", VIT, layers=["embed", "B6", "B12"])[1])


def plenoptic(root, python):
    """Find the fewest steps, in fifties, with which we reach plenoptic's mean error, and compare the whole commands."""
    grow(root, "originals", layers="layer3", steps=1)
    (originals,) = (root / "originals/originals").iterdir()
    script = [python, Path(__file__).with_name("with_plenoptic.py"), RESNET, originals, PLENOPTIC_STEPS]
    theirs, _, printed = timed("plenoptic", ["-c", "import os, sys; os.execv(sys.argv[1], sys.argv[1:])", *script])
    for steps in range(50, 2001, 50):
        ours, rows = grow(root, f"{steps} steps", layers="layer3", steps=steps)
        if rows["error"].mean() <= float(printed):
            break
    print(f"plenoptic reaches {float(printed):.3f}.")
    print(f"We reach {rows['error'].mean():.3f} in {ours / theirs:.2f} of its time.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (short, default, plenoptic)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--plenoptic", default=sys.executable)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as name:
        Path(name, "eight").mkdir()
        for path in sorted((invariscope.data("v4") / "images").iterdir())[:8]:
            shutil.copy(path, Path(name, "eight"))
        for part in arguments.only:
            parts[part](Path(name), arguments.plenoptic)
