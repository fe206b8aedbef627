"""Charts of the images and of their correlation matrices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from invariscope.report.charts import ChartChoice, Figure, HeatMap, MapAxis, PageSection, Picture, PictureData, Sheet
from invariscope.report.curves import chart_choice_of
from invariscope.report.styles import KIND_NAMES, PlotOptions, fixed_scale, own_scale, short, with_caveats
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import StimulusSet
from invariscope.stats.arrays import Floats, Integers
from invariscope.store.records import Key

_MOST_CELLS = 2_500_000
"""The most cells in all matrices together. Larger ones are averaged down, to keep the page small."""
_MOST_NAMED_CATEGORIES = 24
_MOST_COLUMNS = 7
_ROWS_AT_ONCE = 256


def stimuli_section(stimuli: StimulusSet) -> PageSection:
    """Show the stimuli's thumbnails, a category to a row. Without categories there are eight to a row."""
    rows: dict[int, list[Picture]] = {}
    for position, (row, pixels) in enumerate(stimuli.gallery().items()):
        line = int(stimuli.codes[row]) if stimuli.categories else position // 8
        rows.setdefault(line, []).append(Picture(stimuli.ids[row], pixels))
    n_shown = sum(map(len, rows.values()))
    n_images = len(stimuli.ids)
    count = f"{n_shown} of {n_images:,} images" if n_shown < n_images else f"{n_images} images"
    title = "Synthetic stimuli" if stimuli.is_synthetic else "Stimuli"
    named = [(stimuli.categories[line] if stimuli.categories else "", rows[line]) for line in sorted(rows)]
    sheet = Sheet("", named, shows_captions=False)
    return PageSection(title, "", [ChartChoice(sheet, count, {})], [Figure("stimuli", f"{title} ({count})", [sheet])])


def stimuli_sections(models: Sequence[MeasuredModel]) -> list[PageSection]:
    """Show each set of pictures that these models saw, once."""
    by_digest = {model.stimuli.digest: model.stimuli for model in models if model.stimuli.has_pictures}
    return list(map(stimuli_section, by_digest.values()))


def icons_of(stimuli: StimulusSet) -> Mapping[int, PictureData]:
    """Give a small picture of each image that has one, by its row. Format 1 has only the thumbnails."""
    return stimuli.icons() or stimuli.gallery()


def matrix_section(models: Sequence[MeasuredModel], plot_options: PlotOptions, best: Mapping[str, Key]) -> PageSection:
    """Chart each layer's correlation matrix. The page opens on each model's `best` layer, or else on its last."""
    models = [model for model in models if model.matrix_keys()]
    n_matrices = sum(len(model.matrix_keys()) for model in models)
    side = max(32, min(512 if n_matrices < 4 else 256, math.isqrt(_MOST_CELLS // max(1, n_matrices))))
    grids = {model.origin: _Grid.of(model.stimuli, model.measurements.has_image_matrices, side) for model in models}
    axes = {origin: grid.axis() for origin, grid in grids.items()}
    chart_choices = []
    figures = []
    for model in models:
        grid = grids[model.origin]
        axis = axes[model.origin]
        charts = {}
        opening = best[model.label].layer if model.label in best else model.info.layers[-1].name
        for key in model.matrix_keys():
            matrix = grid.matrix(model, key)
            scales = [own_scale("Pearson r", matrix), fixed_scale("Pearson r", plot_options.matrix_range or (-1, 1))]
            scale, other = reversed(scales) if plot_options.matrix_range else scales
            caption = f"The matrix is of {grid.caption()}"
            charts[key] = HeatMap(key.layer, matrix, axis, axis, scale, other, is_square=True, caption=caption)
            chart_choice = chart_choice_of(charts[key], model, key.features, {"Layer": [key.layer]}, key.layer)
            chart_choices.append(chart_choice._replace(is_preferred=key.layer == opening))
        for kind in [] if model.copy else [kind for kind in model.info.kinds if kind != "cls"] or model.info.kinds:
            figures.append(_matrix_figure(model, kind, charts, grid.caption()))
    note = "Point at a cell to see its two images. A click or a tap holds them."
    return PageSection("Correlation matrix", note, chart_choices, figures)


def _matrix_figure(model: MeasuredModel, kind: str, charts: Mapping[Key, HeatMap], caption: str) -> Figure:
    """Arrange a panel for each layer. For a transformer, a row for the class token lies under each row of patches."""
    layers = [layer.name for layer in model.info.layers_with(kind)]
    parts = {kind: ", patches", "cls": ", class token"} if kind != "cls" and "cls" in model.info.kinds else {kind: ""}
    columns = math.ceil(len(layers) / math.ceil(len(layers) / _MOST_COLUMNS))
    panels: list[HeatMap | None] = []
    for start in range(0, len(layers), columns):
        for shown, part in parts.items():
            for layer in [*layers, *[""] * columns][start : start + columns]:
                chart = charts.get(Key(model.label, shown, layer))
                panels.append(chart and replace(chart, title=short(layer, 24 - len(part)) + part))
    title = with_caveats(f"{short(model.label, 40)}, {KIND_NAMES[kind]}, {caption.rstrip('.')}", [model])
    return Figure(f"matrices-{model.label}-{kind}", title, panels, columns)


@dataclass(frozen=True)
class _Grid:
    """How matrices are shown: with the images grouped by category, and neighbours averaged into cells."""

    stimuli: StimulusSet
    is_of_images: bool
    """Whether the rows are images. Otherwise they are categories."""
    order: Integers
    """The rows of the matrix, in the order in which they are shown."""
    starts: Integers
    """The position in `order` at which each cell starts."""

    @classmethod
    def of(cls, stimuli: StimulusSet, is_of_images: bool, most_cells: int) -> "_Grid":
        """Lay out the matrices of some stimuli with at most so many cells a side."""
        order = np.argsort(stimuli.codes, kind="stable") if is_of_images else np.arange(len(stimuli.categories))
        return cls(stimuli, is_of_images, order, np.arange(0, len(order), math.ceil(len(order) / most_cells)))

    def matrix(self, model: MeasuredModel, key: Key) -> Floats:
        """Read one layer's matrix, and average it into the cells. It may be gigabytes, so it is read in strips."""
        name = "correlation" if self.is_of_images else "category_correlation"
        sizes = np.diff(self.starts, append=len(self.order))
        cell_of_row = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(self.order)]
        sums = np.zeros((len(sizes), len(sizes)))
        with model.measurements.arrays(key.features, key.layer) as arrays:
            for start in range(0, len(cell_of_row), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                np.add.at(sums, cell_of_row[rows], np.add.reduceat(arrays[name][rows][:, self.order], self.starts, 1))
        sums /= np.outer(sizes, sizes)
        return sums

    def axis(self) -> MapAxis:
        """Describe the rows, and so also the columns: each cell's name and picture, and where each category lies."""
        stimuli = self.stimuli
        icons = icons_of(self.stimuli)
        cells = np.split(self.order, self.starts[1:])
        labels = stimuli.ids if self.is_of_images else stimuli.categories
        names = [labels[cell[0]] if len(cell) == 1 else f"{labels[cell[0]]} … {labels[cell[-1]]}" for cell in cells]
        images = cells if self.is_of_images else [np.flatnonzero(np.isin(stimuli.codes, cell)) for cell in cells]
        pictures = [next((icons[row] for row in rows.tolist() if row in icons), None) for rows in images]
        if not 0 < len(stimuli.categories) <= _MOST_NAMED_CATEGORIES:
            return MapAxis(names, shows_names=False, pictures=pictures)
        sizes = (
            np.bincount(stimuli.codes, minlength=len(stimuli.categories))
            if self.is_of_images
            else np.ones(len(stimuli.categories))
        )
        starts = np.append(self.starts, len(self.order))
        edges = np.interp(np.append(0, np.cumsum(sizes)), starts, np.arange(len(starts)))
        return MapAxis(names, "", False, edges.tolist(), stimuli.categories, pictures)

    def caption(self) -> str:
        """Say what the rows are, and whether they were averaged."""
        rows = f"{len(self.order):,} {'images' if self.is_of_images else 'categories'}"
        side = len(self.starts)
        return f"{rows}, averaged into {side} × {side} cells." if side < len(self.order) else f"{rows}."
