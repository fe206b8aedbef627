"""A run's methods paragraph, written from its resolved options."""

from pathlib import PurePath
from typing import Any

from invariscope.results.reader import Results
from invariscope.results.records import ModelInfo

TEXTURE_STUDY = (
    "Du, F. Visual Invariance Analysis of CNNs and ViTs. github.com/dufengtong/visual-invariance-analysis. "
    "The pair-invariance measure is Miguel Angel Nuñez Ochoa's."
)
VARIANCE_STUDY = "Park, N. and Kim, S. (2022). How Do Vision Transformers Work? ICLR."
_FEATURES = {
    "pooled": "pooled (each channel's mean over positions)",
    "raw": "raw (every value at every position)",
    "cls": "the class token",
}


def citations_of(run: Results) -> list[str]:
    sources = {"invariance": TEXTURE_STUDY, "correlation": TEXTURE_STUDY, "variance": VARIANCE_STUDY}
    return list(dict.fromkeys(sources[measure] for measure in run.config["measures"]))


def methods_of(run: Results, band: str) -> str:
    config, versions = run.config, run.info["versions"]
    kind = "synthetic grey textures" if run.info["stimuli"]["synthetic"] else "images"
    grouped = f" in {len(run.categories):,} categories" if run.categories else ""
    sentences = [f"The stimuli were {len(run.ids):,} {kind}{grouped}, read as 8-bit RGB."]
    sentences += [
        _model(model, saved, config["seed"]) for model, saved in zip(run._models, run.info["models"], strict=True)
    ]
    if kinds := [text for kind, text in _FEATURES.items() if any(kind in model.kinds for model in run._models)]:
        sentences.append(
            f"Features were {_series(kinds)}. Two images' similarity R was the Pearson correlation of their "
            "features, with no sampling or projection."
        )
    if "invariance" in config["measures"]:
        spread = (
            "Bands are the standard deviation over pairs divided by the root of their number, which understates "
            "the uncertainty, since pairs share categories."
            if band == "sem"
            else "Bands are 95% jackknife intervals, leaving out one category at a time; they need three categories."
        )
        sentences.append(
            "The invariance of categories A and B was (R_AA + R_BB) / 2 − R_AB, with R_AA the mean over pairs of "
            "different images of A and R_AB the mean over A × B, averaged over all pairs of categories "
            f"(Du, with the measure of Nuñez Ochoa). {spread}"
        )
    if kinds and config["nan"] == "omit":
        sentences.append("An image whose features were all equal or not finite was left out of that layer.")
    if "variance" in config["measures"]:
        sentences.append(
            "Feature-map variance was the unbiased variance over positions, averaged over channels and images, "
            "without standardising tokens (Park and Kim, 2022)."
        )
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
