"""`invariscope encode` as a whole command, beside scikit-learn's RidgeCV and himalaya on stored features.

    python benchmarks/readout.py

One raw layer of 200,704 features, 1,000 images, five folds, and 1,000 simulated units; then 100,000 units.
A peer is stopped at ten times our time.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from work import command, machine, photo_folder, timed

STORE = """
import sys, numpy as np, timm, torch
from PIL import Image
network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
rows = np.lib.format.open_memmap(sys.argv[1], "w+", np.float32, (len(sys.argv) - 2, 200_704))
for row, path in zip(rows, sys.argv[2:]):
    pixels = np.asarray(Image.open(path).resize((224, 224), Image.Resampling.BICUBIC)) / 255
    image = torch.tensor((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        row[:] = network.maxpool(network.act1(network.bn1(network.conv1(image)))).flatten()
"""
PEER = """
import sys, numpy as np, pandas as pd
x, y, folds = np.load(sys.argv[2]), np.load(sys.argv[3]), pd.read_csv(sys.argv[4])["fold"].to_numpy()
x -= x.mean(0)
alphas, scores = np.vdot(x, x) / len(x) * np.logspace(-4, 4, 17), []
if sys.argv[1] == "RidgeCV":
    from sklearn.linear_model import RidgeCV
    ridge = RidgeCV(alphas, alpha_per_target=True)
else:
    from himalaya.kernel_ridge import KernelRidgeCV
    ridge = KernelRidgeCV(alphas, fit_intercept=True)
for held in (folds == fold for fold in range(5)):
    a, b = ((v - v.mean(0)) / v.std(0) for v in (ridge.fit(x[~held], y[~held]).predict(x[held]), y[held]))
    scores.append((a * b).mean())
print(np.mean(scores))
"""

with tempfile.TemporaryDirectory() as name:
    root, rng = Path(name), np.random.default_rng(0)
    photos = photo_folder(root, 1000)
    layer = {"model": "timm/resnet18.a1_in1k", "layers": "maxpool", "features": "raw", "measures": "correlation"}
    timed("the run", command("run", "--no-figures", **layer, stimuli=photos, out=root / "run"))
    timed("storing the features", ["-c", STORE, root / "x.npy", *sorted(photos.rglob("*.jpg"))])
    signal = np.load(root / "x.npy", mmap_mode="r").reshape(1000, 64, -1)[:, :, ::97].mean(2, dtype=np.float32)
    signal = (signal - signal.mean(0)) / (signal.std(0) + 1e-6) / 8
    for units in (1000, 100_000):
        weights, noise = (rng.standard_normal((rows, units), np.float32) for rows in (64, 1000))
        np.save(root / f"{units}.npy", signal @ weights + noise)
    few = command("encode", root / "run", brain=root / "1000.npy", axes=["stimulus", "unit"], out=root / "few")
    ours, peak, _ = timed("encode", few)
    score = pd.read_csv(root / "few/encoding.csv")["score"][0]
    files = root / "x.npy", root / "1000.npy", root / "few/folds.csv"
    peers = {peer: timed(peer, ["-c", PEER, peer, *files], most=10 * ours) for peer in ("RidgeCV", "himalaya")}
    _, most, _ = timed("100,000 units", command("encode", root / "run", brain=root / "100000.npy", out=root / "many"))
print(f"{machine()}: encode takes {ours:.1f} s and {peak:.2f} GiB, and scores {score:.4f}.")
for peer, (seconds, memory, printed) in peers.items():
    print(
        f"{peer}: {seconds / ours:.1f} times the time, {memory / peak:.1f} times the memory; it scores {printed[:7]}."
    )
print(f"With 100,000 units the peak is {most - 4e8 / 2**30:.2f} GiB beyond the data.")
