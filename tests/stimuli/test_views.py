import numpy as np
import pytest
import reference
import torch
from helpers import close

from invariscope import InputError
from invariscope.config.transforms import TRANSFORMS, View, views_of
from invariscope.stimuli.views import Viewer, assign_groups


def images(*size):
    return torch.rand(3, 3, *size, generator=torch.Generator().manual_seed(0))


def made(batch, name, level=None, fill="mirror", rows=(0, 1, 2), seed=0):
    return Viewer([View(name, level)], fill, seed)(batch, rows, 0)


@pytest.mark.parametrize("fill", ["mirror", "wrap", "grey"])
@pytest.mark.parametrize("size", [(12, 12), (9, 14)])
def test_views_equal_scipys(fill, size):
    specs = [
        "shift:-2.5,3",
        "shift-y:0.25,-7",
        "rotate:15,-100,90",
        "scale:0.3,0.71,2",
        "blur:0.4,8",
        "contrast:0.1,3",
        "flip",
        "grey",
    ]
    for name, level, _ in views_of(specs, size):
        expected = [reference.view(image, name, level, fill) for image in images(*size).double().numpy()]
        close(made(images(*size), name, level, fill), expected, 1e-6)


def test_whole_pixels_and_quarter_turns_are_exact():
    batch = images(224, 224)
    assert torch.equal(made(batch, "shift", 5, "wrap"), batch.roll(5, 3))
    assert torch.equal(made(batch, "shift-y", -3, "wrap"), batch.roll(-3, 2))
    assert torch.equal(made(batch, "rotate", 90), batch.rot90(1, (2, 3)))


@pytest.mark.parametrize(("name", "level"), [("noise", 0.1), ("scramble", 4), ("phase", 1)])
def test_what_is_random_depends_on_the_seed_and_the_row_alone(name, level):
    batch = images(16, 16)[[0, 0, 0]]
    whole = made(batch, name, level, rows=(5, 6, 7))
    close(made(batch[:1], name, level, rows=(6,))[0], whole[1], 1e-6)
    assert not torch.allclose(whole[0], whole[1])
    assert not torch.allclose(made(batch, name, level, rows=(5, 6, 7), seed=1), whole)


def test_noise_tiles_and_phase_are_what_they_say():
    faint = 0.5 + 0.05 * (images(34, 40) - 0.5)
    close((made(faint, "noise", 0.05) - faint).std(), 0.05, 2e-3)
    before, after = (
        torch.nn.functional.unfold(batch[:, :, :32], (8, 10), stride=(8, 10))
        for batch in (faint, made(faint, "scramble", 4))
    )
    assert sorted(before[0].T.tolist()) == sorted(after[0].T.tolist())
    assert not torch.equal(before, after)
    turn = {
        share: torch.fft.fft2(made(faint, "phase", share).double()) / torch.fft.fft2(faint.double())
        for share in (0.5, 1)
    }
    close(turn[1].abs(), 1, 1e-2)
    close((turn[1][:, 0] - turn[1][:, 2]).abs(), 0, 1e-2)
    close((turn[0.5] ** 2 - turn[1]).abs(), 0, 1e-2)


def test_no_view_reads_a_value_back():
    views = views_of(["all"], (16, 16))
    assert {view.transform for view in views} == set(TRANSFORMS)
    for position in range(len(views)):
        assert Viewer(views, "grey", 0)(images(16, 16).to("meta"), (0, 1, 2), position).shape == (3, 3, 16, 16)


def test_levels_and_groups():
    assert [view.level for view in views_of(["shift"], (64, 16))] == [1, 2, 4]
    assert [view.level for view in views_of(["all", "Rotate:7"], (64, 64)) if view.transform == "rotate"] == [7]
    for count, sizes in ((3, [3]), (31, [31]), (32, [16, 16]), (50, [17, 17, 16])):
        assert np.bincount(assign_groups(count, 0)).tolist() == sizes


@pytest.mark.parametrize(
    "spec",
    [
        "shfit",
        "scale:0",
        "blur:-1",
        "phase:2",
        "scramble:2.5",
        "scramble:17",
        "shift:16",
        "flip:1",
        "rotate:x",
        "shift:nan",
        "shift:",
    ],
)
def test_a_bad_transform_is_named(spec):
    with pytest.raises(InputError, match=spec.partition(":")[0]):
        views_of([spec], (16, 16))
