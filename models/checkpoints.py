"""Loads weights from a file or a URL, without running any code from it."""

import argparse
import pathlib
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from invariscope.errors import InputError, as_input_error, nearest, some
from invariscope.io.privacy import without_secrets
from invariscope.models.descriptions import Backbone
from invariscope.models.downloads import download, is_url

StateDict = dict[str, torch.Tensor]

_SAVE_ADVICE = "Where it was made, save the weights alone: torch.save(model.state_dict(), FILE)."
# Inert things that training scripts save beside the weights.
_SCALAR = np.float64(0).__reduce__()[0]
_REBUILD = np.empty(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    np.ndarray,
    _REBUILD,
    (_REBUILD, "numpy.core.multiarray._reconstruct"),
    argparse.Namespace,
    type(pathlib.Path()),
    np.dtype,
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    *(type(np.dtype(kind)) for kind in "?bBhHiIlLqQefd"),
]


def load_into(backbone: Backbone, weights: str, state_key: str | None) -> Backbone:
    """Load those weights of a checkpoint that fit the network, and record which were missing or left over.

    Whether those matter is known only once the layers are chosen, so `check_fit` judges them later.
    """
    expected = backbone.module.state_dict()
    state = find_state(weights, state_key, expected)
    fitting = {key: value for key, value in state.items() if key in expected and value.shape == expected[key].shape}
    backbone.module.load_state_dict(fitting, strict=False)
    return replace(backbone, missing=frozenset(expected.keys() - fitting), surplus=frozenset(state.keys() - expected))


def check_fit(backbone: Backbone, weights: str, used: Collection[str]) -> None:
    """Refuse a checkpoint that lacks a weight which the measured layers use, or that belongs to a larger network."""
    if lacking := [key for key in used if key in backbone.missing]:
        raise InputError(
            f"The weights ({weights}) lack {len(lacking)} that these layers use, or hold them in another shape: "
            f"{some(lacking)}.\nCheck that they belong to this model and its args, or choose earlier --layers."
        )
    modules = dict(backbone.module.named_modules())
    holders = {key.rsplit(".", depth)[0] for key in used for depth in range(1, key.count(".") + 1)}

    def changes_the_network(key: str) -> bool:
        """Say whether a left-over weight is of an extra block or layer that would run, and not of an extra head."""
        path = key
        part = ""
        while path not in modules:
            path, _, part = path.rpartition(".")
        return path in holders and (part.isdigit() or part in ("weight", "bias"))

    if extra := sorted(filter(changes_the_network, backbone.surplus)):
        raise InputError(
            f"The weights ({weights}) are of another network: this one has no place for {some(extra)}.\n"
            "Check --model and its args."
        )


def find_state(weights: str, state_key: str | None, *key_sets: Collection[str]) -> StateDict:
    """Find the part of a checkpoint that best matches a network's keys, and return it without its nesting and prefix.

    `state_key` chooses among several parts that match. It may be any stretch of the prefix, or a dot for no prefix.
    """
    flat = dict(_flatten(_read(weights)))
    weights = without_secrets(weights)
    within = "." + (state_key or "").strip(".") + "."
    if state_key and within != ".." and not any(within in f".{key}" for key in flat):
        parts = dict.fromkeys(part for key in flat for part in key.split(".")[:-1][:3] if not part.isdigit())
        raise InputError(f"--state-key: {weights} holds no {state_key!r}. {nearest(state_key, parts)}")
    for keys in key_sets:
        votes: Counter[str] = Counter()
        spelled: defaultdict[str, StateDict] = defaultdict(dict)
        for key, value in flat.items():
            path = key.split(".")
            for cut in range(len(path)):
                prefix = f".{'.'.join(path[:cut])}."
                rest = ".".join(path[cut:])
                if not state_key or within in prefix:
                    spelled[prefix][rest] = value
                    votes[prefix] += rest in keys
        best = [prefix for prefix, count in votes.items() if count and count == max(votes.values())]
        best = [prefix for prefix in best if state_key and prefix in (within, f".state_dict{within}")][:1] or best
        if len(best) > 1:
            choices = some(f"--state-key {prefix.strip('.') or '.'}" for prefix in best)
            raise InputError(f"{weights} holds several sets of weights. Choose one: {choices}")
        if best:
            return spelled[best[0]]
    raise InputError(
        f"The weights ({weights}) do not fit this model. They hold {some(flat, 3) or 'no tensors'}; "
        f"the model has {some(key_sets[0], 3)}.\nCheck --model."
    )


def _flatten(value: Any, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yield every tensor in nested dictionaries, under its keys joined by dots."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            if isinstance(inner, torch.Tensor):
                yield f"{prefix}{key}", inner
            else:
                yield from _flatten(inner, f"{prefix}{key}.")


def _read(weights: str) -> Any:
    """Read a checkpoint from a file or a URL, and refuse one that could be opened only by running its code."""
    path = download(weights) if is_url(weights) else Path(weights)
    weights = without_secrets(weights)
    if not path.is_file():
        raise InputError(f"--weights: there is no file {path}. Give pretrained, random, a file or a URL.")
    with as_input_error(f"Cannot read the checkpoint {weights}", f"It must be whole.\n{_SAVE_ADVICE}"):
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            with path.open("rb") as file:
                start = file.read(40)
            if refused := re.search(r"GLOBAL (\S+)|but got (<.*?>)", str(error)):
                cause = f"holds {refused[1] or refused[2]}, and no code in it is run.\n{_SAVE_ADVICE}"
            else:
                cause = (
                    f"is no checkpoint of plain tensors: it begins {start!r}.\n"
                    f"If that is a web page, download it again. {_SAVE_ADVICE}"
                )
            raise InputError(f"{weights} {cause}") from None
