"""The settings of `run --extend`: those of the finished run, with what the user has now asked for added to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from invariscope.config.absolute_paths import absolute_model
from invariscope.config.fields import check, given
from invariscope.config.options import BUILT_IN_MARK, JobOptions, ModelOptions, RunOptions
from invariscope.config.settings import FROM_PYTHON, ModelConfig, Settings, resolve, with_copies
from invariscope.config.transforms import without_all
from invariscope.errors import InputError, notify, some
from invariscope.io.paths import as_saved

_OF_THIS_MACHINE = JobOptions.model_fields.keys() - {"precision"}
"""The options that an extension does not take over, since it may run somewhere else."""
_ADDED_TO = ("measures", "save_features", "features", "layers")
_OF_A_FAMILY = ("size", "mean", "std", "features", "layers")


def extended(
    asked: Settings,
    config: Mapping[str, Any],
    shared: Mapping[str, Any],
    layers: Mapping[str, Sequence[str]],
    twins: Mapping[str, str],
) -> Settings:
    """Make the settings of one run of everything.

    An option that the user gives again replaces the saved one. If that changes any number, the run is refused later.

    Args:
        asked: what the user has now asked for.
        config: the finished run's config.
        shared: the options that its commands gave to all models, such as `size`. New models get them too.
        layers: the names of the layers that it measured, by the model's label.
        twins: the label of each untrained twin that `--controls` made, by that of its first model.
    """
    now = {key: value for key, value in given(asked.run, RunOptions).items() if key != "config"}
    for options in asked.measure_options.values():
        now |= given(options, type(options))
    now = as_saved(now, asked.typed_relative, Path.cwd())  # so that they still count as typed relative
    if isinstance(asked.run.stimuli, str) and "stimuli" in now:
        now["stimuli"] = BUILT_IN_MARK + now["stimuli"]
    values = _joined({key: value for key, value in config.items() if key not in _OF_THIS_MACHINE}, now)
    if config.get("transforms") and now.get("transforms"):
        has_functions = any(map(callable, now["transforms"]))
        saved = [spec for spec in config["transforms"] if not (has_functions and spec.endswith(FROM_PYTHON))]
        values["transforms"] = list(dict.fromkeys([*without_all(saved), *without_all(now["transforms"])]))
    values["models"] = _models(asked, config["models"], shared, layers, twins)
    if not asked.names_models:  # what is added to all models goes to later ones too
        shared = _joined(shared, {key: value for key, value in asked.shared_options.items() if key in shared})
    return _with_twins(resolve(values, shared_options=shared), twins)


def _with_twins(settings: Settings, twins: Mapping[str, str]) -> Settings:
    """Keep each untrained twin of the finished run, under its label, however the models now fall into families."""
    main = [entry for entry in settings.entries if not entry.control_for]
    made = {
        entry.control_for[0]: entry for entry in reversed(settings.entries) if entry.control_for and entry.untrained
    }
    controls = []
    for entry in main:
        if entry.label in made or entry.label in twins:
            twin = made.get(entry.label) or replace(entry, weights="random", control_for=(entry.label,))
            controls.append(replace(twin, label=twins.get(entry.label, twin.label)))
    pixels = [entry for entry in settings.entries if entry.control_for and not entry.untrained]
    if (settings.run.untrained or 1) > 1 and not controls:
        raise InputError("--untrained multiplies an untrained copy, and this run has none. Pass --controls too.")
    return replace(settings, entries=(*main, *with_copies(controls, settings.run.untrained), *pixels))


def _models(
    asked: Settings,
    saved: Sequence[Mapping[str, Any]],
    shared: Mapping[str, Any],
    layers: Mapping[str, Sequence[str]],
    twins: Mapping[str, str],
) -> list[dict[str, Any]]:
    """List the saved models, with any further features and layers, and then the new ones."""
    by_label = {entry["label"]: dict(entry) for entry in saved}

    def widened(label: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Add options to a saved model. One that had all of its features, or its default layers, keeps them."""
        entry = by_label[label] | ({"layers": layers.get(label, [])} if "layers" in options else {})
        return _joined(entry, {key: value for key, value in options.items() if key != "features" or key in entry})

    if not asked.names_models:
        if "weights" in asked.entries[0].options.model_fields_set or asked.entries[0].label != asked.entries[0].model:
            raise InputError("--extend: name the model that these --weights or this --label are for, with --model.")
        return [widened(label, asked.shared_options) for label in by_label]
    for entry in asked.entries:
        if entry.control_for:
            continue
        options = given(entry.options, ModelOptions) | {"model": entry.model, "label": entry.label}
        options = as_saved(options | {"weights": entry.weights}, asked.typed_relative, Path.cwd())
        relative = next((each for each in by_label.values() if _is_same_network(entry, each)), None)
        if entry.label in by_label:
            if "weights" not in entry.options.model_fields_set:
                del options["weights"]
            by_label[entry.label] = widened(entry.label, options)
        elif relative and entry.untrained and relative["label"] in twins:
            notify(f"The run has that untrained network already, as {twins[relative['label']]}.")
            by_label[relative["label"]] = widened(relative["label"], {k: options[k] for k in _ADDED_TO if k in options})
        else:
            if taken_over := [f"--{key.replace('_', '-')}" for key in shared if key not in options]:
                notify(f"{entry.label} gets the run's own {some(taken_over, 12)}.")
            # Other weights of a network that the run has are measured as it is, and so share its twin.
            alike = {key: relative[key] for key in _OF_A_FAMILY if key in relative} if relative else {}
            by_label[entry.label] = dict(shared) | alike | options
    return list(by_label.values())


def _is_same_network(entry: ModelConfig, saved: Mapping[str, Any]) -> bool:
    """Say whether a new entry is a saved model's network with the same preprocessing."""
    theirs = check(ModelOptions, saved)
    deciding = entry.options.model_fields_set - {"model", "weights", "label", "state_key", *_ADDED_TO} | {"args"}
    return absolute_model(entry.model) == absolute_model(saved["model"]) and all(
        getattr(entry.options, key) == getattr(theirs, key) for key in deciding
    )


def _joined(saved: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Let new options replace saved ones, except that lists of measures, features and layers are added to."""
    lists = {key: list(dict.fromkeys([*saved[key], *now[key]])) for key in _ADDED_TO if key in saved and key in now}
    return {**saved, **now, **lists}
