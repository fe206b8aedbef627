"""The source's docstrings exist, and their examples run."""

import ast
import doctest
import importlib
import inspect
import pkgutil
from collections import Counter

import invariscope
from invariscope.callbacks import base

MODULES = [importlib.import_module(found.name) for found in pkgutil.walk_packages(invariscope.__path__, "invariscope.")]


def test_the_examples_run(tmp_path, monkeypatch):
    """The callbacks' examples use the names that the example of their base class defines."""
    common, runner = dict(vars(base)), doctest.DocTestRunner()
    exec(doctest.script_from_examples(base.MeasureCallback.__doc__), common)
    common = {name: common[name] for name in ("model", "data", "quiet_trainer")}
    for module in MODULES:
        for test in doctest.DocTestFinder().find(module, extraglobs=common if "callbacks" in module.__name__ else None):
            if test.examples:
                (tmp_path / test.name).mkdir()
                monkeypatch.chdir(tmp_path / test.name)
                runner.run(test)
    assert runner.tries >= 50
    assert not runner.failures


def test_every_class_and_every_longer_function_has_a_docstring():
    """A function of one statement needs none where its name says it all. An override means what its base says."""
    lacking = []
    for module in MODULES:
        for parent in ast.walk(ast.parse(inspect.getsource(module))):
            bases = getattr(module, parent.name, object).__mro__[1:] if isinstance(parent, ast.ClassDef) else ()
            for node in ast.iter_child_nodes(parent):
                if not isinstance(node, ast.FunctionDef | ast.ClassDef) or ast.get_docstring(node):
                    continue
                is_short = isinstance(node, ast.FunctionDef) and len(node.body) == 1
                is_inherited = node.name.startswith("__") or any(hasattr(base, node.name) for base in bases)
                is_setter = any(ast.unparse(each).endswith(".setter") for each in node.decorator_list)
                if not (is_short or is_inherited or is_setter):
                    lacking.append(f"{module.__name__}.{node.name}")
    assert not lacking


def test_no_two_public_classes_share_a_name():
    sources = [ast.parse(inspect.getsource(module)) for module in MODULES]
    names = Counter(node.name for source in sources for node in source.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
