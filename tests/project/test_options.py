"""Each option is found where users look for it: in `--help`, in the reference, and by an editor and mypy."""

import re
import shlex
import sys

import pytest
from helpers import ROOT
from mypy import api as mypy

from invariscope.cli.flags import flags_of
from invariscope.cli.parser import _parsers
from invariscope.cli.purposes import HELP, by_purpose
from invariscope.config import keywords

sys.path.append(str(ROOT / "tools"))
import manual_hooks

FUNCTIONS = ["run", "metamers", "compare", "encode", "decode", "behaviour"]
PROGRAM = """
import numpy as np
import pandas as pd
import invariscope

run = invariscope.run(model="pixels")
invariscope.compare(run, "runs/b", brain=np.zeros((3, 3)), kind="distance", roles={"who": "subject"}).path
invariscope.encode([run], brain=["a.npy", "b.npy"], folds=4)
invariscope.decode(brain=pd.DataFrame(), labels="labels.csv", by=["shape"])
invariscope.behaviour(run, trials=pd.DataFrame())
invariscope.metamers(steps=10).path
invariscope.compare(run, kind="distances")  # wrong
invariscope.encode(run, across="position")  # wrong
invariscope.decode(run, folds=0.5)  # wrong
invariscope.behaviour(run, trails="trials/")  # wrong
invariscope.metamers(controls=True)  # wrong
"""
# Following the imports into PyTorch would take mypy over a minute.
ONLY_THE_SIGNATURES = """
[mypy]
cache_dir = /dev/null
follow_imports = skip
[mypy-invariscope,invariscope.api,invariscope.config.*,invariscope.analysis.saved,invariscope.results,numpy.*,pandas.*]
follow_imports = silent
"""


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_option_has_a_typed_keyword_and_a_row_in_the_reference(function):
    typed = set(getattr(keywords, f"{function.capitalize()}Keywords").__annotations__)
    assert typed - {"models", "args"} == set(flags_of(function)) - {"dry_run"}
    page = manual_hooks.on_page_markdown((ROOT / "docs/reference.md").read_text())
    (section,) = (part for part in page.split("\n## ") if part.startswith(f"`{function}`"))
    assert set(re.findall(r"^\| `(\w+)`", section, re.M)) == set(flags_of(function))


@pytest.mark.slow
def test_mypy_takes_right_calls_and_finds_wrong_ones(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (tmp_path / "calls.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(ONLY_THE_SIGNATURES)
    report, _, _ = mypy.run(["--strict", "--config-file", str(tmp_path / "mypy.ini"), str(tmp_path / "calls.py")])
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"calls.py:(\d+): error", report))) == wrong, report


@pytest.mark.parametrize("command", HELP)
def test_help_begins_with_examples_that_parse_and_a_few_common_options(command):
    parser, commands = _parsers(command)
    for example in HELP[command].examples:
        parser.parse_args([command, *shlex.split(example)])
    text = commands[command].format_help()
    assert f"invariscope {command} {HELP[command].examples[0]}" in "\n".join(text.splitlines()[:12])
    common = by_purpose(command, flags_of(command)).get(HELP[command].common, [])
    assert common == HELP[command].common.names.split()  # so every other option has a purpose of its own
