"""invariscope beside the bare forward pass and the usual ways to a correlation matrix. Linux only.

    python benchmarks/speed.py [--only NAME…] [--rounds 3] [--plot FILE] [--gpu]

Each measurement has a process of its own, forked after the imports. Contenders take turns, and the figure is the
best time for the most images less the best for the fewest, so that start-up costs cancel.
"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from io import StringIO

import numpy as np
import rsatoolbox
import torch
import torchvision
from matplotlib.figure import Figure
from work import TAPS, VGG16, machine, texture_folder

import invariscope
import invariscope.pipeline.course
from invariscope.engine.memory import reusing_memory
from invariscope.stimuli.datamodule import Loader, shard
from invariscope.stimuli.pixels import fit, read_file

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
BARE, PAIRS = "bare forward pass", "corrcoef for each pair"


def forward(paths, device, batch_size, keep=None, decode=True):
    """channels_last, no TF32, and invariscope's own decoding. `keep` gets each tap's rows."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    network = torchvision.models.vgg16().features.eval().to(device, memory_format=torch.channels_last)
    blank = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    read = (lambda row: fit(read_file(paths[row]), (224, 224), "bilinear", None)) if decode else lambda row: blank
    batches = shard(len(paths), batch_size, 0, 1)
    with torch.inference_mode():
        for images, _, rows in Loader(
            read, np.zeros(len(paths), int), batches, torch.get_num_threads(), device != "cpu"
        ):
            maps = ((images.to(device, non_blocking=True) / 255 - MEAN.to(device)) / STD.to(device)).permute(0, 3, 1, 2)
            for index, module in enumerate(network):
                maps = module(maps)
                if keep and index in TAPS:
                    keep(index, slice(int(rows[0]), int(rows[-1]) + 1), maps.permute(0, 2, 3, 1).flatten(1))


def tuned(folder, paths, device, keep=None):
    """With invariscope's batch size and allocator settings."""
    with reusing_memory():
        forward(paths, device, 2 if device == "cpu" else 128, keep)


def stored(correlate, folder, paths, device):
    layers = {}

    def keep(index, rows, values):
        if index not in layers:
            shape = len(paths), values.shape[1]  # NumPy's huge pages, as invariscope has
            layers[index] = (
                torch.from_numpy(np.empty(shape, np.float32)) if device == "cpu" else values.new_empty(shape)
            )
        layers[index][rows] = values

    tuned(folder, paths, device, keep)
    return [np.asarray(torch.as_tensor(correlate(layers.pop(index))).cpu()) for index in TAPS]


def with_rsatoolbox(rows):
    data = rsatoolbox.data.Dataset(rows.cpu().numpy())
    return 1 - rsatoolbox.rdm.calc_rdm(data, method="correlation").get_matrices()[0]


def pair_by_pair(rows):
    rows, matrix = rows.cpu().numpy(), np.eye(len(rows))
    for i, j in itertools.combinations(range(len(rows)), 2):
        matrix[i, j] = matrix[j, i] = np.corrcoef(rows[i], rows[j])[0, 1]
    return matrix


def ours(measures, folder, paths, device):
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        results = invariscope.run(**VGG16, stimuli=folder, measures=measures, accelerator=device, out=out)
        return [results.correlation(*key) for key in results.keys()] if "correlation" in measures else None  # noqa: SIM118


def bare_product(folder, paths, device):
    stored(lambda rows: rows @ rows.T, folder, paths, device)


def bare_storing(folder, paths, device):
    """What keeping the rows costs, before any arithmetic."""
    stored(len, folder, paths, device)


CONTENDERS = {
    BARE: lambda folder, paths, device: forward(paths, device, 8, decode=False),
    "bare pass, tuned": tuned,
    "bare pass, tuned, storing": bare_storing,
    "invariscope, invariance": partial(ours, ["invariance"]),
    "invariscope, matrices": partial(ours, ["invariance", "correlation"]),
    "NumPy corrcoef": partial(stored, lambda rows: np.corrcoef(rows.cpu().numpy())),
    "torch.corrcoef": partial(stored, torch.corrcoef),
    "rsatoolbox calc_rdm": partial(stored, with_rsatoolbox),
    PAIRS: partial(stored, pair_by_pair),
    "bare pass and product": bare_product,
}
# float32 throughout, so these two are less exact than the rest.
TOLERANCE = {"torch.corrcoef": 5e-3, "rsatoolbox calc_rdm": 5e-3}


def measure(name, folder, paths, device):
    start = time.perf_counter()
    matrices = CONTENDERS[name](folder, paths, device)
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    peak = (
        torch.cuda.max_memory_allocated()
        if device == "cuda"
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    return seconds, peak / 2**30, matrices


def apart(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *arguments).result()


def plot(best, path):
    figure = Figure(figsize=(8.4, 3.2), layout="constrained")
    for column, (panel, label) in enumerate(zip(figure.subplots(1, 2), ("Time (s)", "Peak memory (GiB)"), strict=True)):
        for name, by_count in best.items():
            counts = sorted(by_count)
            dashes = {BARE: "--", "bare pass, tuned": ":"}.get(name, "-.")
            style = {"color": "black", "linestyle": dashes} if name.startswith("bare") else {"marker": "o"}
            width = 2.2 if name.startswith("invariscope") else 1
            panel.plot(
                counts, [by_count[n][column] for n in counts], label=name, markersize=4, linewidth=width, **style
            )
        panel.set(
            xlabel="Images", ylabel=label, ylim=(0, None), xticks=sorted({n for each in best.values() for n in each})
        )
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False, fontsize=8)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="contenders with one of these words in their name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", help="a PNG file to write")
    parser.add_argument("--gpu", action="store_true", help="500 images on CUDA, against a bare pass and product")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    device, (few, middle, many) = ("cuda", (16, 32, 500)) if options.gpu else ("cpu", (16, 32, 128))
    yardstick = "bare pass and product" if options.gpu else BARE
    others = ["invariscope, invariance", "invariscope, matrices"] if options.gpu else list(CONTENDERS)[1:-1]
    names = [yardstick, *(name for name in others if any(word in name for word in options.only))]
    best, matrices = {name: {} for name in names}, {}
    with tempfile.TemporaryDirectory() as root:
        work = {count: texture_folder(root, count) for count in (few, middle, many)}
        for count, name in itertools.product([middle] * (PAIRS in names) + [few, many] * options.rounds, names):
            if name != PAIRS or count == middle:
                seconds, peak, matrices[name, count] = apart(name, *work[count], device)
                best[name][count] = min(best[name].get(count, (np.inf,)), (seconds, peak))
                print(f"{name}, {count} images: {seconds:.2f} s, {peak:.2f} GiB", flush=True)

    print(f"\n{torch.cuda.get_device_name() if options.gpu else machine()}, torch {torch.__version__}\n")
    print(f"| | {many} images less {few} | ratio | peak at {many} | largest difference in R |\n|{' --- |' * 5}")
    added = {name: times[many][0] - times[few][0] for name, times in best.items() if many in times}
    disagree = False
    for name in names:
        count = middle if name == PAIRS else many
        own, reference = matrices[name, count], matrices.get(("invariscope, matrices", count))
        error = float(np.abs(np.array(own) - reference).max()) if own and reference and own is not reference else None
        disagree |= error is not None and not error <= TOLERANCE.get(name, 1e-5)
        timing = (
            f"{added[name]:.1f} s | {added[name] / added[yardstick]:.2f}"
            if name in added
            else f"{best[name][count][0]:.1f} s for {count} | "
        )
        print(f"| {name} | {timing} | {best[name][count][1]:.1f} GiB | {'' if error is None else f'{error:.0e}'} |")
    if options.plot:
        plot(best, options.plot)
    if disagree:
        raise SystemExit("The matrices disagree.")


if __name__ == "__main__":
    main()
