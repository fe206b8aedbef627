"""Each layer against each other: how alike they find the same images."""

from collections.abc import Sequence

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.distances import LayerRdms, comparable
from invariscope.analysis.compare.options import CompareOptions
from invariscope.io.progress import progress
from invariscope.report.answers import Answer, Question, layer_cell, name_of, number, place
from invariscope.report.charts import Figure, HeatMap, MapAxis, PageSection
from invariscope.report.curves import chart_choice_of, described
from invariscope.report.styles import fixed_scale, own_scale, with_caveats
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import Statistic
from invariscope.stats.arrays import Floats
from invariscope.stats.matrix_scores import matrix_scores
from invariscope.stats.rdms import Rdm, correlate
from invariscope.store.records import Key

_N_SHUFFLES = 20
"""So many shuffles give the level of chance between two layers."""


def compare_layers(layers: Representations, options: CompareOptions) -> Findings:
    """Score every pair of layers."""
    keys, (scores, chance) = _score_all_pairs(layers, options)
    has_chance = options.method_used.has_chance
    methods = [f"Layers' {options.distances_in_words} were compared with each other by {options.method_in_words}."]
    methods += [f"Chance was the mean over {_N_SHUFFLES} shuffles of the images."] if has_chance else []
    sides = [[{f"{name}_{side}": value for name, value in key._asdict().items()} for key in keys] for side in "ab"]
    rows = [sides[0][a] | sides[1][b] | {"score": float(score)} for (a, b), score in np.ndenumerate(scores)]
    if has_chance:
        rows = [
            row
            | {"depth_a": layers.by_key[keys[a]].depth, "depth_b": layers.by_key[keys[b]].depth, "chance": float(value)}
            for row, ((a, b), value) in zip(rows, np.ndenumerate(chance), strict=True)
        ]
    return Findings(
        tables={"similarity": rows},
        sections=lambda _: _sections(keys, scores, chance, layers, options),
        answer=_answer(keys, scores, chance, layers, options),
        methods=methods,
        citations=options.method_used.citations,
    )


def _score_all_pairs(layers: Representations, options: CompareOptions) -> tuple[list[Key], Floats]:
    """List the layers that can be compared, with their square matrices of scores and of chance, as one array.

    The layers are taken in batches, of which two fit the memory. Only if all do not, some are read more than once.
    """
    every = np.arange(len(layers.stimuli.ids))
    rdms = LayerRdms(layers, options, "image", every)
    candidates = list(layers.with_matrices)
    bytes_a_pair = 200 if options.method_used.form else 32 if options.method == "kendall" else 10
    at_once = max(1, layers.work.spare_bytes // (bytes_a_pair * rdms.n_pairs))
    batches = [candidates[start : start + at_once] for start in range(0, len(candidates), at_once)]
    obstacles: dict[Key, str] = {}

    def read(batch: Sequence[Representation]) -> dict[Key, Rdm]:
        """Read the RDMs of a batch, and note why any has none."""
        found = {layer.key: rdms.of(layer) for layer in progress(batch, "Reading the layers")}
        obstacles.update({key: each for key, each in found.items() if isinstance(each, str)})
        return {key: each for key, each in found.items() if isinstance(each, Rdm)}

    places = {layer.key: position for position, layer in enumerate(candidates)}
    scores = np.full((2, len(places), len(places)), np.nan)
    for first, batch in enumerate(progress(batches, "Layer against layer")):
        down = read(batch)
        for other in batches[first:]:
            across = down if other is batch else read(other)
            if down and across:
                block = _scores(list(down.values()), list(across.values()), options)
                rows, columns = ([places[key] for key in side] for side in (down, across))
                scores[:, np.c_[columns], rows] = block.mT
                scores[:, np.c_[rows], columns] = block
    scores[1] = (scores[1] + scores[1].T) / 2  # each order of a pair may have had shuffles of its own
    keys = comparable(places, obstacles)
    kept = [places[key] for key in keys]
    return keys, scores[:, np.c_[kept], kept]


def _scores(down: Sequence[Rdm], across: Sequence[Rdm], options: CompareOptions) -> Floats:
    """Give the (2, down, across) scores and levels of chance, each pair on the images that both have."""
    method = options.method_used
    if not method.form:
        return np.stack([scores := correlate(down, across), np.zeros(scores.shape)])
    found = matrix_scores(down, across, options.neighbours_used, (), _N_SHUFFLES * method.has_chance, options.seed)
    return np.stack([found.whole, found.shuffled.sum(-1) / _N_SHUFFLES])


def _answer(
    keys: Sequence[Key], scores: Floats, chance: Floats, layers: Representations, options: CompareOptions
) -> Answer:
    """Name the two most alike layers of different models or, if there is one model, of that one."""
    main = {model.label for model in layers.models if not model.is_control}
    candidates = [
        (score, keys[a], keys[b])
        for (a, b), score in np.ndenumerate(scores - chance)
        if a < b and np.isfinite(score) and {keys[a].model, keys[b].model} <= main
        if (keys[a].model != keys[b].model if len(main) > 1 else keys[a].layer != keys[b].layer)
    ]
    if not candidates:
        return Answer()
    candidates.sort(key=lambda candidate: -candidate[0])
    best_of_pair: dict[tuple[str, str], tuple[float, Key, Key]] = {}
    for score, first, second in candidates:
        best_of_pair.setdefault((first.model, second.model), (score, first, second))
    names = {model.label: name_of(model) for model in layers.models}
    rows = [
        [names[first.model], layer_cell(first), names[second.model], layer_cell(second), number(score)]
        for score, first, second in best_of_pair.values()
    ]
    _, first, second = candidates[0]
    sentences = [
        f"{'Between the models' if len(main) > 1 else 'Within the model'}, the layers most alike are {place(first)} of "
        f"{names[first.model]} and {place(second)} of {names[second.model]}.",
        f"{Statistic(options.method_name).title} is 1 for layers that relate the images alike. Picking the best pair "
        "biases it upward.",
    ]
    column = options.method_name
    if options.method_used.has_chance:
        column += ", less chance"
        sentences[1] = "The score less chance is 0 for unrelated layers. Picking the best pair biases it upward."
    header = ["model", "layer", "other model", "its layer", column]
    question = Question.of("Which layers are most alike?", header, rows, sentences, "similarity.csv")
    return Answer([question], layers={first.model: first, second.model: second})


def _sections(
    keys: Sequence[Key], scores: Floats, chance: Floats, layers: Representations, options: CompareOptions
) -> list[PageSection]:
    """Chart the scores: on the page for two models at a time, and in print for all of them in one map."""
    title = Statistic(options.method_name).title
    models = {model.label: model for model in layers.models}
    blocks: dict[tuple[str, str], list[int]] = {}
    for position, key in enumerate(keys):
        blocks.setdefault(key[:2], []).append(position)
    fitted_scale = own_scale(title, scores)._replace(high=1)
    fixed = fixed_scale(title, options.matrix_range or (-1, 1))
    scale, other_scale = (fixed, fitted_scale) if options.matrix_range else (fitted_scale, fixed)
    axes = {
        block: MapAxis([keys[n].layer for n in positions], described(*block)) for block, positions in blocks.items()
    }
    chart_choices = []
    for (label, kind), rows in blocks.items():
        # The page opens on another model's features of the same kind, and on the model itself only if it is alone.
        opening = min(blocks, key=lambda block: (models[block[0]].is_control, block[0] == label, block[1] != kind))
        for block, columns in blocks.items():
            cells = [row * len(keys) + column for row in rows for column in columns]
            values = scores[np.ix_(rows, columns)]
            against = described(*block)
            chart = HeatMap(
                "", values, axes[label, kind], axes[block], scale, other_scale, table="similarity", rows=cells
            )
            chart_choice = chart_choice_of(chart, models[label], kind, {"Against": [against]}, f"against {against}")
            chart_choices.append(chart_choice._replace(is_preferred=block == opening))
    edges = [*(positions[0] for positions in blocks.values()), len(keys)]
    every = MapAxis([key.layer for key in keys], edges=edges, groups=[" ".join(block) for block in blocks])
    whole = HeatMap("", scores, every, every, scale, is_square=True, caption=_chance_in_words(chance, options).strip())
    figure = Figure("similarity", with_caveats(f"Layer against layer: {options.method_name}", layers.models), [whole])
    return [
        PageSection(
            "Layer against layer",
            "How alike two layers find the same images." + _chance_in_words(chance, options),
            chart_choices,
            [figure],
        )
    ]


def _chance_in_words(chance: Floats, options: CompareOptions) -> str:
    """Give the range of chance as a further sentence, if unrelated layers score above 0."""
    if not options.method_used.has_chance:
        return ""
    return f" Chance is {' to '.join(dict.fromkeys(number(end(chance)) for end in (np.nanmin, np.nanmax)))}."
