"""Checks that the manual's commands write the same CSV files here as at another commit, within 1e-9.

    python tools/same_tables.py COMMIT

Both sides run this checkout's manual, so it needs ../shared and the downloads that the manual's test needs.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
RUN_THE_MANUAL = """
import os
from helpers import SHARED
from mirror import copies_in, serving
from test_manual import PAGES, output_of, sessions
import invariscope

print("Running", os.path.dirname(invariscope.__file__), flush=True)
with serving(copies_in(SHARED)) as server:
    os.environ.update(INVARISCOPE_MIRROR=server.address, INVARISCOPE_DATA=os.path.abspath("cache"))
    for page in PAGES:
        for command, shown in sessions(page):
            output_of(command, shown)
"""


def tables_of(source, folder):
    """Run the manual in the folder with the package in `source`, and give the paths of the CSV files within it."""
    folder.mkdir()
    path = os.pathsep.join(map(str, [source, ROOT / "tests", ROOT / "tests/project"]))
    subprocess.run(
        [sys.executable, "-c", RUN_THE_MANUAL], cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True
    )
    return sorted(file.relative_to(folder) for file in folder.glob("runs/**/*.csv"))


def is_same(first, second):
    try:
        pd.testing.assert_frame_equal(pd.read_csv(first), pd.read_csv(second), rtol=0, atol=1e-9)
    except AssertionError:
        return False
    return True


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    subprocess.run(
        ["git", "archive", "--prefix=source/", "-o", scratch / "source.tar", sys.argv[1]], cwd=ROOT, check=True
    )
    subprocess.run(["tar", "-xf", "source.tar"], cwd=scratch, check=True)
    before = tables_of(scratch / "source", scratch / "before")
    after = tables_of(ROOT, scratch / "after")
    different = set(before) ^ set(after)
    different |= {
        file for file in set(before) & set(after) if not is_same(scratch / "before" / file, scratch / "after" / file)
    }
print(f"{len(different)} of {len(before)} CSV files differ.", *sorted(different), sep="\n")
sys.exit(bool(different) or not before)
