"""Paired differences from a model or from a layer, as `--against` and `--against-layer` ask for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, nearest, notify, some
from invariscope.io.names import composed
from invariscope.report.styles import short
from invariscope.representations.models import MeasuredModel, untrained_copies
from invariscope.scores.descriptions import Reference, ScoreAxis, ScoreTable
from invariscope.scores.ranking import AGAINST_COLUMNS, against_cells
from invariscope.scores.scores import Scores, best_key
from invariscope.stats.estimates import Estimate
from invariscope.store.records import Key

NO_DIFFERENCE = Reference("No difference", 0)


def against_in_words(options: AnalysisOptions) -> str:
    """Say what is subtracted, such as `the best layer of vit`. The text is empty if nothing is."""
    layer = "the best layer" if options.against_layer == "best" else options.against_layer
    return " of ".join(filter(None, [layer, options.against]))


def difference_table(title: str, of: str = "", axes: Sequence[ScoreAxis] = ()) -> ScoreTable:
    """Describe the table of paired differences between the scores of the table `of`, which have these axes."""
    own_columns = [column for axis in axes for column in axis.columns]
    name = f"{of}_differences" if own_columns else "differences"
    return ScoreTable(
        name,
        title,
        "The two scores of each difference are paired on the same images.",
        columns=(*Key._fields, *(own_columns or ["group"]), *AGAINST_COLUMNS),
        value="difference",
        figure=name.replace("_", "-"),
    )


def differences_of(scores: Scores, models: Sequence[MeasuredModel], options: AnalysisOptions) -> Scores:
    """Subtract from each layer's estimate in one slice that of the layer that the options set it against."""
    estimates = {}
    cells = {}
    n_copies = 1
    by_label = {model.label: model for model in models}
    scored = {key.model for key in scores.keys}
    # A baseline whose distances are given has no invariance, for one.
    is_absent = any(
        model.baseline and composed(label) == options.against
        for label, model in by_label.items()
        if label not in scored
    )
    for key, partner in ({} if is_absent else partners(scores.signed_scores, models, options)).items():
        copies = [partner._replace(model=each.label) for each in untrained_copies(by_label[partner.model], models)]
        if key.model == partner.model or not options.against:
            copies = [partner]
        elif key.model in (each.model for each in copies):
            continue
        of_copies = [scores.estimates[each] for each in copies if each in scores.estimates]
        n_copies = max(n_copies, len(of_copies))
        difference = scores.estimates[key].minus(Estimate.of_control(of_copies, is_single=True))
        if np.isnan(difference.value):
            notify(f"No difference for {key}: a value is undefined.")
        else:
            estimates[key] = difference
            cells[key] = against_cells(partner)
            cells[key] |= {column: scores.cells[key][column] for axis in scores.axes for column in axis.columns}
    subtracted = against_in_words(options)
    if n_copies > 1:
        subtracted += f", averaged over {n_copies} untrained copies"
    title = f"{scores.statistic.title}: difference from {short(subtracted, 64)}"
    return Scores.of(
        difference_table(title, scores.table.name, scores.axes),
        scores.statistic.of_difference(),
        estimates,
        replace(scores.caption, references=[NO_DIFFERENCE], notes=(), subtracted=f"that of {subtracted}"),
        at=scores.labels,
        cells=cells,
    )


def partners(
    signed_scores: Mapping[Key, float], models: Sequence[MeasuredModel], options: AnalysisOptions
) -> dict[Key, Key]:
    """Find for each layer the one that it is set against. Refuse names that give no layer a partner.

    A partner has the same kind of features, and the same name unless `--against-layer` names one. If the other model
    has just one layer with one kind of features, as `pixels` has, that is the partner of all.
    """
    by_label = {model.label: model for model in models}
    layer = options.against_layer
    against = next((label for label in by_label if composed(label) == options.against), options.against)
    if against is not None and against not in by_label:
        raise InputError(f"--against: these runs have no model {against!r}. {nearest(against, by_label)}")
    found = {}
    for label in by_label:
        if not (layer or (against and label != against)):
            continue
        candidates = _candidates(signed_scores, against or label, layer)
        is_one_layer = bool(layer) or len(by_label[against or label].info.layers) == 1
        for key in signed_scores:
            if key.model != label:
                continue
            named = [other for other in candidates if is_one_layer or other.layer == key.layer]
            if not (is_one_layer and len(named) == 1):
                named = [other for other in named if other.features == key.features]
            if named and named[0] != key:
                found[key] = named[0]
    if layer and not found:
        known = dict.fromkeys(key.layer for key in signed_scores if key.model == (against or key.model))
        raise InputError(
            f"--against-layer: there is no layer {layer!r} with others to set against it. "
            f"{nearest(layer, ['best', *known])}"
        )
    if against and not found:
        raise InputError(
            f"--against: no other model has a layer and features of the same name as {against}'s. Name one of "
            "its layers too, such as --against-layer best."
        )
    if alone := [key for key in signed_scores if against and key.model != against and key not in found]:
        notify(f"{against} has no counterpart for: {some(alone)}.")
    return found


def _candidates(signed_scores: Mapping[Key, float], model: str, layer: str | None) -> list[Key]:
    """List the layers of one model that others may be set against: all, those of one name, or the best."""
    of_model = [key for key in signed_scores if key.model == model]
    named = [key for key in of_model if layer in (None, key.layer)]
    if layer != "best" or named:
        return named
    notify(
        "--against-layer best picks the best layer on these same data, which biases it upward. So the others seem to "
        "fall further short than they would on new data."
    )
    best = best_key(signed_scores, model)
    return [best] if best else []
