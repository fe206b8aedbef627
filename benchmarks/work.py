"""The work that the speed and memory benchmarks share: untrained VGG16, raw features of 13 layers, 224x224."""

import os
import platform
from pathlib import Path

from invariscope.stimuli.textures import FAMILIES, draw

VGG16 = {"model": "vgg16", "weights": "random", "features": "raw", "granularity": "layer"}
TAPS = (1, 4, 6, 9, 11, 13, 16, 18, 20, 23, 25, 27, 30)


def texture_folder(root, count):
    """`count` PNG files in eight category folders, and their paths in the order of a run's rows."""
    paths = [Path(root, f"{count}", name, f"{n}.png") for name in FAMILIES for n in range(-(-count // 8))][:count]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        draw(path.parent.name, int(path.stem), seed=0).save(path)
    return Path(root, f"{count}"), paths


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.processor())
    return f"{os.cpu_count()} cores of {name}"
