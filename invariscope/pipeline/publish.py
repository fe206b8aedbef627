"""From the passes' partial sums to a finished run, and only then to its figures."""

import json
import time
from collections import defaultdict
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from lightning.fabric.plugins.environments import LightningEnvironment

from invariscope.callbacks.figures import FigureCallback, Replay, loggers_in
from invariscope.callbacks.process import Interruptible
from invariscope.distributed.world import World, quiet_trainer
from invariscope.errors import brief, notify, some
from invariscope.io.files import filling, write_frames, write_table
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import ModelPlan, RunPlan
from invariscope.report.runs import write_run_page
from invariscope.store.folder import RunFolder
from invariscope.store.passes import PassStore
from invariscope.store.records import FORMAT_VERSION, KINDS, Arrays, Gallery
from invariscope.store.saved import SavedRun

Tables = dict[str, list[tuple[Any, ...]]]


def publish(
    plan: RunPlan, inputs: Inputs, world: World, folder: RunFolder, peaks: list[int], notices: list[str]
) -> None:
    """Write the numbers. The run is finished when this returns."""
    with folder.publishing() as staging:
        tables = _write_h5(staging / "results.h5", plan, folder, provenance.gallery_of(inputs.stimuli))
        info = {
            "format_version": FORMAT_VERSION,
            "versions": provenance.versions(),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - plan.started, 2),
            "accelerator": world.accelerator,
            "devices": len(world.indices),
            "num_nodes": world.nodes,
            "world_size": len(peaks),
            "peak_memory_bytes": peaks,
            "stimuli": {"digest": plan.digests["content"], "synthetic": inputs.stimuli.synthetic},
            "models": [provenance.record_of(model, inputs.settings) for model in plan.models],
            "plan": {model.info.label: budget.figures_of(model.work, model.plan) for model in plan.models},
            "notices": notices,
            "identity": plan.identity,
        }
        folder.describe(plan.config, info)
        run = SavedRun(staging)
        write_frames(staging / "stimuli.csv", [run.stimuli])
        for name in plan.design.measures:
            if tables.get(name):
                write_table(staging / f"{name}.csv", _columns(name), tables[name])
            for other, frames in MEASURES[name].more_tables(run):
                write_frames(staging / f"{other}.csv", frames)
        folder.describe(plan.config, info)  # again, with every notice


def draw(path: Path, band: str) -> None:
    """The figures, logs and page of a finished run. It stays finished whatever happens here."""
    try:
        run = SavedRun(path)
        with filling(path) as staging:
            callbacks = [Interruptible(), FigureCallback(run, band=band)]
            hardware = {"accelerator": "cpu", "devices": 1, "plugins": [LightningEnvironment()]}
            trainer = quiet_trainer(**hardware, logger=loggers_in(staging), callbacks=callbacks)
            trainer.test(Replay(run), dataloaders=range(len(run.models)), verbose=False)
            write_run_page([run], staging, band, path.name)
    except Exception as error:
        notify(
            f"The numbers are saved, and the figures failed ({brief(error)}). To try again: invariscope report {path}"
        )


def _columns(name: str) -> list[str]:
    return ["model", *["features"] * MEASURES[name].of_features, "layer", "depth", *MEASURES[name].columns]


def _write_h5(path: Path, plan: RunPlan, folder: RunFolder, gallery: Gallery) -> Tables:
    design = plan.design
    tables: Tables = {name: [] for name, measure in MEASURES.items() if measure.columns}
    # A Python file and no chunk cache make a full disk an ordinary OSError. HDF5 crashes if it cannot flush a cache.
    with path.open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, texts in (("ids", design.ids), ("categories", design.categories)):
            file.create_dataset(name, data=np.array(texts, object), dtype=h5py.string_dtype())
        file["category_of_image"] = design.codes if design.categories else np.full(len(design.ids), -1)
        for row, thumbnail in gallery.items():
            file.create_dataset(f"thumbnails/{row}", data=thumbnail, compression="gzip")
        for number, model in enumerate(plan.models):
            _finish(model, design, folder.passes(model.position), file.create_group(f"models/{number}"), tables)
        for name, rows in tables.items():
            file.create_dataset(f"tables/{name}", data=json.dumps(rows)).attrs["columns"] = json.dumps(_columns(name))
    return tables


def _finish(model: ModelPlan, design: Design, store: PassStore, into: Any, tables: Tables) -> None:
    """Finish every measure of one model, with one layer's arrays in memory at a time."""
    into["info"] = json.dumps(asdict(model.info))
    label, troubles = model.info.label, defaultdict(list)
    for features in (*KINDS, ""):
        for number, layer in enumerate(model.layers):
            names = [target.measure for target in model.targets if target[1:] == (layer, features)]
            arrays: Arrays = {}
            for name in sorted(names, key=lambda name: bool(MEASURES[name].rides_on(design))):
                measure, width = MEASURES[name], MEASURES[name].width(layer, features)
                sums = arrays if measure.rides_on(design) else store.total(name, layer.name, features, width)
                finished = measure.finish(sums, design)
                arrays |= finished.arrays
                troubles[features, finished.trouble].append(layer.name)
                for row in finished.rows:
                    tables[name].append((label, *filter(None, [features]), layer.name, layer.depth, *row))
            if arrays:
                group = into.create_group(f"{features or 'maps'}/{number}")
                group.attrs.update(model=label, features=features, layer=layer.name)
                group.attrs["n_features"] = layer.widths[features or "raw"]
                group.update(arrays)
    for (features, trouble), layers in troubles.items():
        if trouble:
            notify(f"{label}, {features + ' features' if features else 'maps'} of {some(layers, 60)}: {trouble}")
