"""Peak resident memory and time under --memory, on one and two processes, and for many images. Linux only.

    python benchmarks/memory.py [fixed] [flat] [many]

Each run is the real command in a new process. Peaks are each process's own high-water mark, sampled until it
ends. The base is a run with `--measures variance --batch-size 1`. Times are the best of three. The whole
command has its imports and figures, and the bare pass has none.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from work import VGG16, machine, texture_folder

import invariscope

BARE = """
import sys, time, torch, torchvision
network = torchvision.models.vgg16().features.eval().to(memory_format=torch.channels_last)
images = torch.randn(8, 3, 224, 224).contiguous(memory_format=torch.channels_last)
with torch.inference_mode():
    network(images)
    start = time.perf_counter()
    for _ in range(int(sys.argv[1]) // 8):
        network(images)
print(time.perf_counter() - start)
"""


def run(root, name, **options):
    """The results, the seconds from start to end, and the greatest peak of any process in GiB."""
    command = [sys.executable, "-m", "invariscope", "run", "--accelerator", "cpu", "--out", Path(root, name)]
    for key, value in options.items():
        command += [f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value])]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(OSError, TypeError, psutil.Error):
            for member in (process, *process.children(recursive=True)):
                peak = max(peak, int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text())[1]))
        time.sleep(0.2)
    seconds, results = time.perf_counter() - start, invariscope.load(Path(root, name))
    (plan,) = results.info["plan"].values()
    print(f"  {name}: {seconds:.1f} s, {peak / 2**20:.2f} GiB, {plan['passes']} pass(es)", flush=True)
    return results, seconds, peak / 2**20


def bare_seconds(count):
    seconds = float(subprocess.check_output([sys.executable, "-c", BARE, str(count)]))
    print(f"  bare: {seconds:.1f} s", flush=True)
    return seconds


def difference(a, b, matrix):
    return max(np.abs(getattr(a, matrix)(*key) - getattr(b, matrix)(*key)).max() for key in a.keys())  # noqa: SIM118


def fixed(root):
    few, many = (texture_folder(root, count) for count in (16, 256))
    both = {**VGG16, "stimuli": many, "measures": ["invariance", "correlation"]}
    *_, base = run(root, "base", **VGG16, stimuli=few, measures="variance", batch_size=1)
    rounds = [(bare_seconds(256), *run(root, f"2GiB-{n}", **both, memory="2GiB")) for n in range(3)]
    bares, (tight, *_), times, peaks = zip(*rounds, strict=True)
    bare, seconds, peak = min(bares), min(times), max(peaks)
    added = seconds - min(run(root, f"few-{n}", **both | {"stimuli": few}, memory="2GiB")[1] for n in range(3))
    bare_added = bare * (256 - 16) / 256
    whole, _, alone = run(root, "unlimited", **both)
    sums, _, small = run(root, "200MB", **both | {"measures": "invariance"}, memory="200MB")
    two, _, each = run(root, "two", **both, devices=2)
    yield "256 images, `--memory 2GiB`: above the base", f"{peak - base:.2f} GiB"
    yield "the time that they add over 16, over the bare pass's", f"{added / bare_added:.2f}"
    yield "the whole command's time, over the bare pass's", f"{seconds:.0f} s / {bare:.0f} s = {seconds / bare:.2f}"
    yield "its largest difference from an unlimited run", f"{difference(tight, whole, 'correlation'):.0e}"
    yield "invariance alone, `--memory 200MB`: above the base", f"{small - base:.2f} GiB"
    yield "its largest difference", f"{difference(sums, whole, 'category_correlation'):.0e}"
    yield (
        "each of two processes above the base, over one",
        f"{each - base:.2f} / {alone - base:.2f} GiB = {(each - base) / (alone - base):.2f}",
    )
    yield "their largest difference", f"{difference(two, whole, 'correlation'):.0e}"


def flat(root):
    peaks = [
        run(root, f"flat{n}", **VGG16, stimuli=texture_folder(root, n), measures="invariance")[2] for n in (320, 32)
    ]
    yield (
        "invariance alone: the peak at 320 images over that at 32",
        f"{peaks[0]:.2f} / {peaks[1]:.2f} GiB = {peaks[0] / peaks[1]:.2f}",
    )


def many(root):
    rng = np.random.default_rng(0)
    labels = np.arange(10_000) // 10
    images = rng.integers(0, 100, (1000, 32, 32, 3))[labels] + rng.integers(0, 156, (10_000, 32, 32, 3))
    np.save(Path(root, "images.npy"), images.astype(np.uint8))
    np.save(Path(root, "labels.npy"), labels)
    work = {"model": "torchvision/resnet18", "weights": "random", "size": 32, "layers": ["relu", "layer1", "layer2"]}
    work |= {"stimuli": Path(root, "images.npy"), "labels": Path(root, "labels.npy"), "features": "raw"}
    *_, base = run(root, "small base", **work, measures="variance", batch_size=1, categories=["0", "1"])
    for name, options in (
        ("`--memory 200MB`", {"memory": "200MB"}),
        ("with matrices, `--memory 1.5GB`", {"memory": "1.5GB", "measures": ["invariance", "correlation"]}),
    ):
        _, seconds, peak = run(root, options["memory"], **work, **options)
        yield (
            f"10,000 images in 1,000 categories, {name}",
            f"{(peak - base) * 2**30 / 1e6:.0f} MB above the base, {seconds:.0f} s",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parts = [part for part in (fixed, flat, many) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
        rows = [row for part in parts for row in part(folder)]
    print(
        f"\n{machine()}\n\n| | measured |\n| --- | --- |", *(f"| {name} | {value} |" for name, value in rows), sep="\n"
    )
