"""The user's own network: `FILE.py:FUNCTION`, or a module from Python."""

import copy
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import torch

from invariscope.errors import InputError, blaming, nearest, notify, some
from invariscope.models.huggingface import keywords
from invariscope.models.libraries import timm_preprocessing, with_weights
from invariscope.models.records import Backbone, ModelSpec, Preprocessing


def from_file(name: str, spec: ModelSpec) -> Backbone:
    file, _, function = name.rpartition(":")
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"--model: there is no file {file}.")
    found = importlib.util.spec_from_file_location(f"_invariscope_user_{path.stem}", path)
    assert found and found.loader
    code = sys.modules[found.name] = importlib.util.module_from_spec(found)
    with _importing_from(path.parent), blaming(f"{name} failed", "Mend it; its arguments go under `args` in a config."):
        found.loader.exec_module(code)
        functions = [key for key, value in vars(code).items() if callable(value)]
        if function not in functions:
            raise InputError(f"--model: {file} has no function {function!r}. {nearest(function, functions)}")
        module = getattr(code, function)(**spec.args)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"--model: {name} returns {type(module).__name__}, not a torch.nn.Module.")
    own, usual = _own_preprocessing(module), Preprocessing()
    if (own.mean, own.std) != (usual.mean, usual.std) and spec.mean is None:
        notify(f"{name} gets ImageNet's mean and std. Its timm settings are {own.mean} and {own.std}.")
    return _finish(module, usual, spec)


def from_module(module: torch.nn.Module, spec: ModelSpec) -> Backbone:
    return _finish(module, _own_preprocessing(module), spec)


def _own_preprocessing(module: torch.nn.Module) -> Preprocessing:
    recipe = getattr(module, "pretrained_cfg", None)
    return timm_preprocessing(recipe) if recipe else Preprocessing()


def _finish(module: torch.nn.Module, preprocessing: Preprocessing, spec: ModelSpec) -> Backbone:
    module = getattr(module, "_orig_mod", module)  # what `torch.compile` wraps
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("A TorchScript module takes no hooks. Pass the torch.nn.Module that it was made from.")
    with blaming("The module cannot be copied", "Remove what `copy.deepcopy` refuses, such as kept activations."):
        module = copy.deepcopy(module).cpu().float()
    if spec.weights == "random":
        _untrain(module)
    return with_weights(Backbone(module, preprocessing, keywords(module)), spec)


@torch.no_grad()
def _untrain(module: torch.nn.Module) -> None:
    """Spoil every weight first, so that what no `reset_parameters` reaches, such as a class token, shows."""
    for value in module.state_dict(keep_vars=True).values():
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            value.fill_(torch.nan)
    for part in reversed(list(module.modules())):
        if reset := getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None):
            reset()
    for name, parameter in module.named_parameters():
        if parameter.isnan().any():
            if parameter.ndim == 1 and name.endswith(("weight", "gamma", "scale")):
                parameter.fill_(1)
            else:
                torch.nn.init.trunc_normal_(parameter, std=0.02)
    if kept := [name for name, buffer in module.named_buffers() if buffer.isnan().any()]:
        raise InputError(
            f"This network cannot be made untrained: its buffers {some(kept)} may hold trained values.\n"
            "Register constants with persistent=False, or build an untrained network and pass that."
        )


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The file's neighbours come before modules of the same name from elsewhere, and are forgotten after."""

    def is_neighbour(name: str) -> bool:
        top = name.partition(".")[0]
        if top == "invariscope" or top in sys.stdlib_module_names:
            return False
        found = PathFinder.find_spec(top, [str(folder)])
        return bool(found and (found.origin or any((folder / top).glob("*.py"))))

    names = {entry.stem for entry in folder.iterdir()}

    def take_neighbours() -> dict[str, ModuleType]:
        loaded = [name for name in sys.modules if name.partition(".")[0] in names and is_neighbour(name)]
        return {name: sys.modules.pop(name) for name in loaded}

    path, others = sys.path[:], take_neighbours()
    # Run from a checkout, our own top-level `models` would win over a neighbour without an __init__.py.
    sys.path[:] = [str(folder), *(entry for entry in path if not Path(entry, "train_free_eval.py").exists())]
    try:
        yield
    finally:
        sys.path[:] = path
        take_neighbours()
        sys.modules.update(others)
