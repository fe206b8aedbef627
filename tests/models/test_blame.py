"""An error names its real cause, on any rank."""

import subprocess

import nets
import pytest
from helpers import COMMAND, TESTS

from invariscope.cli import main


@pytest.mark.parametrize("place", ["accumulator", "trial"])
def test_a_failure_of_ours_inside_a_hook_is_not_the_networks(run, photos, monkeypatch, place):
    def planted(*arguments):
        raise RuntimeError("NCCL error: planted")

    targets = {"accumulator": "engine.correlations.PearsonMatrix.update", "trial": "models.descriptions.Layout.arrange"}
    monkeypatch.setattr(f"invariscope.{targets[place]}", planted)
    with pytest.raises(RuntimeError, match=r"^NCCL error: planted$"):
        run(model=nets.cnn(), size=16, stimuli=photos)


def test_debug_shows_the_line_of_the_network_that_failed(photos, tmp_path, capsys):
    words = [
        "run",
        "--model",
        f"{TESTS / 'nets.py'}:cnn",
        "--size",
        "2",
        "--stimuli",
        str(photos),
        "--out",
        str(tmp_path),
    ]
    for flags in ([], ["--debug"]):
        assert main([*words, *flags]) == 2
        printed = capsys.readouterr().err
        assert "fails in its module 'conv2'" in printed
        assert ("_conv_forward" in printed) == bool(flags)


@pytest.mark.slow
@pytest.mark.parametrize(("culprit", "status"), [("accumulator", 1), ("network", 2)])
def test_debug_shows_the_line_from_rank_1(photos, tmp_path, culprit, status):
    flags = ["--size", "16", "--stimuli", photos, "--accelerator", "cpu", "--devices", "2", "--debug"]
    model = f"{TESTS / 'nets.py'}:with_{culprit}_that_fails_on_rank_1"
    done = subprocess.run(
        [*COMMAND, "--model", model, *flags], cwd=tmp_path, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == status
    assert "rank 1" in done.stderr
    assert 'raise OverflowError("planted")' in done.stderr
    assert ("The network fails" in done.stderr) == (culprit == "network")
