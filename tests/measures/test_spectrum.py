import math

import nets
import numpy as np
import pytest
import reference
import torch
from helpers import CNN, close
from timm.models.vision_transformer import VisionTransformer

from invariscope import Notice


def spectrum(maps):
    """(N, C, H, W) to the frequencies and their values, as the definition has them."""
    logs = np.log(abs(np.fft.fft2(np.asarray(maps, np.float64))) + 1e-6).mean((0, 1))
    (height, width), side = logs.shape, min(logs.shape)
    k = np.arange(math.ceil(side / 2))
    diagonal = logs[np.floor(k * height / side + 0.5).astype(int), np.floor(k * width / side + 0.5).astype(int)]
    return np.c_[2 * k / side, diagonal - diagonal[0]]


def check(results, label, layer, maps):
    rows = results.spectrum[(results.spectrum["model"] == label) & (results.spectrum["layer"] == layer)]
    close(rows[["frequency", "log_amplitude"]], spectrum(maps), 1e-4)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_square_oblong_and_odd_maps_of_a_cnn_and_a_vit(run, photos, ranks):
    sizes = [(24, 24), (20, 44), (28, 28), (36, 20)]
    torch.manual_seed(0)
    vits = [VisionTransformer(size, 4, embed_dim=12, depth=1, num_heads=2, reg_tokens=2).eval() for size in sizes]
    models = [{"model": CNN, "size": size, "label": f"cnn{size}", "layers": ["pool", "conv2"]} for size in sizes]
    models += [{"model": vit, "size": size, "label": f"vit{size}"} for vit, size in zip(vits, sizes, strict=True)]
    results = run(models=models, stimuli=photos, measures="spectrum", ranks=ranks, no_figures=True)
    for size, vit in zip(sizes, vits, strict=True):
        images = reference.pixels([photos / name for name in results.ids], size)
        maps = nets.cnn_activations(nets.cnn(), images)
        for layer in ("pool", "conv2"):
            check(results, f"cnn{size}", layer, maps[layer])
        with torch.no_grad():
            check(results, f"vit{size}", "B1", vit.double().forward_intermediates(images, intermediates_only=True)[0])
    assert (results.path / "spectrum.csv").read_text().startswith("model,layer,depth,frequency,log_amplitude\n")


@pytest.mark.parametrize("size", [(9, 9), (6, 11)])
def test_flat_maps_show_the_floor_and_not_rounding(pixels, size):
    images = np.full((2, *size, 3), 77, np.uint8)
    check(pixels(images, size=size, measures="spectrum"), "pixels", "pixels", np.moveaxis(images, 3, 1) / 255)


def test_it_is_on_request_leaves_out_small_maps_and_is_drawn(run, photos):
    options = {"model": CNN, "stimuli": photos, "size": 8, "layers": ["pool", "conv2", "head"]}
    assert run(**options).spectrum.empty
    with pytest.warns(Notice, match="no spectrum: conv2, head"):
        results = run(**options, measures="spectrum")
    figures = results.figures()
    close(figures["spectrum"].axes[0].lines[0].get_xydata(), results.spectrum[["frequency", "log_amplitude"]])
    close(figures["spectrum-highest"].axes[0].lines[0].get_ydata(), results.spectrum["log_amplitude"][-1:])
