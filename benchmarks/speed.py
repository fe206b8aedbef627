"""Whole commands, from start to exit and with their figures, beside a plain script and beside thingsvision.

    python benchmarks/speed.py [--only ROW...] [--rounds 3] [--images N] [--gpu] [--thingsvision PYTHON]
    python benchmarks/speed.py --earlier CHECKOUT --only small resnet50 vit

The limit is the plain forward pass, plus the symmetric products at BLAS's best rate on memory already in use. On a CPU
the contenders take turns in short slices. The ResNet-50 rows then need 19 GB of memory. thingsvision needs an
environment of its own, whose Python `--thingsvision` names.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from work import checkout_at, command, in_turns, machine, photo_folder, spread, timed

import invariscope

RESNET = "timm/resnet50.a1_in1k"
ROWS = {
    "resnet50": (RESNET, 1000),
    "vit": ("timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 1000),
    "vgg16": ("vgg16", 300),
    "small": ("timm/resnet18.a1_in1k", 32),
    "thingsvision": (RESNET, 200),
}
PLAIN, THINGSVISION = (Path(__file__).with_name(name) for name in ("plain.py", "with_thingsvision.py"))
MATRICES, TIGHT, SCRIPT = "with matrices", "with matrices, `--memory 2GiB`", "the user's script"


def best_rate(count, device):
    """Seconds for each feature: of NumPy's symmetric product, or of half of PyTorch's plain one."""
    import torch

    rows, best = torch.randn(count, 2**14, device=device), np.inf
    ways = [(lambda: float((rows @ rows.T)[0, 0]), 2)]
    if device == "cpu":
        ways.append((lambda: rows.numpy() @ rows.numpy().T, 1))
    for product, share in ways * 5:
        start = time.perf_counter()
        product()
        best = min(best, (time.perf_counter() - start) / share)
    return best / rows.shape[1]


def race(contenders, device):
    """The seconds and the peak GiB of each. A stopped process would not stop its GPU, so there they run one by one."""
    if device == "cuda":
        return {name: timed(name, arguments)[:2] for name, arguments in contenders.items()}
    peaks = {}
    seconds = in_turns({name: [arguments] for name, arguments in contenders.items()}, peaks=peaks)
    return {name: (seconds[name], peaks[name]) for name in contenders}


def one_round(row, photos, count, root, options):
    """For each contender: its seconds, its peak GiB, and its time over each baseline's."""
    model, device = ROWS[row][0], "cuda" if options.gpu else "cpu"
    plain = [PLAIN, model, photos, "--device", device]
    ours = {"model": model, "stimuli": photos, "features": "raw", "accelerator": device}
    ours |= {"weights": "random"} if row == "vgg16" else {}
    invariance = command("run", **ours, measures="invariance", out=root / "sums")
    if options.earlier:
        before = command("run", **ours, measures="invariance", out=root / "earlier")
        peaks = {}
        seconds = in_turns(
            {"forward": [plain], "earlier": [before, options.earlier], "invariance": [invariance]}, peaks=peaks
        )
        return with_ratios({name: (seconds[name], peaks[name]) for name in seconds}, ["forward", "earlier"])
    both = ["invariance", "correlation"]
    matrices = command("run", **ours, measures=both, out=root / "whole")
    if row == "thingsvision":
        peer = [options.thingsvision, THINGSVISION, photos, root / "stored.npy"]
        found = race({"thingsvision": peer, MATRICES: matrices}, "cpu")
        check_matrices(root, ["whole"])
        return with_ratios(found, ["thingsvision"])
    if row != "resnet50":
        return with_ratios(race({"forward": plain, "invariance": invariance}, device), ["forward"])
    # The user's script stores as much as our matrices do, so it has a race of its own, and is scaled by `forward`.
    tight = command("run", **ours, measures=both, memory="2GiB", out=root / "tight")
    found = race({"forward": plain, "invariance": invariance, MATRICES: matrices, TIGHT: tight}, device)
    second = race({"forward": plain, SCRIPT: [*plain, "--store", root / "stored.npy"]}, device)
    found[SCRIPT] = second[SCRIPT][0] * found["forward"][0] / second["forward"][0], second[SCRIPT][1]
    features = sum(layer.widths["raw"] for layer in invariscope.load(root / "whole").models[0].layers)
    found["the limit"] = found["forward"][0] + features * best_rate(count, device), np.nan
    check_matrices(root, ["whole", "tight"])
    return with_ratios(found, ["forward", "the limit", SCRIPT])


def with_ratios(found, baselines):
    return {name: (*values, {base: values[0] / found[base][0] for base in baselines}) for name, values in found.items()}


def check_matrices(root, names):
    """Stop unless our runs agree with each other, and with the float32 matrices of the other contender."""
    runs = [invariscope.load(root / name) for name in names]
    ours = np.array([[run.correlation(*key) for key in runs[0].keys()] for run in runs])  # noqa: SIM118
    among_ours, from_peer = np.ptp(ours, axis=0).max(), np.abs(ours[0] - np.load(root / "stored.npy")).max()
    print(f"  R differs by {among_ours:.0e} between our runs, and by {from_peer:.0e} from the other contender's")
    if among_ours > 5e-6 or from_peer > 5e-3:
        raise SystemExit("The matrices disagree.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--images", type=int, help="in place of each row's own number")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--thingsvision", metavar="PYTHON")
    parser.add_argument(
        "--earlier", type=checkout_at, metavar="CHECKOUT", help="time invariance on a CPU beside that release's"
    )
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as root:
        for row in (row for row in options.only if row != "thingsvision" or options.thingsvision):
            count = options.images or ROWS[row][1]
            photos, places = (
                photo_folder(root, count),
                (Path(tempfile.mkdtemp(dir=root)) for _ in range(options.rounds)),
            )
            rounds = [one_round(row, photos, count, place, options) for place in places]
            print(f"\n{ROWS[row][0]}, {count} images")
            for name in rounds[0]:
                seconds, peaks, ratios = zip(*(found[name] for found in rounds), strict=True)
                over = [f"{spread([each[base] for each in ratios])} × {base}" for base in ratios[0] if base != name]
                print(f"| {name} | {spread(seconds, 1)} s | {max(peaks):.1f} GiB | {'; '.join(over)} |", flush=True)


if __name__ == "__main__":
    main()
