"""Checks a GPU's numbers against the CPU's, and times a run and the analyses on it. It needs no network.

    python benchmarks/gpu.py [--small]

The weights are untrained, and the pictures are made here. The times are of the Python functions, without imports and
figures. A limit is the device's time for the bare arithmetic, on data that are already there:

- for a run, the plain forward passes of its images and views;
- for `compare`, one sort of each matrix's pairs;
- for `encode` and `decode`, one eigendecomposition and two products for each fold and layer.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torchvision
from analyses import LAYERS, NETWORK, responses_to
from PIL import Image
from work import machine

import invariscope

N_FOLDS = 5
N_SUBJECTS = 4


class Sizes(NamedTuple):
    side: int
    checked_images: int
    timed_images: int
    batch: int
    analysed_images: int
    units: int


FULL = Sizes(side=224, checked_images=32, timed_images=4096, batch=128, analysed_images=3000, units=4000)
SMALL = Sizes(side=32, checked_images=16, timed_images=16, batch=16, analysed_images=80, units=20)


class Row(NamedTuple):
    work: str
    seconds: float
    limit: float
    error: float
    allowed_error: float
    cpu_seconds: float | None = None

    def __str__(self):
        on_cpu = "" if self.cpu_seconds is None else f"{self.cpu_seconds:.1f}"
        times = f"{self.seconds:.1f} | {self.limit:.2f} | {self.seconds / self.limit:.1f} | {on_cpu}"
        return f"| {self.work} | {times} | {self.error:.0e} ({self.allowed_error:.0e}) |"


def with_seconds(function, *arguments, **options):
    """A function's result, and its seconds until the GPU has finished."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function(*arguments, **options)
    torch.cuda.synchronize()
    return result, time.perf_counter() - start


def best_seconds(function):
    return min(with_seconds(function)[1] for _ in range(3))


def picture_folder(root, count, side):
    """Smooth JPEGs in eight categories, whose pictures have a quarter of their values in common."""
    rng, folder = np.random.default_rng(0), root / f"pictures{count}"
    shared = rng.random((8, 24, 24, 3))
    for n in range(count):
        (folder / f"c{n % 8}").mkdir(parents=True, exist_ok=True)
        coarse = (64 * shared[n % 8] + 191 * rng.random((24, 24, 3))).astype(np.uint8)
        Image.fromarray(coarse).resize((side, side)).save(folder / f"c{n % 8}/{n:05}.jpg")
    return folder


@torch.no_grad()
def forward_seconds(sizes):
    """The seconds of VGG16's forward pass for one image, in float32 and in the faster of the two formats."""
    seconds = []
    for layout in (torch.contiguous_format, torch.channels_last):
        network = torchvision.models.vgg16().features.eval().to("cuda", memory_format=layout)
        images = torch.rand(sizes.batch, 3, sizes.side, sizes.side, device="cuda").contiguous(memory_format=layout)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            seconds.append(best_seconds(lambda network=network, images=images: network(images)))
    return min(seconds) / sizes.batch


def run_rows(root, sizes):
    """Check a run with views against the CPU on a few pictures, and time one with and one without on many."""
    how = {"model": "vgg16", "weights": "random", "size": sizes.side, "features": "raw", "no_figures": True}
    views = {"measures": ["invariance", "tolerance"], "transforms": ["flip", "noise:0.1"]}
    few, many = (picture_folder(root, count, sizes.side) for count in (sizes.checked_images, sizes.timed_images))
    cpu, gpu = (
        invariscope.run(**how, **views, stimuli=few, accelerator=device, out=root / f"checked-{device}")
        for device in ("cpu", "gpu")
    )
    forward = forward_seconds(sizes) * sizes.timed_images
    for measure, options, n_forwards in (("invariance", {"measures": "invariance"}, 1), ("tolerance", views, 3)):
        _, seconds = with_seconds(
            invariscope.run, **how, **options, stimuli=many, accelerator="gpu", out=root / measure
        )
        error = largest_difference(getattr(gpu, measure), getattr(cpu, measure))
        yield Row(f"{measure} of VGG16, {sizes.timed_images:,} images", seconds, n_forwards * forward, error, 1e-4)


def largest_difference(found, expected):
    """The largest difference between two tables' numbers. It is infinite if one lacks a number that the other has."""
    found, expected = (table.select_dtypes("number").to_numpy(float) for table in (found, expected))
    return np.nanmax(abs(found - expected)) if (np.isnan(found) == np.isnan(expected)).all() else np.inf


def sort_seconds(count):
    pairs = torch.rand(count * (count - 1) // 2, device="cuda")
    return best_seconds(pairs.sort)


def fit_seconds(count, n_targets):
    """The seconds for the folds of one layer, without any search for the penalty."""
    n_training = count - count // N_FOLDS
    features, targets = (torch.randn(n_training, n, dtype=torch.float64, device="cuda") for n in (count, n_targets))
    gram = features @ features.T

    def fit():
        axes = torch.linalg.eigh(gram)[1]
        return axes @ (axes.T @ targets)

    return N_FOLDS * best_seconds(fit)


def analysis_rows(root, sizes):
    """Do each analysis on the CPU and on the GPU."""
    count, rng = sizes.analysed_images, np.random.default_rng(0)
    causes = rng.normal(size=(count, 40))
    pictures = 128 + 4 * causes @ rng.normal(size=(40, 768)) + 10 * rng.normal(size=(count, 768))
    stimuli = {"stimuli": pictures.clip(0, 255).astype(np.uint8).reshape(count, 16, 16, 3)}
    stimuli["labels"] = causes[:, :4].argmax(1)
    how = {"model": NETWORK, "size": 16, "layers": LAYERS, "features": "raw", "measures": "correlation"}
    run = invariscope.run(**how, **stimuli, accelerator="gpu", no_figures=True, out=root / "run")
    np.save(root / "subjects.npy", [responses_to(causes, 200, rng) for _ in range(N_SUBJECTS)])
    np.save(root / "units.npy", responses_to(causes, sizes.units, rng))
    subjects = {"brain": root / "subjects.npy", "axes": ["subject", "stimulus", "unit"]}
    units = {"brain": root / "units.npy", "layers": LAYERS[-1], "folds": N_FOLDS}
    for name, options, table, column, limit in (
        ("compare", subjects, "comparison", "score", (len(LAYERS) + N_SUBJECTS) * sort_seconds(count)),
        ("encode", units, "encoding", "score", fit_seconds(count, sizes.units)),
        ("decode", {"folds": N_FOLDS}, "decoding", "accuracy", len(LAYERS) * fit_seconds(count, 4)),
    ):
        analyse = getattr(invariscope, name)
        (cpu, cpu_seconds), (gpu, seconds) = (
            with_seconds(analyse, run, **options, accelerator=device, no_figures=True, out=root / f"{name}-{device}")
            for device in ("cpu", "gpu")
        )
        error = largest_difference(gpu[table][[column]], cpu[table][[column]])
        yield Row(f"{name}, {count:,} images", seconds, limit, error, 1e-4, cpu_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true", help="only check the numbers: the times then mean nothing")
    sizes = SMALL if parser.parse_args().small else FULL
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device.")
    with tempfile.TemporaryDirectory() as root:
        rows = [*run_rows(Path(root), sizes), *analysis_rows(Path(root), sizes)]
    print(f"\n{torch.cuda.get_device_name()} with {machine()}, torch {torch.__version__}\n")
    print("| work | seconds | the limit | over the limit | seconds on the CPU | difference from the CPU (allowed) |")
    print("| --- | --- | --- | --- | --- | --- |", *rows, sep="\n")
    return all(row.error <= row.allowed_error for row in rows)


if __name__ == "__main__":
    sys.exit(0 if main() else "The GPU's numbers differ from the CPU's.")
