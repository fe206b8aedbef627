"""What the measure `channels` adds to a run of pooled invariance with the same views, in time and in memory.

    python benchmarks/channels.py [--images 1000] [--size 48]

`--size` is for the two runs that compare peak memory.
"""

import argparse
import tempfile
from pathlib import Path

from speed import RESNET
from work import command, in_turns, machine, photo_folder, timed

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--images", type=int, default=1000)
parser.add_argument("--size", type=int, default=48)
options = parser.parse_args()
both = {"model": RESNET, "features": "pooled", "transforms": ["shift:8", "flip"], "accelerator": "cpu"}
measures = {"invariance": ["invariance"], "with channels": ["invariance", "channels"]}
with tempfile.TemporaryDirectory() as root:
    photos = photo_folder(root, options.images)
    runs = {
        name: [command("run", **both, measures=each, stimuli=photos, out=Path(root, name))]
        for name, each in measures.items()
    }
    seconds = in_turns(runs)
    small = both | {"measures": "channels", "size": options.size}
    peaks = [
        timed(each.name, command("run", **small, stimuli=each, out=Path(root, f"{each.name}-run")))[1]
        for each in (photo_folder(root, count) for count in (200, 2000))
    ]
print(f"{machine()}: channels add {seconds['with channels'] / seconds['invariance'] - 1:.1%} to the time.")
print(f"At {options.size} pixels, the peak for 2,000 images is {peaks[1] / peaks[0]:.3f} times that for 200.")
