"""Turns saved runs into measured models. No analysis and no figure looks at a run past this point."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from invariscope.representations.measurements import SavedMeasurements
from invariscope.representations.merged import hold_same_model, merged_model
from invariscope.representations.models import MeasuredModel, differ_in_stimuli
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.store.records import ModelInfo
from invariscope.store.saved import SavedRun

_Holders = Mapping[SavedRun, ModelInfo]
"""The runs that hold one model, each with its own record of it."""


def origin_of(run: SavedRun) -> Origin:
    """Describe a run's stimuli, and how it measured them."""
    about = run.info["stimuli"]
    stimuli = StimulusSet(
        run.ids,
        run.categories,
        run.codes,
        run.stimuli,
        folder=run.path,
        read_from=str(run.config["stimuli"]),
        were_picked=bool(run.config.get("categories")),
        digest=about["digest"],
        is_synthetic=about["synthetic"],
        is_deep=bool(about.get("deep")),
        has_pictures=True,
        gallery=run.gallery,
        icons=run.icons,
    )
    has_controls = any(info.control_for for info in run.models)
    return Origin(stimuli, run.config, run.info, has_controls)


def models_of(runs: Sequence[SavedRun], side_by_side: bool = False) -> list[MeasuredModel]:
    """List the models of all runs. One that several runs hold, on the same stimuli, is listed once, with all results.

    A label that different models share is followed by the name of each one's folder. If the runs have different
    stimuli, every label gets its folder. With `side_by_side`, as in one figure, so does a control that only some runs
    have, so that it does not pass for another run's.
    """
    origins = {run: origin_of(run) for run in runs}
    holders_by_model = _holders_by_model(runs)
    labels = _distinct_labels(holders_by_model, runs, differ_in_stimuli(list(origins.values())), side_by_side)
    models = []
    for holders in holders_by_model:
        parts = [_as_measured(run, info, origins[run]) for run, info in holders.items()]
        model = merged_model(parts) if len(parts) > 1 else parts[0]
        served = [labels.get((run, name), name) for run, info in holders.items() for name in info.control_for]
        is_control = all(info.control_for for info in holders.values())
        info = replace(
            model.info,
            label=labels[next(iter(holders)), model.label],
            control_for=tuple(dict.fromkeys(served)) if is_control else (),
        )
        models.append(replace(model, info=info))
    return numbered(models)


def numbered(models: Sequence[MeasuredModel]) -> list[MeasuredModel]:
    """Give each model the next number, or if it is the untrained twin of just one earlier model, that one's."""
    done: list[MeasuredModel] = []
    for model in models:
        number: int | None = sum(not earlier.is_control for earlier in done)
        if model.is_control:
            owners = [earlier.number for earlier in done if earlier.label in model.info.control_for]
            number = owners[0] if len(owners) == 1 and model.info.untrained else None
        done.append(replace(model, number=number))
    return done


def _as_measured(run: SavedRun, info: ModelInfo, origin: Origin) -> MeasuredModel:
    """Take one model out of one run."""
    record = next(record for record in run.info["models"] if record["label"] == info.label)
    return MeasuredModel(info, origin, SavedMeasurements(run, info.label), record)


def _holders_by_model(runs: Sequence[SavedRun]) -> list[_Holders]:
    """Find, for each distinct model, the runs that hold it."""
    found: list[tuple[str, dict[SavedRun, ModelInfo]]] = []
    for run in runs:
        for info in run.models:
            for label, holders in found:
                if label == info.label and all(hold_same_model(run, other, label) for other in holders):
                    holders[run] = info
                    break
            else:
                found.append((info.label, {run: info}))
    return [holders for _, holders in found]


def _distinct_labels(
    holders_by_model: Sequence[_Holders], runs: Sequence[SavedRun], always_with_folder: bool, side_by_side: bool
) -> dict[tuple[SavedRun, str], str]:
    """Give each model a label that no other has, by each run that holds it and its label there."""
    uses = Counter(next(iter(holders.values())).label for holders in holders_by_model)
    folders = [run.path.name for run in runs]
    labels = {}
    for holders in holders_by_model:
        run, info = next(iter(holders.items()))
        folder = run.path.name if folders.count(run.path.name) == 1 else f"{run.path.name} {runs.index(run) + 1}"
        is_control_of_some = side_by_side and info.control_for and len(holders) < len(runs)
        needs_folder = always_with_folder or uses[info.label] > 1 or is_control_of_some
        for holder in holders:
            labels[holder, info.label] = f"{info.label} ({folder})" if needs_folder else info.label
    return labels
