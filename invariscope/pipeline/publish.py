"""From the passes' partial sums to a finished run's files."""

import filecmp
import itertools
import json
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import yaml

from invariscope.config.measures import MEASURES
from invariscope.config.sources import KINDS
from invariscope.distributed.world import World
from invariscope.errors import Notice, notify, some
from invariscope.io.frames import stacked, table_of_rows, write_csv
from invariscope.io.paths import as_saved, without_folders_of
from invariscope.io.safe_writing import atomic_directory, replacing, write_json
from invariscope.measures.base import Finished, make_measure
from invariscope.models.descriptions import Layer
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.execute import Executed
from invariscope.pipeline.extending import kept_tables
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import ModelPlan, RunPlan
from invariscope.report.runs import Report
from invariscope.report.styles import PlotOptions
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.cache import Previews
from invariscope.stimuli.pixels import BACKGROUND
from invariscope.store.folder import JobFolder, is_whole, read_record, size_and_checksum
from invariscope.store.hdf5_tables import write_table
from invariscope.store.passes import PassStore
from invariscope.store.records import FORMAT_VERSION
from invariscope.store.saved import SavedRun

TableParts = dict[str, list[pd.DataFrame]]
"""The parts of each table, by its name."""


def publish(plan: RunPlan, inputs: Inputs, world: World, folder: JobFolder, done: Executed, notices: list[str]) -> None:
    """Write the numbers. The run is finished when this returns."""
    with warnings.catch_warnings(action="ignore", category=Notice):
        earlier = SavedRun(folder.path) if inputs.settings.run.extend else None
    notices[:0] = [notice for notice in earlier.info["notices"] if notice not in notices] if earlier else []
    with folder.publishing() as staging:
        saved_paths = partial(as_saved, typed_relative=inputs.settings.typed_relative, folder=folder.path)
        _write_h5(staging / "results.h5", replace(plan, config=saved_paths(plan.config)), folder, done, earlier)
        stimuli = {"digest": plan.digests["content"], "synthetic": inputs.stimuli.synthetic}
        info = {
            "format_version": FORMAT_VERSION,
            "versions": provenance.versions(),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - plan.started, 2),
            "accelerator": world.accelerator,
            "devices": world.per_node,
            "num_nodes": world.nodes,
            "world_size": world.world_size,
            "peak_memory_bytes": done.peaks,
            "stimuli": stimuli | {"deep": inputs.stimuli.survey.deep, "background": BACKGROUND},
            "models": saved_paths([provenance.record_of(model, inputs.settings, world) for model in plan.models]),
            "plan": {model.info.label: budget.plan_summary(model.work, model.plan) for model in plan.models},
            "notices": notices,
            "identity": plan.identity,
            "shared_options": dict(inputs.settings.shared_options),
        }
        if earlier:  # its figures stay until they are drawn again
            info["outdated"] = earlier.info.get("outdated", {}) | earlier.info.get("drawn", {})
        write_json(staging / "run.json", info)
        _write_text(saved := SavedRun(staging), staging)
        for measure in plan.models[0].measures.values():
            measure.review(saved)
        files = {path.name: size_and_checksum(path) for path in sorted(staging.iterdir()) if path.name != "run.json"}
        saved_notices = [without_folders_of(inputs.settings.typed_relative, notice) for notice in notices]
        write_json(staging / "run.json", info | {"notices": saved_notices, "files": files})


def repair(path: Path, config: Mapping[str, Any]) -> None:
    """Write again the tables and config of a finished run that are not as they were. One that was edited is kept."""
    info = read_record(path)
    if info != json.loads((path / "run.json").read_bytes()):  # an extension was killed while it published
        with atomic_directory(path, replacing) as staging:
            write_json(staging / "run.json", info)
    if "files" in info and all(is_whole(path, name, info) for name in info["files"] if name != "results.h5"):
        return
    with atomic_directory(path, lambda file: "keep") as staging:
        if "files" not in info and not is_whole(path, "config.yaml", info):  # format 1 has no other copy
            _write_config(path, config)
        with warnings.catch_warnings(action="ignore", category=Notice):
            _write_text(SavedRun(path), staging)
        for new in sorted(staging.iterdir()):
            old = path / new.name
            # A later release may write more columns or other words. A file that is as it was written stays.
            is_unchanged = new.name in info.get("files", ()) and is_whole(path, new.name, info)
            if is_unchanged or (old.exists() and filecmp.cmp(old, new, shallow=False)):
                new.unlink()
            elif not old.exists() or new.read_bytes().startswith(old.read_bytes()):
                notify(f"{old} was cut or missing, and is written again.")
        checksums = {new.name: size_and_checksum(new) for new in staging.iterdir()}
    if "files" in info and info["files"] | checksums != info["files"]:
        with atomic_directory(path, replacing) as staging:
            write_json(staging / "run.json", info | {"files": info["files"] | checksums})


def _write_text(run: SavedRun, folder: Path) -> None:
    """Write a run's CSV files and its config.yaml, all from what results.h5 holds."""
    _write_config(folder, run.config)
    write_csv(folder / "stimuli.csv", [run.stimuli])
    for name in run.table_names:
        if len(table := run.exact_table(name)):
            write_csv(folder / f"{name}.csv", [table])
    Report.of_runs([run], PlotOptions(run.config["band"])).write_text(folder)
    for measure in map(make_measure, run.measures):
        for name in measure.derived_tables:
            if (parts := measure.derive_table(name, run)) is not None:
                write_csv(folder / f"{name}.csv", parts)


def _write_config(folder: Path, config: Mapping[str, Any]) -> None:
    """Write the options that repeat the run as config.yaml."""
    plain = json.loads(json.dumps(config, default=str))
    text = yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, default_flow_style=None)
    (folder / "config.yaml").write_text(text, encoding="utf-8")


def _write_h5(path: Path, plan: RunPlan, folder: JobFolder, done: Executed, earlier: SavedRun | None) -> None:
    """Finish every measure, and write results.h5. Each listed measure gets its tables, empty if it was not taken."""
    tables: TableParts = {
        name: [table_of_rows([], columns)]
        for measure in map(make_measure, MEASURES)
        for name, columns in measure.tables.items()
    }
    # A Python file and no chunk cache make a full disk an ordinary OSError. HDF5 crashes if it cannot flush a cache.
    with path.open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file["config"] = json.dumps(plan.config, default=str)
        _write_stimuli(file, plan, done.pixels.stimuli.columns)
        pictured = list(earlier.icons()) if earlier else []
        written: dict[int, Any] = {}  # an array that several models share is stored once, and linked
        for number, model in enumerate(plan.models):
            group = file.create_group(f"models/{number}")
            pictured += _finish(model, plan.passes(model, folder), group, tables, earlier)
            for name, array in done.model_arrays.get(model.info.label, {}).items():
                group[name] = written.get(id(array), array)
                written[id(array)] = group[name]
        for name, parts in tables.items():
            write_table(file.create_group(f"tables/{name}"), stacked(parts))
        _write_previews(file, done.pixels.complete_previews(pictured))


def _write_stimuli(file: Any, plan: RunPlan, users_columns: Mapping[str, Mapping[str, Any]]) -> None:
    """Write the images' ids and categories, and their further columns: the user's, and then the measures'."""
    design = plan.design
    for name, texts in (("ids", design.ids), ("categories", design.categories)):
        file.create_dataset(name, data=np.array(texts, object), dtype=h5py.string_dtype())
    file["category_of_image"] = design.codes if design.categories else np.full(len(design.ids), -1)
    columns = {name: [by_id[image] for image in design.ids] for name, by_id in users_columns.items()}
    for measure in plan.models[0].measures.values():
        columns |= measure.stimulus_columns(design)
    file["columns"] = json.dumps(columns)


def _write_previews(file: Any, previews: Previews) -> None:
    """Write the small pictures of the images into results.h5, so that figures need no stimuli later."""
    for row, thumbnail in previews.thumbnails.items():
        file.create_dataset(f"thumbnails/{row}", data=thumbnail, compression="gzip", compression_opts=1)
    rows, icons = zip(*sorted(previews.icons.items()), strict=True)
    data = np.frombuffer(b"".join(icons), np.uint8)
    file.create_group("icons").update(rows=rows, ends=np.cumsum([len(icon) for icon in icons]), bytes=data)


def _finish(
    model: ModelPlan, store: PassStore, model_group: Any, tables: TableParts, earlier: SavedRun | None
) -> list[int]:
    """Finish every measure of one model, a layer at a time, and add its rows to the tables.

    Returns:
        The rows of the images that the model's report shows.
    """
    model_group["info"] = json.dumps(asdict(model.info))
    label = model.info.label
    layers_by_notice = defaultdict(list)
    pictured = {}
    numbers = {layer.name: number for number, layer in enumerate(model.info.all_layers)}
    for features, layer in itertools.product((*KINDS, ""), model.layers):
        arrays: Arrays = earlier.arrays_of(label, features, layer.name) if earlier else {}
        for name, finished in _finish_layer(model, store, layer, features, earlier, arrays):
            arrays |= finished.arrays
            pictured[name, features, model.measures[name].pictures_every_layer and layer.name] = finished.pictured
            layers_by_notice[features, finished.notice].append(layer.name)
            for table, rows in model.measures[name].named_tables(finished, label, layer, features).items():
                tables[table].append(rows)
            del finished  # or this layer's matrix would stay while the next one's is read
        if arrays:
            group = model_group.create_group(f"{features or 'maps'}/{numbers[layer.name]}")
            group.attrs.update(model=label, features=features, layer=layer.name)
            group.attrs["n_features"] = layer.widths[features or "raw"]
            group.update(arrays)
    for (features, notice), layers in layers_by_notice.items():
        if notice:
            where = f"{features} features" if features else "maps"
            notify(f"{label}, {where} of {some(dict.fromkeys(layers), 60)}: {notice}")
    return [int(row) for rows in pictured.values() for row in rows]


def _finish_layer(
    model: ModelPlan, store: PassStore, layer: Layer, features: str, earlier: SavedRun | None, arrays: Arrays
) -> Iterator[tuple[str, Finished]]:
    """Yield the name and the result of each measure of one layer. Those that are derived from another come last.

    `arrays` are those of the layer so far, beginning with any from the `earlier` run that this one extends.
    """
    design = model.design
    targets = [target for target in model.targets if (target.layer, target.features) == (layer, features)]
    for target in sorted(targets, key=lambda target: bool(model.measures[target.measure].derived_from(design))):
        measure = model.measures[target.measure]
        if measure.derived_from(design):
            yield target.measure, measure.finish(dict(arrays), layer, features, design)
            continue
        kept = Finished()
        if earlier and (target in model.kept or (measure.sees_views and model.earlier_views)):
            kept = replace(kept_tables(earlier, measure, model.info.label, layer.name, features), arrays=dict(arrays))
        if target in model.kept:
            yield target.measure, kept
            continue
        states = store.merged(target.measure, layer.name, features, measure.width(layer, features))
        finished = measure.finish(states, layer, features, design)
        yield target.measure, measure.after_earlier_views(kept, finished) if kept.tables else finished
