"""A refusal's advice works. Each case is refused, and then does what the message says and gets the right value.

The advice on brain files, arrays of images and read-outs is followed in the tests of those.
"""

import json
import re
import shutil
from pathlib import Path

import nets
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.stats
import torch
from helpers import CNN, LABELS, TESTS, close, save_images
from scipy.spatial.distance import squareform

import invariscope

TINY = "--size 16 --accelerator cpu --no-figures --out out"


@pytest.fixture(scope="module")
def files(tmp_path_factory, photos):
    root, rng = tmp_path_factory.mktemp("advice"), np.random.default_rng(0)
    shutil.copy(TESTS / "nets.py", root)
    for name in ("photos", "with-empty", "with-loose"):
        shutil.copytree(photos, root / name)
    (root / "with-empty/e").mkdir()
    shutil.copy(photos / "a/0.png", root / "with-loose")
    images = rng.integers(0, 256, (7, 16, 16, 3), np.uint8)
    np.save(root / "images.npy", images)
    np.save(root / "responses.npy", rng.normal(size=(11, 5)))
    np.save(root / "distances.npy", rng.uniform(size=55))
    (root / "labels.txt").write_text("\n".join("aaabbbb"))
    (root / "categories.csv").write_text("id,u1,u2,u3\na,1,2,4\nb,3,1,2\nc,5,9,1\nd,2,2,7\n")
    state = nets.cnn().state_dict()
    torch.save({"student": state, "teacher": state}, root / "two.pt")
    torch.save({key: value for key, value in state.items() if "conv2" not in key}, root / "early.pt")
    tiny = {"model": CNN, "label": "net", "size": 16, "accelerator": "cpu", "no_figures": True}
    invariscope.run(**tiny, stimuli=photos, controls=True, save_features="pooled", out=root / "run")
    invariscope.run(**tiny, stimuli=images, out=root / "unlabelled")
    two = tiny | {"label": ["net", "other"], "weights": ["pretrained", "random"], "measures": "tolerance"}
    invariscope.run(**two, stimuli=images, transforms="flip", out=root / "tolerance")
    return root


@pytest.fixture
def follow(cli, files, tmp_path):
    """`change` is what to add, with the advice's groups filled in, or a pair of what to replace and by what."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)

    def call(command, advice, change):
        printed = cli(*command.split(), status=2)
        found = re.search(advice, printed)
        assert found, printed
        mended = command.replace(*change) if isinstance(change, tuple) else f"{command} {found.expand(change)}"
        cli(*mended.split())

    return call


@pytest.mark.parametrize(
    ("flags", "advice", "change"),
    [
        ("--memory 1kB", r"at least (--memory \w+)", r"\1"),
        ("--size 2", "Pass a --size", "--size 8"),
        ("--model nets.py:cnn nets.py:cnn", "with --label", "--label one two"),
        ("--features cls", "other --features", "--features raw"),
        ("--save-features pooled cls", "Leave cls out", ("pooled cls", "pooled")),
        ("--save-features raw", "export --what coordinates", ("--save-features raw", "")),
        ("--layers relu", r"Nearest: (\w+)", r"--layers \1"),
        ("--weights two.pt", r"(--state-key \w+)", r"\1"),
        ("--weights early.pt", "earlier --layers", "--layers pool"),
        ("--model nets.py:hidden_channels", r"--layout .*(NHWC)", r"--layout \1"),
        ("--stimuli with-empty", "with --categories", "--categories a b"),
        ("--stimuli with-loose", "with --categories", "--categories a b"),
        ("--stimuli images.npy --categories a b", "pass --labels", "--labels labels.txt"),
        ("--stimuli images.npy --measures invariance variance", "Leave invariance out", ("invariance ", "")),
        ("--stimuli images.npy --measures invariance", "--categories or --labels", "--labels labels.txt"),
        ("--out run", "another --out", "--out other"),
        ("--transforms shift:20", r"less than 16", "--transforms shift:15"),
    ],
)
def test_of_a_run(follow, flags, advice, change):
    follow(f"run --model nets.py:cnn --stimuli photos {TINY} {flags}", advice, change)
    results = invariscope.load("other" if "--out run" in flags else "out")
    size = (int(results.config["models"][0]["size"].partition("x")[0]),) * 2
    source = results.path / results.config["stimuli"]
    if source.is_file():
        source = save_images(Path("unpacked"), {f"{n}.png": image for n, image in enumerate(np.load(source))})
    images = reference.pixels([(source / name).with_suffix(".png") for name in results.ids], size)
    model, kind, layer = results.keys()[-1] if results.keys() else (None, None, results.variance["layer"][0])
    if "hidden_channels" in flags:  # test_models.py checks its values
        return
    maps = nets.cnn_activations(nets.cnn(), images)[layer]
    if "correlation" in results.measures:
        close(results.correlation(model, kind, layer), np.corrcoef(reference.features(maps, kind)))
    elif kind:
        matrix = np.corrcoef(reference.features(maps, kind))
        close(
            results.invariance["mean"].iloc[-1], reference.invariance(matrix, results.stimuli["category"].tolist())[0]
        )
    else:
        close(results.variance.set_index("layer")["variance"][layer], maps.var((2, 3)).mean())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU here")
@pytest.mark.parametrize(("flags", "advice"), [("", "Pass (--accelerator cpu)"), ("--dry-run", r"as (--memory \w+)")])
def test_without_a_gpu(follow, flags, advice):
    follow(f"run --model pixels --stimuli photos {TINY} --accelerator gpu {flags}", advice, r"\1")


def test_of_a_preset_without_stimuli(follow):
    follow(f"run --config variance-imagenet --model pixels {TINY}", "with --stimuli", "--stimuli photos")


def test_of_a_size_that_cuts_patches(follow):
    model = "--model timm/vit_tiny_patch16_224 --weights random --layers embed"
    follow(f"run {model} --stimuli photos {TINY} --size 40", r"Try (--size \w+)", r"\1")


@pytest.mark.parametrize(
    ("arguments", "advice", "change"),
    [
        ("run --brain responses.npy", r"(--kind \w+)", r"\1"),
        ("run --kind responses", "with --brain", "--brain responses.npy"),
        ("run --brain distances.npy --kind distance --zscore", "Leave it out", ("--zscore", "")),
        ("run --brain distances.npy --kind distance --axes subject", "Leave --axes out", ("--axes subject", "")),
        ("run --brain categories.csv --kind responses", r"pass (--level category)", r"\1"),
        ("run --brain distances.npy --kind distance --method cka", r"use (\w+)", r"--method \1"),
        ("run --leave-out subjects", "Leave it out", ("--leave-out subjects", "")),
        *(
            (f"run --brain responses.npy --kind responses {flags}", "Leave it out", ("--leave-out subjects", ""))
            for flags in ("--leave-out subjects", "--leave-out subjects --level category")
        ),
        ("run --level category --leave-out images", r"Pass (--leave-out categories)", r"\1"),
        ("run --against pixel", r"Nearest: (\w+)", r"--against \1"),
        ("run --against-layer relu", r"Nearest: (\w+)", r"--against-layer \1"),
        ("unlabelled --level category", r"Pass (--level image --leave-out images)", r"\1"),
    ],
)
def test_of_a_comparison(follow, arguments, advice, change):
    order = "--ids run" if "npy" in f"{arguments} {change}" else ""
    follow(f"compare {arguments} {order} --permutations 9 --no-figures --out out", advice, change)
    options, results = (
        json.loads(Path("out/compare.json").read_text())["options"],
        invariscope.load(arguments.split()[0]),
    )
    if not results.has_matrices:
        found, own = pd.read_csv("out/tolerance_differences.csv"), results.tolerance.groupby("model")["tolerance"]
        close(found["difference"], own.get_group("net").to_numpy() - own.get_group("other").to_numpy(), 1e-8)
        return
    read = results.category_correlation if options["level"] == "category" else results.correlation
    row = pd.read_csv("out/comparison.csv" if options["brain"] else "out/similarity.csv").iloc[1]
    if not options["brain"]:
        other = 1 - read(*row.iloc[3:6])
    elif "distances" in arguments:
        other = squareform(np.load("distances.npy"))
    elif "categories.csv" in arguments:
        other = 1 - np.corrcoef(pd.read_csv("categories.csv", index_col=0))
    else:
        other = 1 - np.corrcoef(np.load("responses.npy"))
        if options["level"] == "category":
            other = pd.DataFrame(other).groupby(np.array(LABELS)).mean().T.groupby(np.array(LABELS)).mean().to_numpy()
    pairs = (squareform(matrix, checks=False) for matrix in (1 - read(*row.iloc[:3]), other))
    close(row["score"], scipy.stats.spearmanr(*pairs).statistic, 1e-8)


@pytest.mark.parametrize(
    ("flags", "advice", "change"),
    [
        ("--to x.txt", r"end in (\.\w+)", r"--to x\1"),
        ("--to responses.npz --what features --level category", "Leave --level out", ("--level category", "")),
    ],
)
def test_of_an_export(follow, flags, advice, change):
    follow(f"export run {flags}", advice, change)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("export out --to x.npz --what features", r"(--save-features pooled)"),
        ("export out --to x.npz --what coordinates", r"(--measures correlation)"),
        ("compare out --brain responses.npy --ids run --kind responses --no-figures", r"(--measures correlation)"),
    ],
)
def test_of_making_the_run_another_way(cli, follow, command, advice):
    run = f"run --model nets.py:cnn --stimuli photos --measures invariance {TINY}".split()
    cli(*run)
    flags = re.search(advice, cli(*command.split(), status=2))[1]
    shutil.rmtree("out")
    cli(*run, *flags.split())
    cli(*command.split())
