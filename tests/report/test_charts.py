"""What the charts' records and the answers say. Print and the page are both drawn from these records."""

import re

import nets
import numpy as np
import pandas as pd
import pytest
from helpers import CNN, close
from matplotlib.backends.backend_agg import FigureCanvasAgg

import invariscope
from invariscope.report.charts import Axis, Curve, Figure, Lines, Style
from invariscope.report.figures import draw
from invariscope.report.runs import Report

LONG = "a-network-with-a-very-long-name/that.needs_wrapping_in_a_narrow_column"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A transformer and three CNNs with their controls, on images that have a second label."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("charts")
    images = (rng.uniform(0, 120, (4, 1, 16, 16, 3)) + rng.uniform(0, 135, (4, 6, 16, 16, 3))).reshape(-1, 16, 16, 3)
    cnns = {"cnn": 6, "wide": 8, LONG: 4}
    models = [{"model": CNN, "label": label, "args": {"width": width}} for label, width in cnns.items()]
    results = invariscope.run(
        models=[{"model": nets.vit(), "label": "vit"}, *models],
        stimuli=images.astype(np.uint8),
        categories=list("abcd"),
        size=16,
        layers=["B?", "pool", "relu2"],
        transforms=["scale", "rotate:90", "phase:0.5", "flip"],
        controls=True,
        no_figures=True,
        out=folder / "run",
    )
    pd.DataFrame({"id": results.ids, "shape": list("xy") * 12, "texture": list("pqr") * 8}).to_csv(
        folder / "labels.csv"
    )
    return results


@pytest.fixture(scope="module")
def report(results):
    return Report.of_runs([results])


@pytest.fixture
def analyse(results, monkeypatch, tmp_path):
    """Runs an analysis, and returns its tables and the record of its page."""

    def call(name, **options):
        pages = []
        monkeypatch.setattr("invariscope.analysis.runner.write_figures_and_page", lambda page, _: pages.append(page))
        return getattr(invariscope, name)(results, **options, out=tmp_path / name), pages[0]

    return call


def figure(sections, name):
    return next(figure for section in sections for figure in section.figures if figure.name == name)


def section(sections, title):
    return next(section for section in sections if section.title == title)


def brain_of(results):
    """Distances that the transformer's class token matches perfectly."""
    return {"brain": 1 - results.correlation("vit", "cls", "B2"), "kind": "distance", "permutations": 19}


def test_a_class_token_that_wins_is_in_the_picture(results, report, analyse):
    tables, page = analyse("compare", **brain_of(results))
    assert tables.whole_answer.questions[0].rows[0][:2] == ["vit", "B2 (class token)"]
    for charts in (figure(page.sections, "brain").charts, figure(report.sections, "all-models").charts):
        assert [chart.title for chart in charts] == ["Pooled features", "Raw features", "Class token"]
        assert "vit" in [curve.label for curve in charts[2].curves]
        assert "lack of a class token: cnn" in charts[2].caption
    close(figure(page.sections, "brain").charts[2].curves[0].y[-1], 1)


def test_the_intervals_of_four_models_are_bars_that_do_not_cover_each_other(report):
    chart = figure(report.sections, "all-models").charts[0]
    with_intervals = [curve for curve in chart.curves if curve.low is not None]
    assert chart.has_bars
    assert [curve.label for curve in with_intervals] == ["vit", "cnn", "wide", LONG]
    places = np.concatenate([curve.x for curve in with_intervals])
    assert len(set(places)) == len(places)
    assert not figure(report.sections, "invariance-vit").charts[0].has_bars


def test_a_dash_means_a_class_token_in_every_chart(report):
    for chart_choice in (
        chart_choice
        for each in report.sections
        for chart_choice in each.chart_choices
        if isinstance(chart_choice.chart, Lines)
    ):
        for curve in (curve for curve in chart_choice.chart.curves if curve.is_in_legend and curve.label != "pixels"):
            assert (curve.style.dash == "dashed") == ("class token" in curve.label + chart_choice.shows)


def test_curves_hold_their_tables_values(results, report):
    for chart in (chart_choice.chart for chart_choice in section(report.sections, "Invariance").chart_choices):
        for curve in chart.curves:
            rows = report.page("").tables["invariance"].iloc[list(curve.rows)]
            assert set(rows["model"]) == {curve.label.removesuffix(", class token")}
            close(curve.y[: len(rows)], rows["mean"], 0)


def test_levels_have_their_units_and_curves_pass_through_1_where_nothing_changes(results, report):
    scale, rotate, phase, flip = figure(report.sections, "tolerance-curves-vit-raw").charts
    assert scale.x.labels == ["×0.5", "×0.71", "×1", "×1.41", "×2"]
    assert scale.x.title == "Factor"
    assert (rotate.x.labels, phase.x.labels) == (["0°", "90°"], ["0% random", "50% random"])
    measured = results.tolerance.query("model == 'vit' and features == 'raw' and transform == 'scale'")
    close([curve.y for curve in scale.curves], np.insert(measured["tolerance"].to_numpy().reshape(2, 4), 2, 1, 1), 0)
    assert [curve.y[0] for curve in (*rotate.curves, *flip.curves)] == [1] * 4
    (heat_map,) = figure(report.sections, "tolerance-vit-raw").charts
    assert heat_map.down.names[-3:] == ["rotate 90°", "phase 50% random", "flip"]


@pytest.mark.parametrize("name", ["all-models", "pooled-and-raw-nets.py:cnn"])
def test_the_legend_and_the_title_fit_a_figure_of_three_and_a_half_inches(report, name):
    drawn = draw(figure(report.sections, name))
    drawn.set_size_inches(3.5, 5)
    FigureCanvasAgg(drawn).draw()
    for artist in (*drawn.legends, *drawn.texts):
        box = artist.get_window_extent()
        assert 0 <= box.x0 < box.x1 <= drawn.bbox.width
        assert 0 <= box.y0 < box.y1 <= drawn.bbox.height
    assert LONG in "".join(text.get_text() for text in drawn.legends[0].texts).replace("\n", "")


def test_the_matrix_opens_on_the_layer_of_the_answer(results, analyse):
    _, page = analyse("compare", **brain_of(results) | {"brain": 1 - results.correlation("vit", "raw", "B1")})
    opening = [each for each in section(page.sections, "Correlation matrix").chart_choices if each.is_preferred]
    assert {each.when["Layer"][0] for each in opening if each.when["Model"] == ["vit"]} == {"B1"}


def test_confusions_have_their_counts(analyse):
    tables, page = analyse("decode", folds=3)
    chart_choice = section(page.sections, "Confusions").chart_choices[0]
    rows = tables.predictions.query(f"model == 'vit' and features == 'pooled' and layer == '{chart_choice.shows[-2:]}'")
    counts = pd.crosstab(rows["label"], rows["predicted"]).reindex(columns=list("abcd"), fill_value=0)
    assert chart_choice.chart.texts == counts.replace(0, "").astype(str).to_numpy().tolist()


def test_a_comparison_by_cka_opens_on_cka_between_two_models(analyse):
    tables, page = analyse("compare", method="cka", permutations=19)
    assert page.sections[0].title == "Layer against layer"
    assert tables.whole_answer.questions[0].header[-1] == "linear CKA"
    opening = next(each for each in page.sections[0].chart_choices if each.is_preferred)
    assert opening.shows == "vit, pooled features, against cnn, pooled features"


def test_tolerances_answer_is_of_the_deepest_layer_and_names_each_level(results, report):
    question = report.answer.questions[1]
    assert question.header[:3] == ["change", "vit, B2 (class token)", "cnn, relu2 (pooled)"]
    flip = results.tolerance.query("model == 'cnn' and layer == 'relu2' and transform == 'flip'")["tolerance"].iloc[0]
    shown = {row[0]: row[2] for row in question.rows}
    assert list(shown)[:2] == ["scale ×0.5", "scale ×0.71"]
    close(float(shown["flip"]), flip, 0.005)
    controls = pd.read_csv(results.path / "controls.csv").query("statistic == 'tolerance' and group == 'flip'")
    row = controls.query("model == 'cnn' and against == 'pixels'").squeeze()
    pixels = results.tolerance.query("model == 'pixels' and transform == 'flip'")["tolerance"].item()
    best = results.tolerance.query("model == 'cnn' and transform == 'flip'")["tolerance"].max()
    close(row["difference"], best - pixels, 0.01)


def test_no_sentence_has_a_pronoun_for_its_subject(results, report, analyse):
    responses = results.coordinates("cnn", "raw", "pool")[:, :5]
    sentences = list(report.answer.sentences)
    for name, options in {"compare": brain_of(results), "encode": {"brain": responses}, "decode": {}}.items():
        tables, _ = analyse(name, against="wide", **options)
        sentences += tables.answer
        assert "against wide" in tables.whole_answer.questions[0].header
    assert not re.search(r"\b(It|They|There it)\b", " ".join(sentences))


def test_a_labelling_is_said_to_group_the_images(results, analyse):
    tables, _ = analyse("compare", by=["shape", "texture"], labels=results.path.parent / "labels.csv", permutations=19)
    question = tables.whole_answer.questions[0]
    assert question.text == "How much does each model group the images by shape, or by texture?"
    assert {row[0] for row in question.rows} == {"shape", "texture"}
    assert "invariance for" not in tables.whole_answer.as_text()


def test_the_ranking_has_a_row_for_each_model_with_its_name_written_level(analyse):
    tables, page = analyse("decode", folds=3)
    (panel,) = draw(figure(page.sections, "ranking")).axes
    labels = panel.get_yticklabels()
    assert [label.get_text()[:12] for label in labels] == [name[:12] for name in tables.ranking["model"]]
    assert {label.get_rotation() for label in labels} == {0}
    close([line.get_xdata()[0] for line in panel.lines[: len(labels)]], tables.ranking["held_out"])


def test_a_summary_of_one_level_says_so_and_one_figure_has_all_models_over_all_levels(results, report):
    summary = figure(report.sections, "tolerance-all-models-raw").charts[0]
    assert summary.title == "scale ×1.41"
    assert "middle level" in summary.caption
    scale = figure(report.sections, "tolerance-levels-all-models").charts[0]
    assert len(scale.curves) == len(results.models)
    rows = results.tolerance.query("model == 'vit' and features == 'cls' and layer == 'B2' and transform == 'scale'")
    assert scale.curves[0].label == "vit, B2 (class token)"
    close(scale.curves[0].y, np.insert(rows["tolerance"].to_numpy(), 2, 1), 0)


def test_an_interval_at_one_point_alone_is_a_bar():
    low = np.array([np.nan, 0.1, np.nan])
    curve = Curve("a", Style("#000000"), np.arange(3.0), np.array([0.1, 0.2, 0.3]), low=low, high=low + 0.2)
    drawn = draw(Figure("name", "Title", [Lines("", Axis("x"), Axis("y"), [curve], interval="95% interval")]))
    (bars,) = drawn.axes[0].collections
    close([segment for segment in bars.get_segments() if len(segment)], [[[1, 0.1], [1, 0.3]]])


@pytest.mark.parametrize(("granularity", "n_shaded"), [("block", 0), ("subblock", 2)])
def test_steps_are_shaded_only_where_they_differ(run, photos, granularity, n_shaded):
    results = run(model=nets.vit(), size=16, stimuli=photos, granularity=granularity, measures="variance")
    (chart,) = figure(Report.of_runs([results]).sections, "variance").charts
    assert [step.label for step in chart.steps] == ["Attention"] * n_shaded
