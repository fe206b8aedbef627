import lightning
import nets
import numpy as np
import pandas as pd
import pytest
import reference
import torch
from helpers import CNN, PIXELS, Listened, close
from torch import nn

import invariscope
from invariscope import Notice
from invariscope.callbacks import ToleranceCallback
from invariscope.models import find_layers

NUMBERS = ["same", "different", "tolerance", "ci_low", "ci_high", "identified", "geometry"]
IMAGES = np.random.default_rng(0).integers(0, 256, (35, 16, 16, 3), np.uint8)
SPECS = ["shift:1.5", "rotate:30", "scale:0.7", "flip", "blur:1", "contrast:0.5"]
MEAN, STD = (np.reshape(values, (3, 1, 1)) for values in reference.IMAGENET)


def expected(table, activations, groups, images=IMAGES, leading=0):
    originals = np.moveaxis(images, 3, 1) / 255

    def features(batch, row):
        return reference.features(activations(torch.tensor((batch - MEAN) / STD))[row.layer], row.features, leading)

    return [
        reference.tolerance(
            features(originals, row),
            features(np.array([reference.view(x, row.transform, row.level) for x in originals]), row),
            groups,
        )
        for row in table.itertuples()
    ]


def through_cnn(images):
    return nets.cnn_activations(nets.cnn(), images)


def test_every_column_of_a_cnn(run):
    results = run(model=CNN, stimuli=IMAGES, size=16, layers=["conv1", "relu2"], transforms=SPECS)
    table = pd.read_csv(results.path / "tolerance.csv")
    assert list(table) == ["model", "features", "layer", "depth", "transform", "level", *NUMBERS, "n_images"]
    groups = pd.read_csv(results.path / "stimuli.csv")["tolerance_group"].to_numpy()
    assert len(table) == 24
    assert np.bincount(groups).tolist() == [18, 17]
    close(table[NUMBERS], expected(table, through_cnn, groups))


def test_every_column_of_a_vit_and_its_class_token_at_embed(run):
    with pytest.warns(Notice, match="cls features of embed: tolerance is empty"):
        results = run(
            model=nets.vit(),
            stimuli=IMAGES[:9],
            size=16,
            mean=MEAN.ravel(),
            std=STD.ravel(),
            transforms=SPECS[:2],
            layers=["embed", "B1"],
        )
    assert ",cls,embed,0,shift,1.5,,,,,,,,9\n" in (results.path / "tolerance.csv").read_text()
    network, table = nets.vit().double().eval(), results.tolerance.query("layer == 'B1'")
    with torch.no_grad():
        close(
            table[NUMBERS],
            expected(
                table,
                lambda x: {"B1": network.blocks[0](network._pos_embed(network.patch_embed(x)))},
                [0] * 9,
                IMAGES[:9],
                3,
            ),
        )


OPTIONS = {
    "model": CNN,
    "stimuli": IMAGES,
    "labels": np.arange(35) % 3,
    "size": 64,
    "layers": ["conv1", "relu2"],
    "no_figures": True,
}
OPTIONS |= {"transforms": ["shift:2", "noise:0.1", "phase:1", "scramble:2"], "save_features": "pooled"}


@pytest.mark.parametrize(
    "how",
    [
        {"batch_size": 5},
        {"memory": "8MB"},
        *(pytest.param({"ranks": n, "memory": "8MB"}, marks=pytest.mark.slow) for n in (2, 3)),
    ],
)
def test_batches_passes_and_processes_change_nothing(run, how):
    found, whole = run(**OPTIONS, **how), run(**OPTIONS)
    assert found.info["plan"][CNN]["passes"] > 1 or "memory" not in how
    close(found.tolerance[NUMBERS], whole.tolerance[NUMBERS], 5e-6)
    alone = run(**OPTIONS | {"transforms": None})
    close(found.correlation(CNN, "raw", "conv1"), alone.correlation(CNN, "raw", "conv1"), 5e-6)
    close(found.features(CNN, "pooled", "relu2"), alone.features(CNN, "pooled", "relu2"), 5e-6)


def test_no_change_gives_one_and_pixels_have_their_exact_cases(run):
    results = run(
        model=CNN,
        stimuli=IMAGES,
        size=16,
        controls=True,
        transforms=["shift:0", "rotate:0", "scale:1", "contrast", "flip"],
    )
    close(results.tolerance.query("transform not in ('contrast', 'flip')")[["same", *NUMBERS[2:]]], 1, 1e-6)
    own = results.tolerance.query("model == 'pixels'").set_index("transform")
    close([*own["tolerance"]["contrast"], own["geometry"]["flip"]], 1, 1e-6)


@pytest.mark.parametrize("stride", [1, 2])
def test_circular_convolutions_are_equivariant_to_shifts_of_their_stride(run, stride):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride, 1, padding_mode="circular"),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, 1, 1, padding_mode="circular"),
    )
    results = run(model=network, stimuli=IMAGES, size=16, layers="2", transforms="shift:1,2", fill="wrap")
    table = results.tolerance.set_index(["features", "level"])
    for level in (1, 2):
        exact = [
            abs(value - 1) < 1e-5 for value in (table["tolerance"]["pooled", level], table["geometry"]["raw", level])
        ]
        assert exact == [level % stride == 0] * 2
        assert table["tolerance"]["raw", level] < 0.9


def test_ties_count_half_and_undefined_images_spoil_or_are_omitted(pixels):
    twins = pixels(IMAGES[[0, 0, 1]], size=16, transforms="shift:0").tolerance
    close(twins["identified"], (0.75 + 0.75 + 1) / 3)
    blank = np.concatenate([IMAGES[:6], np.full((1, 16, 16, 3), 9, np.uint8)])
    with pytest.warns(Notice, match="no correlation for 6"):
        assert pixels(blank, size=16, transforms="flip").tolerance[NUMBERS].isna().all(axis=None)
    omitted, without = (pixels(x, size=16, transforms="flip", nan="omit").tolerance for x in (blank, IMAGES[:6]))
    close(omitted[[*NUMBERS, "n_images"]], without[[*NUMBERS, "n_images"]], 1e-7)


def test_a_users_function(cli, run, tmp_path):
    code = "import torch\ndef mirror(x): return x.flip(3)\ndef shake(x): return x + 0.1 * torch.rand_like(x)\n"
    (tmp_path / "own.py").write_text(code + "def crop(x): return x[:, :, 1:]\ndef spoil(x): return x * torch.nan")
    options = {
        "model": "pixels",
        "stimuli": IMAGES,
        "size": 16,
        "transforms": ["flip", "own.py:mirror", "own.py:shake"],
    }
    first, second = (run(**options, batch_size=size) for size in (4, 35))
    assert first.tolerance["transform"].tolist() == ["flip", "mirror", "shake"]
    close(first.tolerance[NUMBERS].iloc[0], first.tolerance[NUMBERS].iloc[1], 1e-9)
    close(first.tolerance[NUMBERS], second.tolerance[NUMBERS], 1e-9)
    (tmp_path / "net.py").write_text("import torch\nclass Net(torch.nn.Module): pass")
    for name, cause in (("crop", "(1, 3, 15, 16)"), ("spoil", "NaN"), ("absent", "no function")):
        assert cause in cli("run", "--model", "net.py:Net", "--size", 16, "--transforms", f"own.py:{name}", status=2)
    assert "three images" in cli("run", "--categories", "dots", "--per-category", 2, "--transforms", "flip", status=2)
    (tmp_path / "own.py").write_text(code.replace("flip(3)", "flip(2)"))
    with pytest.raises(invariscope.InputError, match="transforms"):
        run(**options, out=first.path)


def test_a_transform_of_the_users_own_is_drawn_by_every_measure_of_views(tmp_path):
    def invert(images):
        return 1 - images

    how = {"model": CNN, "stimuli": IMAGES[:8], "size": 16, "layers": "relu2", "features": "raw", "no_figures": True}
    measures = ["tolerance", "channels", "decisions"]
    results = invariscope.run(**how, measures=measures, transforms=["shift:1", invert], out=tmp_path / "run")
    figures = results.figures()
    _, panel = figures["tolerance-levels-all-models"].axes[:2]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["original", "invert"]
    (measured,) = results.tolerance.query("transform == 'invert'")["tolerance"]
    assert any(np.array_equal(line.get_ydata(), [1, measured]) for line in panel.lines)
    assert {"consistency-curves", "channel-tolerance"} <= {"-".join(name.split("-")[:2]) for name in figures}


def test_paired_differences_also_between_runs_and_from_the_best_layer(run, tmp_path):
    options = {
        "stimuli": IMAGES[:12],
        "size": 16,
        "transforms": ["flip", "shift:1"],
        "measures": "tolerance",
        "features": "raw",
    }
    net, own = run(model=CNN, label="net", layers=["conv1", "relu2"], **options), run(model="pixels", **options)
    table = invariscope.compare(net, own, against="pixels", no_figures=True, out=tmp_path / "a").tolerance_differences
    originals = np.moveaxis(IMAGES[:12], 3, 1) / 255
    sides = [
        (through_cnn(torch.tensor((x - MEAN) / STD))["relu2"].flatten(1).numpy(), x.reshape(12, -1))
        for x in (originals, originals[..., ::-1])
    ]

    def gap(kept):
        return np.subtract(*(reference.tolerance(x[kept], y[kept], [0] * 12)[2] for x, y in zip(*sides, strict=True)))

    half = 2.200985 * np.sqrt(11 * np.var([gap(np.arange(12) != i) for i in range(12)]))
    row = table.query("layer == 'relu2' and transform == 'flip'")
    close(row[["difference", "ci_low", "ci_high"]], [gap(slice(None)) + np.array([0, -half, half])])
    best = invariscope.compare(
        net, own, against="net", against_layer="best", no_figures=True, out=tmp_path / "b"
    ).tolerance_differences
    assert (best.query("model == 'net'")["difference"] < 0).all()
    assert len(best) == 4
    assert PIXELS[0] in set(best["model"])


def test_the_callback_equals_the_command(run):
    results, module = (
        run(model=CNN, stimuli=IMAGES, size=16, layers=["pool", "relu2"], features="raw", transforms=SPECS),
        Listened(),
    )
    layers, images = find_layers(module.network, (16, 16), ["pool", "relu2"]), torch.tensor(IMAGES).permute(0, 3, 1, 2)
    callback = ToleranceCallback(
        module.network, layers, images, transforms=SPECS, mean=MEAN.ravel(), std=STD.ravel(), features=["raw"]
    )
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False)
    trainer.test(module, torch.utils.data.DataLoader([(torch.zeros(3, 16, 16), 0)]), verbose=False)
    close(pd.DataFrame(callback.history)[NUMBERS], results.tolerance[NUMBERS], 5e-6)
    close(trainer.callback_metrics["tolerance/raw/pool/shift 1.5"], results.tolerance["tolerance"][0])
