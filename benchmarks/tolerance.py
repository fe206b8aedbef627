"""Tolerance as a whole command, beside the plain forward passes of the same images and views.

    python benchmarks/tolerance.py [--size 224]

`--size` is for the two runs that compare peak memory, the longer of which takes 11,520 forward passes.
"""

import argparse
import tempfile
from pathlib import Path

from speed import PLAIN, RESNET
from work import command, machine, photo_folder, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=224)
size = parser.parse_args().size
ours = {"model": RESNET, "features": ["raw", "pooled"], "measures": "tolerance", "accelerator": "cpu"}
ours["transforms"] = ["shift:2,16", "rotate:15,90", "scale:0.71,1.41", "flip", "blur:2"]
with tempfile.TemporaryDirectory() as root:
    few, many = (photo_folder(root, count) for count in (128, 1280))
    plain, *_ = timed("forward", [PLAIN, RESNET, few, "--repeat", 9])
    seconds, *_ = timed("tolerance", command("run", **ours, stimuli=few, out=Path(root, "timed")))
    peaks = [
        timed(each.name, command("run", **ours, stimuli=each, size=size, out=Path(root, f"{each.name}-run")))[1]
        for each in (few, many)
    ]
print(f"{machine()}: 128 images and 8 views take {seconds:.0f} s, {seconds / plain:.2f} times the forward passes.")
print(f"At {size} pixels, the peak for 1,280 images is {peaks[1] / peaks[0]:.3f} times that for 128.")
