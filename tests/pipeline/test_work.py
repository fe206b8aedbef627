"""The work that a run does, counted without a clock."""

import re
import sys
from collections import Counter

import nets
import numpy as np
import torch
from helpers import CNN, close

from invariscope.engine import PearsonMatrix
from invariscope.engine.memory import Arena
from invariscope.io import progress
from invariscope.stimuli import images


def test_each_file_is_decoded_once_for_all_passes_models_and_pictures(run, photos, monkeypatch):
    decoded, decode = Counter(), images.decode
    monkeypatch.setattr(
        images, "decode", lambda opened, name, *rest: decoded.update([name]) or decode(opened, name, *rest)
    )
    results = run(
        models=[{"model": CNN, "size": 96}, {"model": nets.vit(), "size": 16}],
        stimuli=photos,
        memory="7MB",
        transforms="flip",
    )
    assert results.info["plan"][CNN]["passes"] > 1
    assert len(decoded) == len(results.icons()) == 11
    assert sorted(decoded.values()) == [1] * 10 + [2]  # one is also looked at beforehand, for its levels


def test_kept_pixels_do_not_multiply_the_passes(pixels, photos, capsys):
    """Between these budgets, the resized images begin to fit."""
    for kilobytes in range(5800, 6600, 100):
        pixels(photos, size=160, measures="correlation", memory=f"{kilobytes}kB", dry_run=True)
    passes = [int(count) for count in re.findall(r"passes +(\d+)", capsys.readouterr().out)]
    assert len(passes) == 8
    assert 2 < max(passes) <= 1.5 * passes[0]


def test_products_by_blas_across_tiles_and_runs():
    rows = torch.randn(1100, 8300, generator=torch.Generator().manual_seed(0)).relu_()
    metric = PearsonMatrix(len(rows))
    metric.update(rows)
    close(metric.compute(), np.corrcoef(rows.double()), 2e-6)


def test_passes_share_their_memory_unless_it_is_too_large():
    arena = Arena(torch.device("cpu"))
    first = arena.allocate([100, 200], 1000, 5000)[0]
    assert arena.allocate([900], 900, 5000)[0].data_ptr() == first.data_ptr()
    assert arena.allocate([100], 100, 500)[0].untyped_storage().nbytes() < 600


def test_a_log_gets_few_whole_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)  # a script may import it, and still be no notebook
    clock = iter(np.arange(10**6) / 10)
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.bar(total=200, bar_format=progress.SHARE) as bar:
        for _ in range(200):
            bar.update()
            bar.refresh()
    printed = capsys.readouterr().err
    assert "\r" not in printed
    assert 3 <= len(lines := printed.splitlines()) <= 8
    assert "100%" in lines[-1]
    assert all(line.endswith(" left") for line in lines)
