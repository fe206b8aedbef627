"""Loads the user's own network, which is given as `FILE.py:FUNCTION` or as a module from Python."""

import copy

import torch

from invariscope.config.preprocessing import Preprocessing
from invariscope.errors import InputError, as_input_error, some
from invariscope.io.code import users_function
from invariscope.models.descriptions import Backbone, ModelSpec
from invariscope.models.huggingface import keywords, preprocessing_of
from invariscope.models.libraries import timm_preprocessing, with_weights
from invariscope.models.taps import uncompiled


def from_file(name: str, spec: ModelSpec) -> Backbone:
    """Call the function that `FILE.py:FUNCTION` names, and wrap the network that it returns as a Backbone."""
    with users_function("--model", name, "Mend it; its arguments go under `args` in a config.") as build:
        module = build(**spec.args)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"--model: {name} returns {type(module).__name__}, not a torch.nn.Module.")
    return from_module(module, spec)


def own_preprocessing(module: torch.nn.Module) -> Preprocessing | None:
    """Read the preprocessing that a timm network carries with it. For any other network, return None."""
    recipe = getattr(module, "pretrained_cfg", None)
    return timm_preprocessing(recipe) if recipe else None


def _carried_preprocessing(module: torch.nn.Module, spec: ModelSpec) -> Preprocessing:
    """Find the preprocessing of a timm or transformers network inside a module, or else use ImageNet's."""
    if preprocessing := own_preprocessing(module):
        return preprocessing
    if recipes := set(filter(None, map(own_preprocessing, module.modules()))):
        if len({(recipe.mean, recipe.std) for recipe in recipes}) > 1 and not (spec.mean and spec.std):
            raise InputError("The networks in this module were trained with different means. Pass --mean and --std.")
        return min(recipes, key=repr)
    from_hub = next((part for part in module.modules() if getattr(part, "name_or_path", "")), None)
    return Preprocessing() if from_hub is None else preprocessing_of(from_hub, spec)


def from_module(module: torch.nn.Module, spec: ModelSpec) -> Backbone:
    """Wrap a float32 copy of the user's module as a Backbone, with the weights that `spec` asks for."""
    module = uncompiled(module)
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("A TorchScript module takes no hooks. Pass the torch.nn.Module that it was made from.")
    with as_input_error(
        "The module cannot be copied", "Remove what `copy.deepcopy` refuses, such as kept activations."
    ):
        module = _copied(module).cpu().float()
    if spec.weights == "random":
        _untrain(module)
    return with_weights(Backbone(module, _carried_preprocessing(module, spec), keywords(module)), spec)


def _copied(module: torch.nn.Module) -> torch.nn.Module:
    """Copy a module deeply, even if pruning or weight norm has left computed weights that `deepcopy` refuses."""
    plain = (value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor))
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in plain if not value.is_leaf})


@torch.no_grad()
def _untrain(module: torch.nn.Module) -> None:
    """Replace all of a module's weights with random initial values.

    Every weight is first set to NaN, which reveals those that no `reset_parameters` reaches, such as a class token.
    """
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
