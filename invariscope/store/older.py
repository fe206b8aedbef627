"""How earlier formats of runs and analyses differ from today's. They are translated as they are read, and left so."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pandas as pd

from invariscope.io.frames import exact_table, table_of_rows
from invariscope.stats.invariance import RELATIVE_COLUMNS, relative_cells
from invariscope.store.identity import KEY_WORDS, Identity
from invariscope.store.packing import read_packed
from invariscope.store.records import Key

# Format 2 saved each table's columns with it.
_FORMAT_1_COLUMNS = {
    "invariance": "model features layer depth mean sem ci_low ci_high n_images n_categories",
    "variance": "model layer depth variance",
}
_TEXT_COLUMNS = (
    "model model_a model_b against layer layer_a layer_b best_layer against_layer group by subject unit id fold label "
    "predicted"
)


def tables_of_analysis(folder: Path) -> dict[str, pd.DataFrame]:
    """Read the tables of an analysis of format 1. They lie among its charts or, if it has none, only in CSV files."""
    if (charts := folder / "charts.json.gz").exists():
        return dict(read_packed(charts, lambda kind, fields: fields)["tables"])
    texts = dict.fromkeys(_TEXT_COLUMNS.split(), str)
    return {path.stem: pd.read_csv(path, converters=texts) for path in folder.glob("*.csv")}


def json_table(name: str, dataset: Any) -> pd.DataFrame:
    """Read a table that was saved as one JSON list of rows."""
    columns = json.loads(dataset.attrs["columns"]) if "columns" in dataset.attrs else _FORMAT_1_COLUMNS[name].split()
    rows = json.loads(dataset[()])
    return exact_table({column: [row[position] for row in rows] for position, column in enumerate(columns)})


def with_relative(invariance: pd.DataFrame, group: Callable[[Key], AbstractContextManager[Any]]) -> pd.DataFrame:
    """Add the relative invariance, which formats 1 to 3 lack, from the K×K matrix in each layer's `group`."""
    rows = []
    for key in invariance[list(Key._fields)].itertuples(index=False):
        with group(Key(*key)) as arrays:
            means = arrays["category_correlation"][()]
            sizes = arrays["category_size"][()]
            rows.append(relative_cells(means, sizes))
    return pd.concat([invariance, table_of_rows(rows, RELATIVE_COLUMNS)], axis=1)


def model_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """Give a model's saved record the fields of today's `ModelInfo`."""
    layers = [{name: value for name, value in layer.items() if name != "has_variance"} for layer in saved["layers"]]
    return {"is_pixel_baseline": saved["network"] == "pixels", "extra_layers": []} | saved | {"layers": layers}


def is_older_identity(identity: Identity) -> bool:
    """Say whether an identity is one that format 1 or 2 wrote, as one record for the whole run."""
    return "the format" in identity or {"labels", "listing"} <= identity.keys()


def with_three_keys(saved: Identity, wanted: Identity, digest_of_used: Callable[[str], str]) -> Identity:
    """Translate an older identity, so that it can be compared with the wanted one.

    Args:
        saved: the identity in the run's run.json.
        wanted: supplies what older formats did not say: which measures a layer allows, and the further columns.
        digest_of_used: digests the weights of the wanted model with that label up to its last layer, as older formats
            did. If that digest is the saved one, the weights count as the same.
    """
    if "the format" in saved:
        saved = _from_format_1(saved) | {key: wanted["stimuli"][key] for key in wanted["stimuli"].keys() & {"columns"}}
    models = {}
    results = {}
    wanted_measures = {measure for measures in wanted["results"].values() for measure in measures}
    for label, model in saved["models"].items():
        models[label] = {key: model[key] for key in ("size", "weights", "preprocessing", "fit", "token_norm")}
        if label in wanted["models"] and digest_of_used(label) == model["weights"]:
            models[label]["weights"] = wanted["models"][label]["weights"]
        models[label]["layers"] = {
            name: {"depth": depth, "point": point, "layout": layout, "fingerprint": model["fingerprint"][name]}
            for (name, depth, point), layout in zip(model["layers"], model["layout"], strict=True)
        }
        results[label] = _results(saved, model, wanted["results"].get(label, {}), wanted_measures)
    stimuli = {key: saved[key] for key in ("content", "listing", "columns", "deep") if key in saved}
    return {"stimuli": stimuli, "models": models, "results": results}


def _results(saved: Identity, model: Identity, wanted: Identity, wanted_measures: set[str]) -> dict[str, Any]:
    """Work out one model's results from its layers and features, and from the run's measures.

    Which pairs of these had a result was not saved, and is taken from the `wanted` results. A measure, a layer or a
    kind of features that is not wanted gets one stand-in, which is enough to show the difference.
    """
    layers = [name for name, _, _ in model["layers"]]
    kinds = dict.fromkeys(saved["measures"], ("", *model["features"]))
    if "correlation" in kinds:
        kinds["dimension"] = kinds["correlation"]
    if "save_features" in saved:
        kinds["features"] = tuple(saved["save_features"])
    wanted_targets = [target for entry in wanted.values() for target in entry["targets"]]
    unwanted = [[layer, ""] for layer in layers if layer not in {name for name, _ in wanted_targets}]
    unwanted += [[layers[0], kind] for kind in model["features"] if kind not in {kind for _, kind in wanted_targets}]
    results = {}
    for measure, own_kinds in kinds.items():
        settings = {f"--{name}": saved[name] for name in ("nan", "precision", "seed")}
        views = model["transforms"] if measure == "tolerance" else []
        if views:
            settings |= {"--fill": model["fill"], "transforms' fingerprint": model["transforms' fingerprint"]}
        candidates = wanted[measure]["targets"] if measure in wanted else []
        targets = [[layer, kind] for layer, kind in candidates if layer in layers and kind in own_kinds]
        if measure not in wanted_measures:
            targets = [[layers[0], ""]]
        results[measure] = {"settings": settings, "targets": targets + unwanted, "views": views}
    return results


def _from_format_1(saved: Identity) -> dict[str, Any]:
    """Give an identity of format 1, whose keys were the words of its messages, the keys of format 2."""
    words = {"listing": KEY_WORDS["listing"], "content": KEY_WORDS["content"]}
    words |= {name: f"--{name}" for name in ("measures", "nan", "precision", "seed")}
    model_keys = (
        "size",
        "weights",
        "preprocessing",
        "fit",
        "token_norm",
        "layers",
        "layout",
        "features",
        "fingerprint",
    )
    models = {
        label: {key: saved[f"{label}'s {KEY_WORDS.get(key, key)}"] for key in model_keys}
        for label in saved["the models"]
    }
    return {key: saved[text] for key, text in words.items()} | {"models": models}
