"""What was done, from the resolved options: the facts at the top of a page, and its methods paragraph."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from invariscope.config.hub import HUB_NAMES
from invariscope.config.options import BUILT_IN_MARK
from invariscope.errors import counted, series
from invariscope.io.privacy import file_name, folder_remover, shared_folder
from invariscope.report.references import WORKS, as_bibtex, works_of_networks
from invariscope.representations.models import MeasuredModel, origins_of
from invariscope.representations.origins import StimulusSet

METHODS_FILES = ("methods.txt", "references.bib")
_FEATURES = {
    "pooled": "pooled (each channel's mean over positions)",
    "raw": "raw (every value at every position)",
    "cls": "the class token",
}
CORRELATION = "Two images' similarity R was the Pearson correlation of their features, with no sampling or projection."


def _source(stimuli: StimulusSet) -> str:
    """Name where the stimuli came from. A file is named with its folder, since many are called stimuli.csv."""
    path = PurePath(stimuli.read_from.removeprefix(BUILT_IN_MARK))
    return PurePath(*path.parts[-2:]).as_posix() if path.suffix else path.name


def _networks(models: Sequence[MeasuredModel]) -> list[MeasuredModel]:
    """Keep the models that a command has run on the images, as opposed to those that were given as numbers."""
    return [model for model in models if "preprocessing" in model.record]


def facts_of(models: Sequence[MeasuredModel]) -> list[tuple[str, str]]:
    """List the named facts for the top of a page: each model's network and size, the stimuli, and the date."""
    facts = [
        (model.label, "{}; {} × {} pixels".format(_network(model), *model.record["preprocessing"]["size"]))
        for model in _networks(models)
    ]
    for origin in origins_of(models):
        facts.append(("Stimuli", ": ".join(filter(None, [_source(origin.stimuli), _counts(origin.stimuli)]))))
    if dates := [origin.record["finished"][:10] for origin in origins_of(_networks(models))]:
        facts.append(("Measured", series(dict.fromkeys(dates))))
    return list(dict.fromkeys(facts))


class Methods(NamedTuple):
    """A methods paragraph for a paper, and the works that it rests on."""

    paragraph: str
    citations: Sequence[str]
    """The keys of those works in `references.py`."""

    def references(self) -> list[str]:
        return [WORKS[key].as_text() for key in self.citations]

    def write(self, folder: Path) -> None:
        """Write methods.txt and references.bib into a folder."""
        text = "\n".join([self.paragraph, "", "References", "", *self.references(), ""])
        for name, content in zip(METHODS_FILES, (text, as_bibtex(self.citations)), strict=True):
            (folder / name).write_text(content, encoding="utf-8")


def folders_of(models: Sequence[MeasuredModel], inputs: Sequence[str] = ()) -> list[str]:
    """List the user's folders that a text on these models may name. Labels and ids lose only what they share."""
    paths = list(inputs)
    for origin in origins_of(_networks(models)):
        paths.append(str(origin.stimuli.folder.absolute()))
        paths += [str(entry[key]) for entry in origin.options["models"] for key in ("model", "weights")]
        paths += [str(origin.options.get(key)) for key in ("stimuli", "labels")]
    name_lists = [[model.label for model in models], *(origin.stimuli.ids for origin in origins_of(models))]
    absolute_names = [name.removeprefix("hf/") for names in name_lists for name in names if shared_folder([name])]
    folders = sorted({shared_folder([path]) for path in paths})
    removable = [folder for folder in folders if not any(name.startswith(folder) for name in absolute_names)]
    return [*removable, *map(shared_folder, name_lists)]


def methods_of(models: Sequence[MeasuredModel], analysis: Iterable[str], citations: Iterable[str]) -> Methods:
    """Write the methods: the stimuli, the models and the features, and then the sentences of the `analysis`.

    The works of the networks, and invariscope itself, are added to the `citations`.
    """
    networks = _networks(models)
    stimuli = series(dict.fromkeys(_counts(each.stimuli) + _bit_depth(each.stimuli) for each in origins_of(models)))
    sentences = [f"The stimuli were {stimuli}."]
    alike: dict[str, list[str]] = {}
    for model in networks:
        named = f"{model.label} ({_network(model).removeprefix(f'{model.label}, ')})"
        alike.setdefault(_treatment(model), []).append(named)
    sentences += [f"For {series(names)}, {treatment}." for treatment, names in alike.items()]
    sentences += [f"{model.label}: {model.description}" for model in models if model.description]
    if kinds := [text for kind, text in _FEATURES.items() if any(kind in model.info.kinds for model in networks)]:
        sentences.append(f"Features were {series(kinds)}.")
    sentences += analysis
    for origin in origins_of(networks):
        if kinds and origin.options["nan"] == "omit":
            sentences.append("An image whose features were all equal or not finite was left out of that layer.")
        precision = origin.options["precision"]
        versions = origin.record["versions"]
        plain = precision == "32" or (precision == "tf32" and origin.record["accelerator"] != "cuda")
        sentences.append(
            f"Networks were frozen and ran in {'float32' if plain else precision + ' precision'}, with "
            f"invariscope {versions['invariscope']} and PyTorch {versions['torch']}."
        )
    keys = [*citations, *works_of_networks(model.info.network for model in models), "invariscope"]
    paragraph = folder_remover(folders_of(models))(" ".join(dict.fromkeys(sentences)))
    return Methods(paragraph, list(dict.fromkeys(filter(None, keys))))


def _counts(stimuli: StimulusSet) -> str:
    """Count the images and the categories, in words."""
    images = counted(len(stimuli.ids), "synthetic grey texture" if stimuli.is_synthetic else "image")
    return images + (f" in {counted(len(stimuli.categories), 'category')}" if stimuli.categories else "")


def _bit_depth(stimuli: StimulusSet) -> str:
    """Say in brackets at which bit depth the images were read. The text is empty if none were read."""
    if not stimuli.read_from:
        return ""
    return " (RGB at their full bit depth)" if stimuli.is_deep else " (8-bit RGB)"


def _network(model: MeasuredModel) -> str:
    """Say which network a model is, and where its weights came from."""
    info = model.info
    weights = model.record["weights"]
    if info.is_pixel_baseline:
        return "the image itself"
    name = model.record.get("checkpoint") or HUB_NAMES.get(info.network, info.network)
    if model.description:
        return str(name)
    if info.untrained:
        return f"the architecture of {name}, untrained, seed {model.origin.options['seed']}"
    if weights != "pretrained":
        return f"the architecture of {name}, weights from {file_name(weights)}"
    return f"{name}, pretrained" if "/" in name else f"{name}, with its own weights"


def _treatment(model: MeasuredModel) -> str:
    """Say how images were prepared for a model, and which of its layers were read."""
    saved = model.record
    layers = model.info.layers or model.info.extra_layers
    how = saved["preprocessing"]
    crops = saved["fit"] == "crop" and not (how.get("crop_squashes") and how["crop_fraction"] == 1)
    fitted = "resized and centre-cropped" if crops else "resized whole"
    pixels = f"images were {fitted} to {how['size'][0]} × {how['size'][1]} pixels ({how['resample']})"
    if model.info.is_pixel_baseline:
        return pixels
    mean, std = (", ".join(f"{value:g}" for value in how[name]) for name in ("mean", "std"))
    names = [layer.name for layer in layers]
    read = series(names) if len(names) < 4 else f"{len(names)} layers, from {names[0]} to {names[-1]}"
    tokens = (
        ", standardising each token across its channels" if saved["token_norm"] else ", without standardising tokens"
    )
    has_tokens = bool(model.info.kinds) and any(layer.tokens for layer in layers)
    return f"{pixels} and normalised with mean ({mean}) and std ({std}); we read {read}{tokens if has_tokens else ''}"
