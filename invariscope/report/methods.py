"""A run's methods paragraph, written from its resolved options."""

from pathlib import PurePath
from typing import Any

from invariscope.report.sections import SECTIONS
from invariscope.store.records import ModelInfo
from invariscope.store.saved import SavedRun

_FEATURES = {
    "pooled": "pooled (each channel's mean over positions)",
    "raw": "raw (every value at every position)",
    "cls": "the class token",
}


def citations_of(run: SavedRun) -> list[str]:
    cited = [SECTIONS[name].citation for name in run.config["measures"] if name in SECTIONS]
    return list(dict.fromkeys(cited))


def methods_of(run: SavedRun, band: str) -> str:
    config, versions = run.config, run.info["versions"]
    kind = "synthetic grey textures" if run.info["stimuli"]["synthetic"] else "images"
    grouped = f" in {len(run.categories):,} categories" if run.categories else ""
    sentences = [f"The stimuli were {len(run.ids):,} {kind}{grouped}, read as 8-bit RGB."]
    sentences += [
        _model(model, saved, config["seed"]) for model, saved in zip(run.models, run.info["models"], strict=True)
    ]
    if kinds := [text for kind, text in _FEATURES.items() if any(kind in model.kinds for model in run.models)]:
        sentences.append(
            f"Features were {_series(kinds)}. Two images' similarity R was the Pearson correlation of their "
            "features, with no sampling or projection."
        )
    sentences += [SECTIONS[name].methods(run, band) for name in config["measures"] if name in SECTIONS]
    if kinds and config["nan"] == "omit":
        sentences.append("An image whose features were all equal or not finite was left out of that layer.")
    plain = config["precision"] == "32" or (config["precision"] == "tf32" and run.info["accelerator"] != "cuda")
    sentences.append(
        f"Networks were frozen and ran in {'float32' if plain else config['precision'] + ' precision'}, with "
        f"invariscope {versions['invariscope']} and PyTorch {versions['torch']}."
    )
    return " ".join(sentences)


def _model(model: ModelInfo, saved: dict[str, Any], seed: int) -> str:
    how = saved["preprocessing"]
    fitted = "resized and centre-cropped" if saved["fit"] == "crop" else "resized whole"
    pixels = f"{fitted} to {how['size'][0]} × {how['size'][1]} pixels ({how['resample']})"
    if model.network == "pixels":
        return f"The baseline {model.label} was the image itself, {pixels}."
    if model.untrained:
        weights = f"untrained weights, seed {seed}"
    else:
        weights = (
            "pretrained weights"
            if saved["weights"] == "pretrained"
            else f"weights from {PurePath(saved['weights']).name}"
        )
    about = weights if model.label == model.network else f"{model.network}, {weights}"
    mean, std = (", ".join(f"{value:g}" for value in how[name]) for name in ("mean", "std"))
    names = [layer.name for layer in model.layers]
    layers = _series(names) if len(names) < 4 else f"{len(names)} layers, from {names[0]} to {names[-1]}"
    sentence = (
        f"For {model.label} ({about}), images were {pixels} and normalised with mean ({mean}) and std ({std}); "
        f"we read {layers}"
    )
    if model.kinds and any(layer.tokens for layer in model.layers):
        sentence += (
            ", standardising each token across its channels"
            if saved["token_norm"]
            else ", without standardising tokens"
        )
    return f"{sentence}."


def _series(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
