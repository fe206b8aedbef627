"""Whole commands, from start to exit and with their figures, beside a plain script. All contenders take turns.

    python benchmarks/speed.py [--model M] [--images 1000] [--rounds 3] [--memory 2GiB] [--gpu]

The limit is the plain forward pass, plus the symmetric products at BLAS's best rate on memory already in use.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from work import command, machine, photo_folder, spread, timed

import invariscope

MODELS = ("timm/resnet50.a1_in1k", "vgg16", "timm/vit_base_patch16_224")
PLAIN = Path(__file__).with_name("plain.py")


def best_rate(count, device):
    """Seconds for each feature: of NumPy's symmetric product, or of half of PyTorch's plain one."""
    import torch

    rows, best = torch.randn(count, 2**14, device=device), np.inf
    ways = [(lambda: float((rows @ rows.T)[0, 0]), 2)] + [(lambda: rows.numpy() @ rows.numpy().T, 1)] * (
        device == "cpu"
    )
    for product, share in ways * 5:
        start = time.perf_counter()
        product()
        best = min(best, (time.perf_counter() - start) / share)
    return best / rows.shape[1]


def one_round(options, photos, root):
    device = "cuda" if options.gpu else "cpu"
    plain = [PLAIN, options.model, photos, "--device", device]
    ours = {"model": options.model, "stimuli": photos, "features": "raw", "accelerator": device}
    ours |= {} if options.model == MODELS[0] else {"weights": "random"}
    both = ["invariance", "correlation"]
    contenders = {
        "forward": plain,
        "invariance": command("run", **ours, measures="invariance", out=root / "sums"),
        "the user's script": [*plain, "--store", root / "stored.npy"],
        "with matrices": command("run", **ours, measures=both, out=root / "whole"),
        f"with matrices, `--memory {options.memory}`": command(
            "run", **ours, measures=both, memory=options.memory, out=root / "tight"
        ),
    }
    found = {name: timed(name, arguments)[:2] for name, arguments in contenders.items()}
    whole, tight = (invariscope.load(root / name) for name in ("whole", "tight"))
    features = sum(layer.widths["raw"] for layer in whole.models[0].layers)
    found["the limit"] = found["forward"][0] + features * best_rate(options.images, device), np.nan
    keys = whole.keys()
    ours, others = ([run.correlation(*key) for key in keys] for run in (whole, tight))
    errors = [float(np.abs(np.array(ours) - theirs).max()) for theirs in (others, np.load(root / "stored.npy"))]
    print(f"  R differs by {errors[0]:.0e} under --memory, and by {errors[1]:.0e} from the user's float32 script")
    if errors[0] > 5e-6 or errors[1] > 5e-3:
        raise SystemExit("The matrices disagree.")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=MODELS, default=MODELS[0], help="the last two are untrained")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        photos = photo_folder(root, options.images)
        rounds = [one_round(options, photos, Path(tempfile.mkdtemp(dir=root))) for _ in range(options.rounds)]
    print(f"\n{machine()}; {options.model}, {options.images} images\n")
    print(f"| | seconds | peak GiB | over forward | over the limit | over the user's script |\n|{' --- |' * 6}")
    for name in rounds[0]:
        seconds, peaks = zip(*(found[name] for found in rounds), strict=True)
        ratios = [
            spread([found[name][0] / found[base][0] for found in rounds])
            for base in ("forward", "the limit", "the user's script")
        ]
        print(f"| {name} | {spread(seconds, 0)} | {max(peaks):.1f} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
