"""What the benchmarks share: images to work on, and a whole command's time and memory. Linux only."""

import io
import os
import platform
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from invariscope.stimuli.textures import FAMILIES, draw

VGG16 = {"model": "vgg16", "weights": "random", "features": "raw", "granularity": "layer"}
V4 = Path(__file__).parents[2] / "shared/v4"


def texture_folder(root, count):
    """`count` PNG files in eight category folders."""
    paths = [Path(root, f"{count}", name, f"{n}.png") for name in FAMILIES for n in range(-(-count // 8))][:count]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        draw(path.parent.name, int(path.stem), seed=0).save(path)
    return Path(root, f"{count}")


def photo_folder(root, count):
    """JPEGs of 500 × 375 in ten folders. Each is a mosaic of the V4 study's photographs, at their own resolution."""
    with zipfile.ZipFile(V4 / "images.zip") as archive:
        photos = [Image.open(io.BytesIO(archive.read(name))).convert("RGB") for name in archive.namelist()]
    folder, rng = Path(root, f"photos{count}"), np.random.default_rng(0)
    for n in range(count):
        mosaic = Image.new("RGB", (500, 375))
        for row, column in np.ndindex(4, 5):
            mosaic.paste(photos[rng.integers(64) * 10 + n % 10], (112 * column, 112 * row))
        (folder / f"c{n % 10}").mkdir(parents=True, exist_ok=True)
        mosaic.save(folder / f"c{n % 10}/{n:05}.jpg", quality=92)
    return folder


def command(name, *words, **options):
    """The arguments of an invariscope command."""
    flags = [
        (f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
        for key, value in options.items()
    ]
    return ["-m", "invariscope", name, *words, *(word for flag in flags for word in flag)]


def timed(name, arguments, **environment):
    """Seconds from start to exit, the process's peak memory in GiB, and what it printed."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss / 2**20
    if status:
        raise SystemExit(printed)
    print(f"  {name}: {seconds:.1f} s, {peak:.2f} GiB", flush=True)
    return seconds, peak, printed


def spread(values, digits=2):
    """The median, and for several rounds their range."""
    ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{np.median(values):.{digits}f}{ends}"


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.processor())
    return f"{os.cpu_count()} cores of {name}"
