"""The source's docstrings exist, and their examples run."""

import ast
import doctest
import importlib
import inspect
import pkgutil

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


def test_every_function_and_class_has_a_docstring():
    """Special methods, overloads and setters mean what Python says they do."""
    lacking = [
        f"{module.__name__}.{node.name}"
        for module in MODULES
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("__")
        if not ast.get_docstring(node)
        and not any(ast.unparse(each).endswith(("overload", ".setter")) for each in node.decorator_list)
    ]
    assert not lacking
