"""Defaults, a config and flags, merged into the settings of one run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from invariscope.config.absolute_paths import BaseFolder, anchored_model, anchored_options
from invariscope.config.fields import Checked, check, given
from invariscope.config.measures import MEASURES
from invariscope.config.options import BUILT_IN_MARK, ModelOptions, RunOptions, all_run_options
from invariscope.config.sources import PIXELS, Source, source_of
from invariscope.config.transforms import views_of
from invariscope.config.yaml_files import find_config, read_config, with_option_names
from invariscope.errors import InputError
from invariscope.io.privacy import file_name, without_secrets

RANDOM = "+random"
_OF_ONE_MODEL = ("model", "weights", "label", "args", "state_key", "layout")
FROM_PYTHON = " from Python>"
PartT = TypeVar("PartT", bound=Checked)


@dataclass(frozen=True)
class ModelConfig:
    """One model with one set of weights. Its own `model`, `weights` and `label` replace those in `options`."""

    model: Any
    weights: str
    label: str
    options: ModelOptions
    control_for: tuple[str, ...] = ()
    copy: int = 0
    """Counts the untrained copies of one network. It is added to the run's seed."""

    @property
    def source(self) -> Source:
        """What this kind of model offers."""
        return source_of(self.model)

    @property
    def untrained(self) -> bool:
        return self.weights == "random" and self.source.has_untrained_twin

    @property
    def network(self) -> str:
        """The model's name, without folders of this machine."""
        name = describe(self.model).removesuffix(FROM_PYTHON).removeprefix("<")
        if name.startswith("hf/") and Path(name[3:]).is_absolute():
            return f"hf/{Path(name[3:]).name}"
        return Path(name).name if ".py:" in name or Path(name).is_absolute() else name


@dataclass(frozen=True)
class Settings:
    """Everything that was asked of one run, once the defaults, the config and the flags are merged."""

    run: RunOptions
    entries: tuple[ModelConfig, ...]
    """One entry for each model and set of weights. The controls come last."""
    measure_options: Mapping[str, Checked]
    """The options that each measure has of its own, by the measure's name."""
    shared_options: Mapping[str, Any]
    """The options that were given for all models alike, and that a model which is added later should get too."""
    names_models: bool
    """Whether the user named any model, as opposed to taking the default one."""
    typed_relative: frozenset[Path] = frozenset()
    """The absolute paths of all that the user named by a relative one."""


def describe(source: Any) -> str:
    """Write a model or some stimuli as text: a name or a path as it is, and an object from Python as a stand-in."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"<{type(source).__name__}{FROM_PYTHON}"


def resolve(values: Mapping[str, Any], shared_options: Mapping[str, Any] | None = None) -> Settings:
    """Merge the flags, the config that they name and the defaults into a run's settings, with absolute paths.

    Flags override a config's entries for single models, which override its top level. `shared_options` are
    those of an earlier command that this one extends.
    """
    known = all_run_options()
    flags = check(known, values)
    path = find_config(flags.config) if flags.config else None
    file = check(known, read_config(path), str(path)) if path else known()
    here = BaseFolder(Path.cwd())
    beside = BaseFolder(path.parent.absolute() if path else Path.cwd())

    def merged(kind: type[PartT]) -> PartT:
        """Take one class of options from the file and then from the flags."""
        return kind().model_copy(
            update=anchored_options(given(file, kind), beside) | anchored_options(given(flags, kind), here)
        )

    run = merged(RunOptions)
    if isinstance(run.stimuli, Path) and run.stimuli.name == "required" and not run.stimuli.exists():
        raise InputError(f"--config {flags.config} has no stimuli of its own. Pass a folder with --stimuli.")

    implied = [transform for name in run.measures or () for transform in MEASURES[name].default_transforms]
    if run.transforms is None and implied:
        run = run.model_copy(update={"transforms": list(dict.fromkeys(implied))})
    shared = given(file, ModelOptions)
    overrides = given(flags, ModelOptions)
    labels = overrides.pop("label", None) or (None if "model" in overrides else shared.get("label"))
    shared.pop("label", None)
    if file.models and "model" in shared and "model" not in overrides:
        overrides["model"] = shared["model"]
    source, base = (flags, here) if flags.models else (file, beside)
    listed = [
        _listed(item, f"{path if source is file else 'models'}, entry {n}")
        for n, item in enumerate(source.models or (), 1)
    ]
    chosen = [(item, base) for item in listed or [{"model": [name]} for name in file.model]]
    names_models = bool(listed) or "model" in shared | overrides
    if wanted := overrides.pop("model", None):
        chosen = [pick for name in wanted for pick in _picked(name, chosen, here)]
    entries: list[ModelConfig] = []
    for item, folder in chosen:
        defaults = dict(source_of(anchored_model(item["model"][0], folder)).defaults)
        options = ModelOptions().model_copy(update=defaults | shared | item | overrides)
        weights_base = here if "weights" in overrides else folder if "weights" in item else beside
        entries += _expanded(options, folder, weights_base, "weights" in overrides)
    entries = _labelled(entries, labels)
    if run.controls:
        entries += with_copies(_controls(entries), run.untrained)
    if (run.untrained or 1) > 1 and not any(entry.copy for entry in entries) and not run.extend:
        raise InputError(
            "--untrained multiplies the untrained copy that --controls adds to a trained network. "
            + ("These models get none." if run.controls else "Pass --controls too.")
        )
    _check_entries(entries, run)
    if shared_options is None:
        shared_options = {key: value for key, value in (shared | overrides).items() if key not in _OF_ONE_MODEL}
    measure_options = {name: merged(listing.options) for name, listing in MEASURES.items()}
    typed_relative = frozenset(here.typed_relative | beside.typed_relative)
    return Settings(run, tuple(entries), measure_options, shared_options, names_models, typed_relative)


def _listed(item: Any, where: str) -> dict[str, Any]:
    """Check one item of a config's `models`, which is a name or a mapping, and give the options that it sets."""
    values = given(
        check(ModelOptions, with_option_names(item) if isinstance(item, dict) else {"model": item}, where), ModelOptions
    )
    if len(values.get("model", ())) != 1:
        raise InputError(f"{where} needs one `model`.")
    return values


def _picked(
    name: Any, listed: list[tuple[dict[str, Any], BaseFolder]], here: BaseFolder
) -> list[tuple[dict[str, Any], BaseFolder]]:
    """Find the config's entries that a `--model` names, by model or by label. If none has that name, make a new one."""
    text = describe(name)
    found = [(item, base) for item, base in listed if text in (describe(item["model"][0]), *item.get("label", ()))]
    if text.endswith(FROM_PYTHON):
        found = [(item | {"model": [name]}, base) for item, base in found]
    return found or [({"model": [name]}, here)]


def _expanded(
    options: ModelOptions, base: BaseFolder, weights_base: BaseFolder, new_weights: bool
) -> Iterator[ModelConfig]:
    """Yield one entry for each set of weights of a model, with a label and with absolute paths."""
    typed = options.model[0]
    model = anchored_model(options.model[0], base)
    name = typed if isinstance(typed, str) else Path(model).name if isinstance(model, str) else type(model).__name__
    source = source_of(model)
    several = options.weights if source.has_untrained_twin else ["pretrained"]
    if several != options.weights and not source.is_pixel_baseline:
        raise InputError(
            f"{name} has only its own weights. Leave out --weights, or give them to the others in a config."
        )
    if options.label and len(options.label) not in (1, len(several)):
        raise InputError(f"The entry for {name} has {len(options.label)} labels for {len(several)} weights.")
    for position, weights in enumerate(several):
        if options.label and len(options.label) == len(several) and not new_weights:
            label = options.label[position]
        else:
            label = options.label[0].removesuffix(RANDOM) if options.label else name
            if weights == "random":
                label += RANDOM
            elif len(several) > 1 and weights != "pretrained":
                label += "+" + PurePosixPath(file_name(weights).removesuffix(".tar")).stem
        if weights not in ("pretrained", "random") and "://" not in weights:
            weights = str(weights_base.absolute(weights))
        yield ModelConfig(model, weights, label, options)


def _labelled(entries: list[ModelConfig], labels: list[str] | None) -> list[ModelConfig]:
    """Give the entries the labels of `--label`, which must name each of them."""
    if labels is None:
        return entries
    if len(labels) != len(entries):
        raise InputError(f"--label gives {len(labels)} for {len(entries)}: name each model with each of its weights.")
    return [replace(entry, label=label) for entry, label in zip(entries, labels, strict=True)]


def _controls(entries: list[ModelConfig]) -> list[ModelConfig]:
    """Make the entries that `--controls` adds: one untrained twin for each network, and `pixels` for each model.

    Which networks get the same picture, and so share their `pixels`, is known only once they are loaded.
    """

    def twins(a: ModelConfig, b: ModelConfig) -> bool:
        """Say whether two entries are the same network with the same options, whatever their weights."""
        ignored = {"model", "weights", "label", "state_key"}
        return a.model == b.model and a.options.model_dump(exclude=ignored) == b.options.model_dump(exclude=ignored)

    controls: list[ModelConfig] = []
    for entry in entries:
        family = [other for other in entries if twins(entry, other)]
        if entry is family[0] and entry.source.has_untrained_twin and not any(other.untrained for other in family):
            stem = entry.label if len(family) == 1 else entry.label.rpartition("+")[0] or entry.network
            served = tuple(other.label for other in family)
            controls.append(replace(entry, weights="random", label=stem + RANDOM, control_for=served))
    if not any(entry.source.is_pixel_baseline for entry in entries):
        for entry in entries:
            label = PIXELS if entry is entries[0] else f"{PIXELS} for {entry.label}"
            controls.append(ModelConfig(PIXELS, "pretrained", label, ModelOptions(), (entry.label,)))
    return controls


def with_copies(controls: Sequence[ModelConfig], count: int | None) -> list[ModelConfig]:
    """Follow each untrained twin with its further copies, whose labels are numbered from 2."""
    return [
        replace(entry, label=f"{entry.label}{copy + 1}", copy=copy) if copy else entry
        for entry in controls
        for copy in range((count or 1) if entry.untrained else 1)
    ]


def _check_entries(entries: list[ModelConfig], run: RunOptions) -> None:
    """Refuse two models with one label, bad transforms, and the stand-in for an object that came from Python."""
    labels = [entry.label for entry in entries]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"Two models would be called {label!r}. Name them with --label, or `label` in the config.")
    for flag, source in [
        *(("model", entry.model) for entry in entries),
        ("stimuli", run.stimuli),
        *(("transforms", spec) for spec in run.transforms or ()),
    ]:
        if isinstance(source, str | Path) and str(source).endswith(FROM_PYTHON):
            raise InputError(f"This run's {flag} was an object in Python. Pass it again: invariscope.run({flag}=…).")
    if run.transforms:
        views_of(run.transforms)


def as_config(settings: Settings, resolved: Mapping[str, Mapping[str, Any]], measures: list[str]) -> dict[str, Any]:
    """Give the options that would repeat this run. `resolved` has, by label, the values that each model supplied."""
    run = settings.run
    values = {
        key: getattr(run, key)
        for key in RunOptions.model_fields
        if key not in ("config", "out", "dry_run", "no_figures", "logger", "debug", "extend")
    }
    for options in settings.measure_options.values():
        values |= options.model_dump()
    stimuli = BUILT_IN_MARK + run.stimuli if isinstance(run.stimuli, str) else describe(run.stimuli)
    values |= {"stimuli": stimuli, "measures": measures, "memory": run.memory and f"{run.memory}B"}
    values["transforms"] = run.transforms and [describe(spec) for spec in run.transforms]
    models = [entry_config(entry, resolved[entry.label]) for entry in settings.entries if not entry.control_for]
    return {key: value for key, value in values.items() if value is not None} | {"models": models}


def entry_config(entry: ModelConfig, resolved: Mapping[str, Any]) -> dict[str, Any]:
    """Give one model's options as a config spells them. `resolved` has the values that the model supplied."""
    values = {key: getattr(entry.options, key) for key in ModelOptions.model_fields} | dict(resolved)
    values |= {"model": describe(entry.model), "weights": without_secrets(entry.weights), "label": entry.label}
    values["size"] = "{}x{}".format(*values["size"])
    return {key: value for key, value in values.items() if value not in (None, {})}
