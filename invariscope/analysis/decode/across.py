"""`decode --across`: a read-out is trained at each level of a variation, and tested at each other level."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from invariscope.analysis.base import Findings, TableReader
from invariscope.analysis.brain_words import AREA, values_of
from invariscope.analysis.decode.areas import DecodedAreas, accuracy_cells, area_findings, key_of
from invariscope.analysis.decode.tasks import ACCURACY, TABLE, DecodeOptions, DecodingTask, read_out_everything
from invariscope.analysis.holding_out import HoldOut, generalises_over, references_for, sources_of
from invariscope.analysis.variations import Variation
from invariscope.errors import InputError, notify, some
from invariscope.io.frames import Row
from invariscope.report.answers import number, place
from invariscope.report.charts import ChartChoice, ColourScale, Figure, HeatMap, MapAxis, PageSection
from invariscope.report.curves import Models, chart_choice_of
from invariscope.report.styles import SHARES, with_caveats
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import AreaScore, area_in_words
from invariscope.scores.descriptions import LABELLING, Caption, Reference
from invariscope.scores.ranking import by_halves_in_words, held_out_by_halves
from invariscope.scores.scores import Scores, best_key
from invariscope.stats import influence, ridge
from invariscope.stats.accuracy import mean_accuracy, mean_over_tests
from invariscope.stats.arrays import Integers
from invariscope.stats.choosing import halves, on_halves_from_jackknife
from invariscope.stats.estimates import Estimate
from invariscope.stats.splits import Split, can_leave_out_sources
from invariscope.store.records import BRAIN, WHOLE, Key

_CELLS = "decoding_across"
_MOST_WRITTEN_LEVELS = 12


class _Grid:
    """One labelling's tasks, by the level that trains and the level that is tested."""

    def __init__(
        self, variation: Variation, layers: Representations, pictures: Integers, options: DecodeOptions
    ) -> None:
        self.variation = variation
        sources = sources_of(options.sources, layers, variation.images)
        pairs = list(itertools.permutations(range(len(variation.levels.names)), 2))
        made = {pair: _task(variation, *pair, pictures[variation.images], sources, options.seed) for pair in pairs}
        self.tasks = {pair: task for pair, task in made.items() if task}
        needs = f"two values of {variation.by} to train on, and one of those to test"
        apart = f"a value of {' or '.join(options.sources)}" if options.sources else "its picture"
        if not self.tasks:
            raise InputError(
                f"No two levels of {variation.across} have {needs}. An image does not train if a tested one shares "
                f"{apart}."
            )
        names = variation.levels.names
        if lacking := [f"{names[a]} to {names[b]}" for a, b in pairs if (a, b) not in self.tasks]:
            notify(f"These pairs of levels are left out, since they lack {needs}: {some(lacking)}.")
        if any(len(task.names) < len(variation.objects.names) for task in self.tasks.values()):
            notify(
                f"Where a level lacks a value of {variation.by}, the read-out that it trains is tested without that."
            )

    @property
    def cells(self) -> Row:
        """The cells that all rows of the mean over the tasks share."""
        tested = [task.held.images[task.held.split.folds >= 0] for task in self.tasks.values()]
        return {
            "chance": float(np.mean([task.chance for task in self.tasks.values()])),
            "n_images": len(np.unique(np.concatenate(tested))),
            "n_classes": len({name for task in self.tasks.values() for name in task.names}),
        }

    def mean(self, predictions: Sequence[Integers]) -> Estimate:
        """Average the accuracies of some predictions, of which there is one array for each task."""
        places = {name: position for position, name in enumerate(self.variation.objects.names)}
        shares = np.full((len(predictions), len(places)), np.nan)
        for row, task, predicted in zip(shares, self.tasks.values(), predictions, strict=True):
            for label in np.unique(task.labels[predicted >= 0]):
                row[places[task.names[label]]] = np.mean(predicted[(task.labels == label) & (predicted >= 0)] == label)
        return mean_over_tests(shares, self.cells["n_images"])

    def scores(self, seed: int) -> Scores:
        """Hand over each layer's mean accuracy. Each model's layer is chosen on half of the classes."""
        by, across = self.variation[:2]
        keys = next(iter(self.tasks.values())).predictions
        estimates = {key: self.mean([task.predictions[key] for task in self.tasks.values()]) for key in keys}
        masks = halves(np.zeros(len(self.variation.objects.names), int), seed)
        on_halves = {key: on_halves_from_jackknife(estimate, masks) for key, estimate in estimates.items()}
        caption = Caption(
            f"new {values_of([by])}",
            f"tells the values of {by} apart best at",
            [Reference("Chance", self.cells["chance"])],
            [f"The read-out was trained at each {across} and tested at each other, and the accuracies were averaged."],
            question=f"How well can {by} be read out of each model, across {across}?",
        )
        held_out = held_out_by_halves(estimates, on_halves, seed)
        return Scores.of(
            TABLE, ACCURACY, estimates, caption, at={LABELLING: by}, shared_cells=self.cells, held_out=held_out
        )

    def decoded_areas(self) -> DecodedAreas:
        """Average over the tasks in each subject that could do them all, and then over the subjects."""
        tasks = list(self.tasks.values())
        areas = []
        for area, fits in tasks[0].areas.items():
            whole = [subject for subject in fits if all(subject in task.areas.get(area, ()) for task in tasks)]
            means = {each: self.mean([task.areas[area][each].predictions for task in tasks]) for each in whole}
            if means:
                areas.append(AreaScore(area, means, mean_accuracy(list(means.values()))))
        if any(len(task.areas.get(each.area, ())) > len(each.by_subject) for task in tasks for each in areas) or any(
            len(task.areas) > len(areas) for task in tasks
        ):
            notify(
                f"A subject that lacks some pair of levels is left out of the mean, though {_CELLS}.csv has the others."
            )
        return DecodedAreas(self.variation.by, areas, tasks[0].areas, self.cells, values_of([self.variation.by]))

    def rows(self, layers: Representations) -> list[Row]:
        """List the rows of decoding_across.csv: the layers', and then the areas'."""
        names = self.variation.levels.names
        by_key: dict[Key, list[Row]] = {}
        for (trained, tested), task in self.tasks.items():
            of_areas = {
                key_of(area): mean_accuracy([fit.accuracy for fit in fits.values()])
                for area, fits in task.areas.items()
            }
            for key, estimate in (task.estimates | of_areas).items():
                whose = {**key._asdict(), "depth": layers.depths.get(key[::2]), "by": task.by}
                levels = {"across": self.variation.across, "train": names[trained], "test": names[tested]}
                cells = accuracy_cells(estimate.with_interval(0, 1))
                by_key.setdefault(key, []).append({**whose, **levels, **cells, "chance": task.chance})
        return [row for rows in by_key.values() for row in rows]


def _task(
    variation: Variation, trained: int, tested: int, pictures: Integers, sources: Integers, seed: int
) -> DecodingTask | None:
    """Set up what `--test` would for just two levels, without the classes that cannot be learnt. None if too few can.

    `pictures` and `sources` cover the variation's images.
    """
    objects, levels = variation.objects.codes, variation.levels.codes
    rows = np.flatnonzero((levels == trained) | (levels == tested))

    def split_of(rows: Integers) -> Split:
        return Split.of(np.where(levels[rows] == tested, 0, -1), pictures[rows], seed, objects[rows], sources[rows])

    learnt = np.unique(objects[rows][split_of(rows).sides(0)[1]])
    rows = rows[np.isin(objects[rows], learnt)]
    if len(learnt) < 2 or tested not in levels[rows]:
        return None
    split = split_of(rows)
    if not can_leave_out_sources(split.sources[split.sides(0)[1]]):
        return None
    held = HoldOut(variation.images[rows], split, ["test", "train"], "")
    return DecodingTask.of(variation.by, *variation.objects.among(rows), held)


def decode_across(
    layers: Representations, brain: BrainData | None, pictures: Integers, options: DecodeOptions
) -> Findings:
    """Train at each level and test at each other. decoding.csv gets the mean over all those tests."""
    assert options.across
    if options.test or "folds" in options.model_fields_set:
        flag = "--test" if options.test else "--folds"
        raise InputError(f"--across and {flag} each say what is held out. Leave out one of them.")
    variations = [
        Variation.of(layers.labellings, by, options.across, np.flatnonzero(pictures >= 0)) for by in options.by
    ]
    grids = [_Grid(variation, layers, pictures, options) for variation in variations]
    read_out_everything(layers, brain, [task for grid in grids for task in grid.tasks.values()], options)
    slices = [grid.scores(options.seed) for grid in grids] if layers.models else []
    classes = values_of(options.by)
    statistics = [
        f"The 95% interval of the mean over all pairs of levels came from a jackknife over the {classes}, and was at "
        "least as wide as Wilson's for the tested images.",
        influence.METHODS.replace("intervals", "intervals of the single pairs").format(cases=generalises_over(options))
        + ". Those intervals had the form of Wilson's.",
        *(by_halves_in_words(classes, "mean accuracy") if any(each.has_choice for each in slices) else []),
    ]
    apart = f" No image trained that shared its {' or its '.join(options.sources)} with a tested one."
    return Findings(
        [Scores.stack(slices)] if slices else [],
        tables={_CELLS: [row for grid in grids for row in grid.rows(layers)]},
        sections=partial(_maps, variations, slices, layers.models),
        methods=[
            f"The read-out was trained on the images at each level of {options.across}, and tested on those at each "
            f"other level.{apart if options.sources else ''}",
            ridge.METHODS,
        ],
        statistics_methods=statistics,
        citations=references_for(options),
    ).then(area_findings([grid.decoded_areas() for grid in grids], layers.models, options))


def _maps(
    variations: Sequence[Variation], slices: Sequence[Scores], models: Models, read_table: TableReader
) -> list[PageSection]:
    """Chart the best layer of each model and kind of features, and then each brain area."""
    table = read_table(_CELLS)
    note = "A row is the level that trained the read-out, and a column the level that tested it."
    layer_choices = []
    layer_figures = []
    area_choices = []
    area_figures = []
    for position, variation in enumerate(variations):
        when: Mapping[str, Sequence[str]] = {LABELLING.title: [variation.by]} if len(variations) > 1 else {}
        by_key = dict(iter(table[table["by"] == variation.by].groupby(list(Key._fields), sort=False)))
        stem = f"decoding-across-{variation.by}" if len(variations) > 1 else "decoding-across"
        for model, kind in [(each, kind) for each in models for kind in each.info.kinds]:
            signed_scores = {
                key: value for key, value in slices[position].signed_scores.items() if key.features == kind
            }
            if key := best_key(signed_scores, model.label):
                chart = _map(by_key.pop(key), variation)
                layer_choices.append(chart_choice_of(chart, model, kind, when, f"at its best layer, {key.layer}"))
                if not model.is_control:
                    title = with_caveats(f"Decoding {variation.label}: {model.label}, {place(key)}", [model])
                    layer_figures.append(Figure(f"{stem}-{model.label}-{kind}", title, [chart]))
        for (label, features, area), rows in by_key.items():
            if (label, features) == key_of(WHOLE)[:2]:
                name = area_in_words(str(area))
                chart = _map(rows, variation)
                area_choices.append(ChartChoice(chart, name, {AREA.title: [str(area)], **when}))
                file_name = f"{stem}-{BRAIN}" if area == WHOLE else f"{stem}-{BRAIN}-{area}"
                area_figures.append(Figure(file_name, f"Decoding {variation.label}: {name}", [chart]))
    return [
        PageSection("From one level to another", note, layer_choices, layer_figures),
        PageSection("From one level to another, in the brain", note, area_choices, area_figures),
    ]


def _map(rows: pd.DataFrame, variation: Variation) -> HeatMap:
    """Lay out one layer's or one area's accuracies. The diagonal is not tested, and stays empty."""
    names = variation.levels.names
    values = (
        rows.pivot(index="train", columns="test", values="accuracy").reindex(index=names, columns=names).to_numpy(float)
    )
    texts = [["" if np.isnan(value) else number(value) for value in row] for row in values]
    chance = " to ".join(dict.fromkeys(number(end) for end in (rows["chance"].min(), rows["chance"].max())))
    return HeatMap(
        "",
        values,
        MapAxis(names, "Trained at"),
        MapAxis(names, "Tested at"),
        ColourScale(ACCURACY.title, SHARES, 0, 1),
        texts=texts if len(names) <= _MOST_WRITTEN_LEVELS else (),
        is_square=True,
        table=_CELLS,
        rows=rows.index.tolist(),
        caption=f"Chance is {chance}.",
    )
