"""Every `console` block of the manual runs as it is written, in one folder, and prints what the manual shows."""

import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
import scipy.io
import yaml
from helpers import ROOT, close, save_images
from mirror import copies_in, serving
from scipy.spatial.distance import squareform

from invariscope.cli import main

NAVIGATION = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
PAGES = [page for part in NAVIGATION for entries in part.values() for entry in entries for page in entry.values()]
MANUAL = "".join((ROOT / "docs" / page).read_text() for page in PAGES)
NUMBER = re.compile(r"(?<![\w.])[-−]?\d+\.\d+(?![\w]|\.\d)")


def sessions(page):
    """Yield each command of a page, with the output that is shown under it."""
    for block in re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        for part in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
            command, _, shown = part.partition("\n")
            yield command, shown


def agrees(shown, printed):
    """`...` stands for any text, and a number may differ by 2 in its last digit, as it can on another processor."""
    pattern = re.escape(" ".join(NUMBER.sub("\0", shown).split()))
    pattern = re.sub(r"(\\ )?(\\\.){3}(\\ )?", ".*?", pattern).replace("\0", r"([-−]?\d+\.\d+)")
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return bool(found) and all(
        abs(float(a.replace("−", "-")) - float(b.replace("−", "-"))) <= 2.001 * 10 ** -len(a.partition(".")[2])
        for a, b in zip(NUMBER.findall(shown), found.groups(), strict=True)
    )


def output_of(command, shown):
    words = shlex.split(command)
    if words[0] == "cat" and words[1].endswith((".yaml", ".py")):  # a file that the reader is to write
        Path(words[1]).write_text(shown)
    if words[0] != "invariscope":
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.check_output(command, shell=True, text=True, env=os.environ | {"PATH": path, "LC_ALL": "C"})
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(printed):
        try:
            status = main(words[1:])
        except SystemExit as end:
            status = end.code
    assert status == 0, printed.getvalue()
    assert "figures failed" not in printed.getvalue()
    return re.sub(r"^(Downloading|.* gone, ).*\n", "", printed.getvalue(), flags=re.M)  # progress bars


@pytest.fixture(scope="module")
def folder(shared, hub, tmp_path_factory):
    hub("timm/resnet18.a1_in1k"), hub("timm/vit_small_patch16_224.augreg_in21k_ft_in1k")
    place = tmp_path_factory.mktemp("manual")
    with serving(copies_in(shared)) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("INVARISCOPE_MIRROR", server.address)
        patch.setenv("INVARISCOPE_DATA", str(place / "cache"))
        patch.chdir(place)
        yield place


@pytest.mark.parametrize("page", [page for page in PAGES if any(sessions(page))])
def test_a_page_prints_what_it_shows(folder, page):
    """Later pages use the runs of earlier ones, so run this file whole."""
    for command, shown in sessions(page):
        printed = output_of(command, shown)
        assert agrees(shown, printed), f"$ {command}\n{printed}"


def test_the_commands_write_the_figures_that_the_pages_show(folder):
    """The sheet of metamers takes minutes, so its page shows a shorter command."""
    shown = re.findall(r"^!\[.*\]\(figures/(.*)\)\n\n(?:\*The figure `(.*)`\.\*)?", MANUAL, re.M)
    assert {name for name, _ in shown} == {path.name for path in (ROOT / "docs/figures").iterdir()}
    assert [name for name, source in shown if not (folder / source).is_file()] == ["metamers.png"]


def test_the_columns_that_the_manual_lists_are_those_of_the_tables(folder):
    """Some options add columns at the end. One name, such as subjects.csv, may stand for several commands' tables."""
    listed = re.findall(r"^\| `(\w+\.csv)`[^|]*\| `(\w+(?:,\w+)+)`", MANUAL, re.M)
    headers = {(path.name, path.read_text().partition("\n")[0]) for path in folder.glob("runs/*/*.csv")}
    written = [(name, columns) for name, columns in listed if name in dict(headers)]
    assert len(written) > 30
    for name, columns in written:
        assert any(name == own and f"{header},".startswith(f"{columns},") for own, header in headers), name


def on_stand_ins(command):
    """Shrink a command that needs the reader's own files or a cluster. The latter only makes its plan."""
    words = shlex.split(command)
    if words[0] != "run":
        return [*words, "--no-figures"]
    plan = ["--weights", "random", "--accelerator", "gpu", "--memory", "70GB", "--dry-run"]
    is_vit = "vit" in words or "--model" not in words
    return [*words, "--size", "32", "--no-figures", *(plan if "--num-nodes" in words else ["--layers", "B1"] * is_vit)]


def test_the_commands_for_the_readers_own_files_run_on_stand_ins(shared, hub, tmp_path, monkeypatch):
    """The cue-conflict pictures are a subset, which stands in for the download."""
    hub("google/vit-base-patch16-224"), hub("timm/resnet50.tv_in1k")
    monkeypatch.chdir(tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (64, 32, 32), np.uint8)
    save_images(tmp_path / "images", {f"{n % 4}/{n}.png": image for n, image in enumerate(images)})
    scipy.io.savemat("images.mat", {"images": images[:8].T})
    np.savez("images.npz", train=images[:8, None], test=images[8:, None])
    Path("labels.txt").write_text("a\nb\n" * 4)
    shutil.copytree(shared / "behaviour/conflict", "conflict/conflict")
    shutil.copytree(shared / "behaviour/conflict-trials", "conflict/trials")
    shutil.copy(shared / "behaviour/conflict.csv", "conflict/stimuli.csv")
    text = MANUAL.replace("\\\n", "")
    commands = re.findall(r"\binvariscope ((?!data)\w+ .*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.S)))
    assert len(commands) > 10
    for command in commands:
        assert main(on_stand_ins(command)) == 0, command


def test_the_python_examples_run_on_stand_ins(folder, undrawn, monkeypatch):
    """The Lightning program and the examples for contributors have tests of their own."""
    monkeypatch.setattr("invariscope.analysis.runner.write_figures_and_page", lambda *arguments: None)
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (6, 128, 128), np.uint8)
    save_images(folder / "images", {f"{n // 3}/{n}.png": image for n, image in enumerate(images)})
    np.save("rdms.npy", squareform(rng.random(15)))
    codes = {image: code for code, image in enumerate(pd.read_csv("runs/it92/stimuli.csv")["id"])}
    events = np.arange(92)[:, None] * [1, 0, 1]
    for subject in (1, 2):
        epochs = mne.EpochsArray(rng.normal(size=(92, 8, 2)), mne.create_info(8, 100, "eeg"), events, event_id=codes)
        epochs.save(f"sub{subject}-epo.fif")
    pages = "".join((ROOT / "docs" / page).read_text() for page in PAGES if page != "architecture.md")
    examples = [code for code in re.findall(r"```py(?:thon)?\n(.*?)```", pages, re.S) if "lightning" not in code]
    assert len(examples) == 4
    names = {}
    for code in examples:
        exec(code, names)
    assert (folder / "figure3.pdf").exists()
    assert set(names["tables"].differences["against"]) == {"pixels"}


@pytest.mark.parametrize(
    ("word", "page"),
    [
        ("RSA", "compare"),
        ("RDM", "compare"),
        ("noise ceiling", "compare"),
        ("EEG", "eeg"),
        ("MEG", "eeg"),
        ("fMRI", "fmri"),
        ("NSD", "fmri"),
    ],
)
def test_a_word_that_readers_search_for_heads_its_section(word, page):
    assert re.search(rf"^#+ .*\b{word}\b", (ROOT / f"docs/{page}.md").read_text(), re.M)


def test_the_example_on_v4_equals_ridge_cv_on_stored_features(folder, shared):
    expected = pd.read_csv(shared / "v4/expected.csv")
    found = pd.read_csv(folder / "runs/v4-encoding/encoding.csv").merge(pd.read_csv(folder / "runs/v4/dimension.csv"))
    found = expected[["features", "layer"]].merge(found.query("model == 'ResNet-18'"), how="left")
    columns = ["score", "ceiling", "plain", "corrected"]
    close(found[columns], expected[columns], 0.002)


def test_the_comparison_can_fail():
    assert agrees("a 0.125\n...\n.../b", "a  0.126\nmore\n/tmp/b")
    assert not any(agrees("a 0.125 ...", printed) for printed in ("a 0.128", "a -0.125", "b 0.125", "x a 0.125"))
