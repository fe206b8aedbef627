"""Writes the finished metamers as PNG files, with their tables, their charts as data, and the job's record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from invariscope.config.settings import Settings
from invariscope.distributed.world import World
from invariscope.engine import synthesis
from invariscope.errors import InputError, counted, notify, some
from invariscope.io.frames import Row, table_of_rows, write_csv
from invariscope.io.paths import as_saved, without_folders_of
from invariscope.io.safe_writing import write_json
from invariscope.pipeline import provenance
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model
from invariscope.report.answers import answer_for_record
from invariscope.report.page.stored import save_page
from invariscope.representations.from_runs import numbered
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.estimates import Estimate
from invariscope.stats.resampling import jackknife_groups
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.pixels import as_8_bits
from invariscope.stimuli.stimulus_list import Stimuli
from invariscope.store.analyses import ANALYSIS_FORMAT, save_tables
from invariscope.store.folder import JobFolder, size_and_checksum
from invariscope.synthesis.judging import Judge, identified
from invariscope.synthesis.options import MOST_STEPS
from invariscope.synthesis.page import page_of
from invariscope.synthesis.plan import Metamer, MetamersPlan, Series

Grown = Mapping[Series, list[dict[str, Any]]]
"""Holds each series' rows of metamers.csv, in the order of the plan's pictures."""
_WHOLE_OUTPUT = "Raw features were the layer's whole output, which was not standardised."


def publish(
    plan: MetamersPlan, inputs: Inputs, pixels: Pixels, world: World, folder: JobFolder, notices: list[str]
) -> None:
    """Write all but the figures and the page. The job is finished when this returns."""
    stimuli = inputs.stimuli
    with folder.publishing() as staging:
        originals = _write_originals(plan, pixels, staging)
        grown = {series: _write_series(plan, series, stimuli.ids, folder, staging) for series in plan.series}
        transfer, judged_at = _judge(plan, grown, inputs, world, staging)
        rows: dict[str, Sequence[Row]] = {
            "metamers": [row for own in grown.values() for row in own],
            "transfer": transfer,
            "originals": originals,
        }
        tables = {name: table_of_rows(own, list(own[0])) for name, own in rows.items()}
        for name, table in tables.items():
            write_csv(staging / f"{name}.csv", [table])
        _notify_of_failures(tables["metamers"], plan.search.steps)
        saved_paths = partial(as_saved, typed_relative=inputs.settings.typed_relative, folder=folder.path)
        config = saved_paths(provenance.config_of(inputs.settings, plan.models, []))
        notices = [without_folders_of(inputs.settings.typed_relative, notice) for notice in notices]
        record = {
            "format_version": ANALYSIS_FORMAT,
            "versions": provenance.versions(),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "accelerator": world.accelerator,
            "world_size": world.world_size,
            "stimuli": {"digest": plan.identity["content"], "synthetic": stimuli.synthetic},
            "models": saved_paths([_record_of(model, inputs.settings, world) for model in plan.models]),
            "options": config | plan.search.model_dump(),
            "identity": plan.identity,
        }
        models = _as_measured(plan, stimuli, folder.path, config, record)
        page = page_of(models, tables, staging, _how_they_were_grown(plan), judged_at, notices)
        page.methods.write(staging)
        save_tables(tables, staging)
        save_page(page, staging)
        files = {name: size_and_checksum(staging / name) for name in plan.files()}
        write_json(
            staging / folder.record.name, record | answer_for_record(page.answer) | {"notices": notices, "files": files}
        )


def _as_measured(
    plan: MetamersPlan, stimuli: Stimuli, folder: Path, config: Mapping[str, Any], record: Mapping[str, Any]
) -> list[MeasuredModel]:
    """Describe the models and the stimuli as the page and the methods take them."""
    described = StimulusSet.of(stimuli.ids, stimuli.categories, stimuli.codes(), stimuli.synthetic)
    origin = Origin(replace(described, folder=folder, read_from=config["stimuli"]), config, record)
    pairs = zip(plan.models, record["models"], strict=True)
    return numbered([MeasuredModel(model.info, origin, record=own_record) for model, own_record in pairs])


def _record_of(model: Model, settings: Settings, world: World) -> dict[str, Any]:
    """Describe a model as a run does. Here no convolution is fused, and raw tokens are not standardised."""
    record = provenance.record_of(model, settings, world)
    return record | {"fused": [], "token_norm": record["token_norm"] and model.info.kinds != ["raw"]}


def _save(pixels: Any, path: Path) -> None:
    """Write (H, W, 3) bytes as a PNG file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _write_originals(plan: MetamersPlan, pixels: Pixels, staging: Path) -> list[Row]:
    """Write each stimulus as each model saw it, and give the rows of originals.csv."""
    stimuli = pixels.stimuli
    rows = list[Row]()
    for label, series in {series.model.info.label: series for series in plan.series}.items():
        for row, name in enumerate(stimuli.ids):
            _save(as_8_bits(pixels.get(row, series.model.fit)), staging / (path := plan.path_of_original(series, row)))
            rows.append(
                {"model": label, "id": name, "category": stimuli.labels[row] if stimuli.labels else None, "path": path}
            )
    return rows


def _names_of(series: Series) -> dict[str, Any]:
    """Give the cells that name a series in a table."""
    layer = series.layer
    return {"model": series.model.info.label, "features": series.features, "layer": layer.name, "depth": layer.depth}


def _write_series(
    plan: MetamersPlan, series: Series, ids: Sequence[str], folder: JobFolder, staging: Path
) -> list[dict[str, Any]]:
    """Write one series' pictures from its saved batches, and give their rows. `same_label` is filled in later."""
    rows = {}
    for entry in plan.store(series, folder).entries():
        arrays = {name: np.load(file) for name, file in entry.files.items()}
        for place, picture in enumerate(Metamer(*each) for each in entry.label):
            _save(arrays["pixels"][place], staging / (path := plan.path_of(series, picture)))
            error, nearest, r, pixel_r, steps = (
                arrays[n][place].item() for n in ("error", "nearest", "r", "pixel_r", "steps")
            )
            nearest = nearest if np.isfinite(nearest) else np.nan  # there is no other stimulus to be nearer than
            first_error = arrays["first_error"][place].item()
            is_matched = error < synthesis.MATCHED_BELOW * nearest and error < synthesis.MATCHED_BELOW * first_error
            check = {"nearest": nearest, "matched": is_matched} if len(ids) > 1 else {"nearest": None, "matched": None}
            names = _names_of(series) | {"id": ids[picture.row], "start": picture.start, "path": path}
            rows[picture] = (
                names
                | {"error": error}
                | check
                | {"r": r, "pixel_r": pixel_r, "steps": steps, "same_label": None, "first_error": first_error}
            )
    if lost := len(plan.pictures) - len(rows):
        raise InputError(f"The saved work on {counted(lost, 'metamer')} is damaged. The same command grows them again.")
    return [rows[picture] for picture in plan.pictures]


def _judge(
    plan: MetamersPlan, grown: Grown, inputs: Inputs, world: World, staging: Path
) -> tuple[list[Row], dict[str, str]]:
    """Show every saved picture to every model, and fill in each metamer's `same_label`.

    Returns:
        The rows of transfer.csv, and the layer at which each model judged.
    """
    rows = dict[tuple[int, int], Row]()
    layers = {}
    of_picture = np.array([picture.row for picture in plan.pictures])
    for number, model in enumerate(plan.models):
        batch_size = min(series.batch_size for series in plan.series if series.model is model)
        judge = Judge(model, plan.whole[model.info.label], inputs, world.device, batch_size)
        seen_originals = {}
        layers[judge.label] = judge.layer.name
        for position, (series, own) in enumerate(grown.items()):
            if (maker := series.model.info.label) not in seen_originals:
                paths = [staging / plan.path_of_original(series, row) for row in range(len(plan.file_names))]
                seen_originals[maker] = judge.look_at(paths)
            originals = seen_originals[maker]
            metamers = judge.look_at([staging / row["path"] for row in own])
            is_matched = np.array([bool(row["matched"]) for row in own])
            same_label = None
            if metamers.labels is not None and originals.labels is not None:
                is_same = metamers.labels == originals.labels[of_picture]
                same_label = float(is_same[is_matched].mean()) if is_matched.any() else None
                if maker == judge.label:
                    for row, value in zip(own, is_same.tolist(), strict=True):
                        row["same_label"] = value
            values = _mean_over_images(identified(metamers, originals, of_picture)[is_matched], of_picture[is_matched])
            values |= {"same_label": same_label, "n_matched": int(is_matched.sum())}
            rows[position, number] = _names_of(series) | {"judge": judge.label} | values
    return [rows[key] for key in sorted(rows)], layers


def _mean_over_images(shares: Floats, images: Integers) -> dict[str, Any]:
    """Average the metamers' shares, with an interval for new images. The starts of one image are left out together."""
    value = float(shares.mean()) if len(shares) else None
    low = None
    high = None
    if value is not None and len(distinct := np.unique(images)) > 2:
        groups = jackknife_groups(images, 0)
        left_out = np.array([shares[groups != group].mean() for group in range(groups.max() + 1)])
        _, low, high = Estimate(value, left_out).with_interval(0, 1)
        if np.ptp(shares) == 0:  # other images could still differ: this is the most of them that 95% of samples miss
            others = 1 - 0.025 ** (1 / len(distinct))
            low, high = value * (1 - others), value + (1 - value) * others
    return {"identified": value, "ci_low": low, "ci_high": high}


def _notify_of_failures(table: pd.DataFrame, steps: int) -> None:
    """Give notices about the pictures that are not matched, with what may help."""
    failed = table[table["matched"].map(lambda cell: cell is not None and not cell)]
    hopeless = failed[~(failed["nearest"].astype(float) > 0) | ~np.isfinite(failed["error"].astype(float))]
    if len(hopeless):
        notify(
            f"{counted(len(hopeless), 'picture')} cannot be matched, since the original's features are all 0 or are "
            "those of another stimulus, or since too few stimuli have finite features: "
            f"{some(hopeless['id'].unique())}."
        )
    if len(failed := failed.drop(hopeless.index)):
        counts = failed.groupby(["model", "layer"], sort=False).size()
        places = some((f"{count} at {layer} of {model}" for model, layer, count in counts.reset_index().to_numpy()), 12)
        notify(
            f"Some pictures are not matched, and are no evidence of invariance: {places}. Try more steps, such as "
            f"--steps {min(4 * max(steps, 500), MOST_STEPS)}, or more --starts."
        )


def _how_they_were_grown(plan: MetamersPlan) -> list[str]:
    """Describe the search and the check, for the methods."""
    early_stop = (
        f"A matched picture stopped once {synthesis.STEPS_BETWEEN_CHECKS} steps lowered its error by less than "
        f"{synthesis.LEAST_FALL:.0%}."
    )
    return [
        f"For each image and layer we grew {counted(plan.search.starts, 'model metamer')} (Feather, Leclerc, Mądry and "
        f"McDermott, 2023) from grey with Gaussian noise (SD {synthesis.NOISE}, seed {plan.identity['--seed']}).",
        "We minimised the error, which was the Euclidean distance between the metamer's features and the image's, over "
        "the length of the image's.",
        _WHOLE_OUTPUT if any(each.features == "raw" for each in plan.series) else "",
        f"The search used Adam, with pixels clamped to 0…1 and a rate for each picture that began at "
        f"{synthesis.FIRST_RATE}, adapted to its progress, and faded along a cosine. Before that fading it was at "
        f"least {synthesis.STUCK_RATE} for a picture that {synthesis.STUCK_FROM:.0%} of the steps had not matched. "
        f"The search took at most {counted(plan.search.steps, 'step')}.",
        early_stop if plan.search.steps > synthesis.STEPS_BETWEEN_CHECKS else "",
        "Where the layer ended in a ReLU, the gradient passed it as if its slope below 0 were "
        f"{synthesis.SILENT_SLOPE}.",
        "Every number was measured on the saved 8-bit pictures. A metamer was matched if its error was under half that "
        "of the most similar other stimulus, and of its starting noise. This is a weaker test than that of Feather et "
        "al., who used a million pairs of images.",
    ]
