"""From the passes' partial sums to results.h5 and the tables, one matrix in memory at a time."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from invariscope.errors import notify, some
from invariscope.results import statistics
from invariscope.results.files import write_table
from invariscope.results.progress import PassStore
from invariscope.results.reader import COLUMNS, pair_rows
from invariscope.results.records import FORMAT_VERSION, Floats, Gallery, Integers, Key, ModelInfo

MAX_PAIR_CATEGORIES = 200


@dataclass(frozen=True)
class Listing:
    """The stimuli, in the order of the matrices' rows."""

    ids: Sequence[str]
    categories: Sequence[str]
    codes: Integers
    gallery: Gallery


def write_results(
    folder: Path, listing: Listing, models: Sequence[tuple[ModelInfo, PassStore]], measures: Sequence[str], omit: bool
) -> None:
    invariance: list[tuple[Any, ...]] = []
    variance: list[tuple[Any, ...]] = []
    # A Python file and no chunk cache make a full disk an ordinary OSError. HDF5 crashes if it cannot flush a cache.
    with (folder / "results.h5").open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
        _write_listing(file, listing)
        stored: dict[Key, Any] = {}
        for position, (model, store) in enumerate(models):
            file[f"models/{position}/info"] = json.dumps(asdict(model))
            for kind in model.kinds:
                undefined: dict[tuple[int, ...], list[str]] = {}
                for layer in model.layers_with(kind):
                    key = Key(model.label, kind, layer.name)
                    group = stored[key] = file.create_group(f"models/{position}/{kind}/{model.layers.index(layer)}")
                    group.attrs.update(key._asdict() | {"n_features": layer.widths[kind]})
                    valid = _write_matrices(
                        group, store.total(layer.name, kind, layer.widths[kind]), listing, measures, omit
                    )
                    undefined.setdefault(tuple(np.flatnonzero(~valid)), []).append(layer.name)
                    if "invariance" in measures:
                        invariance.append((*key, layer.depth, *_summary(group)))
                _warn(model.label, kind, undefined, listing.ids, omit)
            own = [
                (model.label, layer.name, layer.depth, store.variance(layer.name))
                for layer in model.layers
                if layer.has_variance
            ]
            if lost := [name for _, name, _, value in own if not np.isfinite(value)]:
                notify(f"{model.label}: the variance is undefined where activations are not finite: {some(lost)}.")
            variance += own
        file["tables/invariance"], file["tables/variance"] = json.dumps(invariance), json.dumps(variance)
        if invariance and len(listing.categories) > MAX_PAIR_CATEGORIES:
            notify(
                f"pairs.csv is left out past {MAX_PAIR_CATEGORIES} categories. results.h5 has the category matrices."
            )
        elif invariance:
            write_table(folder / "pairs.csv", COLUMNS["pairs"], _pairs(stored, listing.categories))
    for name, rows in (("invariance", invariance), ("variance", variance)):
        if rows:
            write_table(folder / f"{name}.csv", COLUMNS[name], rows)
    labels = (listing.categories[code] if listing.categories else None for code in listing.codes)
    write_table(folder / "stimuli.csv", COLUMNS["stimuli"], zip(listing.ids, labels, strict=True))


def _write_listing(file: Any, listing: Listing) -> None:
    file.attrs["format_version"] = FORMAT_VERSION
    file.create_dataset("ids", data=list(listing.ids), dtype=h5py.string_dtype())
    file.create_dataset("categories", data=np.array(listing.categories, object), dtype=h5py.string_dtype())
    file["category_of_image"] = listing.codes if listing.categories else np.full(len(listing.ids), -1)
    for row, thumbnail in listing.gallery.items():
        file.create_dataset(f"thumbnails/{row}", data=thumbnail, compression="gzip")


def _write_matrices(
    group: Any, total: tuple[Floats, Floats, Floats], listing: Listing, measures: Sequence[str], omit: bool
) -> np.typing.NDArray[np.bool]:
    """Returns which images have a correlation."""
    products, mean, norm = total
    valid, count = np.isfinite(norm), len(listing.categories)
    if "correlation" in measures:
        length = np.sqrt(np.diagonal(products))
        for row, own in zip(products, length, strict=True):  # one product, so that R stays exactly symmetric
            row /= own * length
        np.fill_diagonal(products.clip(-1, 1, out=products), np.where(valid, 1, np.nan))
        group["correlation"], group["image_mean"], group["image_norm"] = products, mean, norm
        products = statistics.block_sums(products, np.where(valid, listing.codes, -1), count) if count else products
    if count:
        sizes = np.bincount(listing.codes[valid], minlength=count)
        matrix = statistics.category_matrix(products, sizes).clip(-1, 1, out=products)
        if not omit:
            spoiled = listing.codes[~valid]
            matrix[spoiled] = matrix[:, spoiled] = np.nan
            sizes = np.bincount(listing.codes, minlength=count)
        group["category_correlation"], group["category_size"] = matrix, sizes
    return valid


def _summary(group: Any) -> tuple[Any, ...]:
    sizes = group["category_size"][()]
    used = sizes > 1
    pairs = statistics.pair_invariance(group["category_correlation"][()][np.ix_(used, used)])
    return *statistics.summarise(pairs), int(sizes[used].sum()), int(used.sum())


def _pairs(stored: dict[Key, Any], categories: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for key, group in stored.items():
        yield from pair_rows(key, group, categories)


def _warn(label: str, kind: str, undefined: dict[tuple[int, ...], list[str]], ids: Sequence[str], omit: bool) -> None:
    outcome = "They are left out there." if omit else "Values that include them are NaN; --nan omit leaves them out."
    for rows, layers in undefined.items():
        if rows:
            notify(
                f"{label}, {kind} features of {some(layers, 60)}: "
                f"no correlation for {some((ids[row] for row in rows), 20)}, "
                f"whose features are all equal or not finite. {outcome}"
            )
