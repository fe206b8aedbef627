"""What was done, from the resolved options: the facts at the top of a page, and its methods."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from invariscope.config.hub import HUB_NAMES
from invariscope.config.options import BUILT_IN_MARK
from invariscope.errors import counted, series, some
from invariscope.io.privacy import file_name, folder_remover, shared_folder
from invariscope.report.references import as_bibtex, as_text, works_of_networks
from invariscope.representations.models import MeasuredModel, differ_in_stimuli, origins_of
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.scores.ranking import UNTRAINED_COPIES
from invariscope.version import VERSION

METHODS_FILES = ("methods.txt", "references.bib")
_FEATURES = {
    "pooled": "pooled (each channel's mean over positions)",
    "raw": "raw (every value at every position)",
    "cls": "the class token",
}
_OF_STIMULI = ("key", "image_axes", "pixel_range", "normalised", "label_case")
CORRELATION = "Two images' similarity R was the Pearson correlation of their features, with no sampling or projection."


def _source(stimuli: StimulusSet) -> str:
    """Name where the stimuli came from. A file is named with its folder, since many are called stimuli.csv."""
    path = PurePath(stimuli.read_from.removeprefix(BUILT_IN_MARK))
    return "/".join(part for part in path.parts[-2:] if part not in ("..", "/")) if path.suffix else path.name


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
    """The methods for a paper, and the works that they rest on."""

    text: str
    """Paragraphs with an empty line between them. Each has its heading on a line of its own."""
    citations: Sequence[str]
    """The keys of those works in `references.bib`."""

    def paragraphs(self) -> list[tuple[str, str]]:
        """List each heading with its paragraph. The methods of an earlier release are one paragraph without any."""
        return [paragraph.rpartition("\n")[::2] for paragraph in self.text.split("\n\n")]

    def references(self) -> list[str]:
        return list(map(as_text, self.citations))

    def write(self, folder: Path) -> None:
        """Write methods.txt and references.bib into a folder."""
        text = "\n".join([self.text, "", "References", "", *self.references(), ""])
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


def methods_of(
    models: Sequence[MeasuredModel],
    measures: Iterable[str],
    citations: Iterable[str],
    *,
    stimuli: Iterable[str] = (),
    data: Iterable[str] = (),
    statistics: Iterable[str] = (),
    uses_features: bool = True,
) -> Methods:
    """Write the methods under their usual headings. Those on the stimuli and on the models follow from the models.

    Args:
        models: all that were measured.
        measures: the sentences on what was computed.
        citations: the works that the sentences cite. Those of the networks, and invariscope itself, are added.
        stimuli: further sentences on the stimuli.
        data: the sentences on brain data or on people's trials.
        statistics: those on intervals, tests and the choice of layers.
        uses_features: whether any layer's features were scored, and not just the networks' decisions.
    """
    origins = origins_of(models)
    of_stimuli = [
        each
        for origin in (origins if differ_in_stimuli(origins) else origins[:1])
        for each in _stimuli_in_words(origin)
    ]
    has_copies = any(model.copy for model in models)
    parts = {
        "Stimuli": [*of_stimuli, *stimuli],
        "Models": _models_in_words(models),
        "Brain and behavioural data": data,
        "Measures": [*_features_in_words(_networks(models) if uses_features else []), *measures],
        "Statistics": [*statistics, *([UNTRAINED_COPIES] if has_copies else [])],
    }
    private = folder_remover(folders_of(models))
    texts = {heading: " ".join(" ".join(dict.fromkeys(sentences)).split()) for heading, sentences in parts.items()}
    keys = [
        *citations,
        "crawford1998comparing" if has_copies else "",
        *works_of_networks(model.info.network for model in models),
        "invariscope",
    ]
    text = "\n\n".join(f"{heading}\n{private(paragraph)}" for heading, paragraph in texts.items() if paragraph)
    return Methods(text, list(dict.fromkeys(filter(None, keys))))


def reading_in_words(subject: str, options: Mapping[str, Any], names: Sequence[str]) -> str:
    """List those of these options on reading a file that were given, as flags. The text is empty if none was."""
    flags = []
    for name in names:
        value = options.get(name)
        if value is None or value is False:
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        words = [] if value is True else value if isinstance(value, list) else [value]
        flags.append(" ".join([f"--{name.replace('_', '-')}", *(_without_folder(str(word)) for word in words)]))
    return f"{subject} were read with invariscope's {series(flags)}." if flags else ""


def _without_folder(word: str) -> str:
    """Cut a path down to its file's name. Any other word stays."""
    return file_name(word) if word.startswith(("/", "./", "../", "~")) or PurePath(word).suffix else word


def _stimuli_in_words(origin: Origin) -> list[str]:
    """Say which images were shown, and how they were read."""
    stimuli = origin.stimuli
    source = "" if stimuli.is_synthetic or not _source(stimuli) else f", from {_source(stimuli)}"
    sentences = [f"The stimuli were {_counts(stimuli)}{_bit_depth(stimuli)}{source}."]
    if stimuli.is_synthetic and origin.options:
        sentences.append(f"They were drawn from the seed {origin.options['seed']}.")
    if stimuli.were_picked:
        sentences.append(f"The categories were {some(stimuli.categories, 30)}.")
    if origin.options.get("per_category") and not stimuli.is_synthetic:
        sentences.append(f"We took each category's first images, and at most {origin.options['per_category']:,}.")
    if isinstance(labels := origin.options.get("labels"), str):
        sentences.append(f"The images' labels came from {file_name(labels)}.")
    return [*sentences, reading_in_words("The images", origin.options, _OF_STIMULI)]


def listed_in_words(stimuli: StimulusSet) -> str:
    """Say which stimuli an analysis without a run had."""
    return f"The stimuli were {_counts(stimuli)}, whose labels came from {stimuli.table_path.name}."


def _models_in_words(models: Sequence[MeasuredModel]) -> list[str]:
    """Say which networks were run, how their images were prepared, and which layers were read."""
    networks = _networks(models)
    alike: dict[str, list[str]] = {}
    for model in networks:
        named = f"{model.label} ({_network(model).removeprefix(f'{model.label}, ')})"
        alike.setdefault(_treatment(model), []).append(named)
    sentences = [f"For {series(names)}, {treatment}." for treatment, names in alike.items()]
    for model in networks:
        entries: list[dict[str, Any]] = model.origin.options["models"]
        entry = next((each for each in entries if each["label"] == model.record["label"]), {})
        if arguments := [f"{name}={value}" for name, value in entry.get("args", {}).items()]:
            sentences.append(f"{model.label} was built with {series(arguments)}.")
        sentences.append(reading_in_words(f"The weights and layers of {model.label}", entry, ("state_key", "layout")))
    sentences += [f"{model.label}: {model.description}" for model in models if model.description]
    subject = (
        "The measures ran" if all(each.info.is_pixel_baseline for each in networks) else "Networks were frozen and ran"
    )
    for origin in origins_of(networks):
        precision = origin.options["precision"]
        versions = origin.record["versions"]
        is_plain = precision == "32" or (precision == "tf32" and origin.record["accelerator"] != "cuda")
        sentences.append(
            f"{subject} in {'float32' if is_plain else precision + ' precision'}, with "
            f"invariscope {versions['invariscope']} and PyTorch {versions['torch']}."
        )
        if versions["invariscope"] != VERSION:
            sentences.append(f"The statistics were computed with invariscope {VERSION}.")
    return sentences


def _features_in_words(networks: Sequence[MeasuredModel]) -> list[str]:
    """Say which kinds of features were taken, and what became of an image that had no correlation."""
    if not (kinds := [text for kind, text in _FEATURES.items() if any(kind in each.info.kinds for each in networks)]):
        return []
    sentences = [f"Features were {series(kinds)}."]
    if any(model.origin.options["nan"] == "omit" for model in networks):
        sentences.append("An image whose features were all equal or not finite was left out of that layer.")
    return sentences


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
        return f"the architecture of {name}, untrained, seed {model.origin.options['seed'] + model.copy}"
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
    read = f"the layer{'s' if len(names) > 1 else ''} {series(names)}"
    tokens = (
        ", standardising each token across its channels" if saved["token_norm"] else ", without standardising tokens"
    )
    has_tokens = bool(model.info.kinds) and any(layer.tokens for layer in layers)
    return f"{pixels} and normalised with mean ({mean}) and std ({std}); we read {read}{tokens if has_tokens else ''}"
