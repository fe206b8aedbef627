"""What is installed, and what imports what."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import CNN, ROOT, TESTS

pytestmark = pytest.mark.slow

ROOMS = ("callbacks", "configs", "engine", "models", "stimuli")


def python(*arguments, **how):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The tracked files, with each link as a plain file, as git writes them on Windows."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_symlink():
            (folder / name).write_text(str((ROOT / name).readlink()))
        else:
            shutil.copy(ROOT / name, folder / name)
    return folder


def test_the_wheel_holds_every_source_file_and_does_the_job(checkout, tmp_path):
    sources = {
        path.relative_to(checkout).as_posix().removeprefix("invariscope/")
        for room in ("invariscope", *ROOMS)
        for path in (checkout / room).rglob("*.*")
        if path.suffix != ".pyc"
    }
    python("-m", "build", "--no-isolation", "--outdir", tmp_path, checkout)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == {
            f"invariscope/{name}" for name in sources
        }
        wheel.extractall(tmp_path / "site")
    code = "import gc, invariscope.cli as c; assert c.main() == 0; import invariscope.engine as e; print(e.__file__)"
    code += "; assert gc.isenabled() and not gc.get_freeze_count()"  # a run leaves nothing frozen in its process
    arguments = ("run", "--model", CNN, "--size", 16, "--layers", "pool", "--features", "raw", "--out", "out")
    assert str(tmp_path / "site") in python(
        "-c", code, *arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}
    )
    assert (tmp_path / "out/report.html").exists()
    assert b"/CIDFontType2" in (tmp_path / "out/figures/stimuli.pdf").read_bytes()  # text that a journal can select
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": "site"}}
    assert "v4: 8 objects in 80 poses each" in python("-m", "invariscope", "data", **outside)
    assert python("-m", "invariscope", "--version", **outside).split()[1] in next(tmp_path.glob("*.whl")).name


def test_a_checkout_without_links(checkout):
    code = "from importlib.util import find_spec; print(find_spec('invariscope.stimuli').origin)"
    assert str(checkout / "stimuli") in python("-c", code, cwd=checkout)


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["run", "--help"], "numpy"),
        (["run", "--devcies", "2"], "numpy"),
        (["compare", TESTS / "fixtures/run-format-1", "--permutations", "9"], "torch"),
        (["export", TESTS / "fixtures/run-format-1", "--to", "x.h5"], "torch"),
    ],
)
def test_commands_load_no_more_than_they_need(tmp_path, arguments, heavy):
    code = f"import atexit, sys; atexit.register(lambda: print({heavy!r} in sys.modules))"
    code += "; import invariscope.cli as c; print(c.main())"
    printed = python("-c", code, *arguments, cwd=tmp_path).splitlines()
    assert printed[-1] == "False"
    assert heavy == "numpy" or printed[-2] == "0"
