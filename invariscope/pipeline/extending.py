"""What `run --extend` keeps of a finished run, and how those results join the new ones."""

from dataclasses import replace

import numpy as np

from invariscope.errors import InputError, some
from invariscope.measures.base import Finished, Measure
from invariscope.pipeline.selection import Model
from invariscope.store.identity import Identity, changed_stimuli, conflicts, results_in
from invariscope.store.saved import SavedRun


def check_extends(stored: Identity, wanted: Identity) -> None:
    """Refuse an extension under which the finished run's results would change, or be lost."""
    if changes := changed_stimuli(stored, wanted):
        raise InputError(
            f"--extend: these stimuli differ from the run's, in {'; '.join(changes)}. Every matrix and mean of a run "
            "is over all of its images, and their features were not kept.\n"
            "Other images need a new run, in another --out."
        )
    if changes := conflicts(stored, wanted):
        raise InputError(
            f"--extend would change the run's own numbers. It differs in: {'; '.join(changes[:4])}.\n"
            "Leave those options out, give a changed model a new --label, or start a new run in another --out."
        )
    if lost := set(results_in(stored)) - set(results_in(wanted)):
        raise InputError(
            f"--extend would drop the run's results for {some(sorted({result.model for result in lost}))}.\n"
            "Leave out the options that change which of their layers are measured, or what those models are called."
        )


def with_kept(model: Model, stored: Identity) -> Model:
    """Note which of a model's targets the finished run already has, and leave it only the views that are new."""
    views = [list(view[:2]) for view in model.design.views]
    entries = stored["results"].get(model.info.label, {})
    seen = {
        target: entries[target.measure]["views"]
        for target in model.targets
        if [target.layer.name, target.features] in entries.get(target.measure, {}).get("targets", ())
    }
    kept = {target for target in seen if not model.measures[target.measure].sees_views or seen[target] == views}
    # One pass shows the same views to all measures, so the earlier ones are skipped only if none of them needs those.
    open_targets = [each for each in model.targets if model.measures[each.measure].sees_views and each not in kept]
    counts = {len(seen.get(target, ())) for target in open_targets}
    n_earlier = counts.pop() if len(counts) == 1 else 0
    if any(seen.get(target, []) != views[:n_earlier] for target in open_targets):
        n_earlier = 0
    design = replace(model.design, views=model.design.views[n_earlier:])
    return replace(model, kept=frozenset(kept), earlier_views=model.design.views[:n_earlier], design=design)


def kept_tables(earlier: SavedRun, measure: Measure, label: str, layer: str, features: str) -> Finished:
    """Read one layer's rows of a measure's tables from the finished run. A column that it lacks is empty."""
    tables = {}
    for name, columns in measure.tables.items():
        table = earlier.exact_table(name)
        for column, value in {"model": label, "layer": layer, "features": features}.items():
            table = table[table[column] == value] if column in table else table
        empty = np.full(len(table), None)
        tables[name] = {column: table[column].to_numpy() if column in table else empty for column in columns}
    return Finished(tables)
