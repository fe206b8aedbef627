"""Peak resident memory under --memory, on one and two processes, for many images and large ones. Linux only.

    python benchmarks/memory.py [fixed] [flat] [many] [large]

Each run is the real command in a new process. Peaks are each process's own high-water mark, sampled until it
ends. The base is a run with `--measures variance --batch-size 1`.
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
from PIL import Image
from work import VGG16, machine, texture_folder

import invariscope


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


def difference(a, b, matrix):
    return max(np.abs(getattr(a, matrix)(*key) - getattr(b, matrix)(*key)).max() for key in a.keys())  # noqa: SIM118


def fixed(root):
    few, many = (texture_folder(root, count) for count in (16, 256))
    both = {**VGG16, "stimuli": many, "measures": ["invariance", "correlation"]}
    *_, base = run(root, "base", **VGG16, stimuli=few, measures="variance", batch_size=1)
    tight, _, peak = run(root, "2GiB", **both, memory="2GiB")
    whole, _, alone = run(root, "unlimited", **both)
    sums, _, small = run(root, "200MB", **both | {"measures": "invariance"}, memory="200MB")
    two, _, each = run(root, "two", **both, devices=2)
    yield "256 images, `--memory 2GiB`: above the base", f"{peak - base:.2f} GiB"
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
    """Time and memory beyond the forward pass and the products, which grow as N and N²."""
    rng, found = np.random.default_rng(0), {}
    work = {
        "model": "torchvision/resnet18",
        "weights": "random",
        "size": 32,
        "layers": ["relu", "layer1"],
        "features": "raw",
    }
    for count in (2_500, 10_000):
        np.save(Path(root, "images.npy"), rng.integers(0, 256, (count, 32, 32, 3), np.uint8))
        np.save(Path(root, "labels.npy"), np.arange(count) % 10)
        work |= {"stimuli": Path(root, "images.npy"), "labels": Path(root, "labels.npy")}
        _, base_seconds, base = run(root, f"sums{count}", **work, measures="invariance")
        _, seconds, peak = run(root, f"matrices{count}", **work, measures=["invariance", "correlation"], memory="1.5GB")
        found[count] = np.array([seconds - base_seconds, peak - base])
    yield (
        "what the matrices of 10,000 small images add, `--memory 1.5GB`",
        "{:.0f} s, {:.2f} GiB".format(*found[10_000]),
    )
    yield "over what those of 2,500 add (N² gives 16)", "{:.1f} and {:.1f}".format(*found[10_000] / found[2_500])


def large(root):
    """Sixteen images at the pixel limit, of the kinds that take most to decode."""
    *_, base = run(root, "small", model="pixels")
    ramp = np.add.outer(np.arange(8_000, dtype="u2"), np.arange(10_000, dtype="u2"))
    Path(root, "large").mkdir()
    Image.fromarray(ramp).save(Path(root, "large/0.png"), compress_level=1)
    Image.fromarray((ramp // 80).astype("u1")).convert("RGBA").save(Path(root, "large/1.png"), compress_level=1)
    for n in range(2, 16):
        Path(root, f"large/{n}.png").hardlink_to(Path(root, f"large/{n % 2}.png"))
    *_, peak = run(root, "large-run", model="pixels", stimuli=Path(root, "large"), memory="1GiB")
    yield "sixteen images of 80 million pixels, `--memory 1GiB`: above the base", f"{peak - base:.2f} GiB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parts = [part for part in (fixed, flat, many, large) if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
        rows = [row for part in parts for row in part(folder)]
    print(
        f"\n{machine()}\n\n| | measured |\n| --- | --- |", *(f"| {name} | {value} |" for name, value in rows), sep="\n"
    )
