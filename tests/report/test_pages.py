"""The page in a real browser, and users' text in it and in the figures."""

import base64
import html
import io
import re
from contextlib import ExitStack, contextmanager
from functools import cache
from xml.etree import ElementTree

import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, close
from matplotlib.text import Text
from playwright.sync_api import sync_playwright

import invariscope
from invariscope.report.page import write_page
from invariscope.report.runs import Report

pytestmark = pytest.mark.slow

NAMES = ["<img src=x onerror=go()>", "=2+3", r"$\oops{$", "</script><b>"]
LABEL = "_<i>$x$/../%{y}"
WITHOUT_ADDRESS_BAR = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"  # which each window would load


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    images = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
    options = {"stimuli": images, "categories": NAMES, "size": 16, "controls": True, "layers": ["pool", "relu2"]}
    return invariscope.run(model=CNN, label=LABEL, **options, out=tmp_path_factory.mktemp("awkward") / "run")


@pytest.fixture(scope="module")
def pages(awkward):
    """A folder for each kind of page."""
    root, rng = awkward.path.parent, np.random.default_rng(0)
    for epoch in (1, 10):
        torch.save(
            {key: value + 0.02 * epoch for key, value in nets.cnn().state_dict().items()}, root / f"epoch{epoch}.pt"
        )
    options = {
        "stimuli": rng.integers(0, 256, (12, 16, 16, 3), np.uint8),
        "categories": ["a", "b", "c"],
        "size": 16,
        "layers": ["pool", "conv1"],
    }
    options |= {"measures": ["invariance", "spectrum"], "transforms": ["shift:1,2", "flip"], "label": ["early", "late"]}
    training = invariscope.run(model=CNN, weights=sorted(root.glob("*.pt")), **options, out=root / "tolerance")
    brain = {
        "brain": rng.normal(size=(2, 3, 2, 12, 9)),
        "axes": ["area=V1,IT", "subject", "repeat"],
        "against": "pixels",
    }
    invariscope.compare(awkward, **brain, kind="responses", permutations=19, out=root / "brain")
    invariscope.compare(awkward, method="cka", permutations=19, out=root / "layers")
    invariscope.compare(training, against="early", out=root / "paired")
    invariscope.encode(awkward, **brain, folds=2, out=root / "encode")
    invariscope.decode(awkward, folds=3, against_layer="best", out=root / "decode")
    return root


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", WITHOUT_ADDRESS_BAR])


@cache
def tab(browser, width):
    """One tab serves all tests of a width, since it need not compile plotly again for a page that it has shown."""
    return browser.new_page(viewport={"width": width, "height": 800}, has_touch=width < 500)


@contextmanager
def opened(browser, folder, width=1280):
    """Fails on any console error, on any request but for the page itself, and on a page wider than its window."""
    url, trouble = (folder / "report.html").as_uri(), []
    listeners = {
        "console": lambda message: message.type == "error" and trouble.append(message.text),
        "pageerror": lambda error: trouble.append(str(error)),
        "request": lambda request: request.url.startswith((url, "data:", "blob:")) or trouble.append(request.url),
    }
    page = tab(browser, width)
    page.goto("about:blank")
    with ExitStack() as at_the_end:
        for event, listener in listeners.items():
            page.on(event, listener)
            at_the_end.callback(page.remove_listener, event, listener)
        page.goto(url)
        yield page
        assert not page.locator("main b, main i, header i, img[src=x]").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not trouble


READ = """() => ({
  choices: Object.fromEntries([...document.querySelectorAll("nav select")].map((menu) => [menu.name, menu.value])),
  parts: [...document.querySelectorAll(".part")].map((section) => ({
    title: section.querySelector("h2").textContent,
    shows: section.querySelector(".shows").textContent,
    entry: section.querySelector("select")?.value,
    isChecked: section.querySelector("[type=checkbox]").checked,
    traces: section.querySelector(".plot").data ?? [],
    pictures: section.querySelectorAll(".plot img").length,
    csv: section.querySelector(".plot").data ? csvOf(section) : "",
  })),
})"""
CATCH_DOWNLOADS = """() => {
  window.csvOf = (section) => {
    const usual = download;
    let caught;
    download = (name, type, text) => (caught = text);
    section.querySelector(".csv").onclick();
    download = usual;
    return caught;
  };
}"""
AS_TEXT = {"dtype": str, "keep_default_na": False}
VALUES = ("difference", "accuracy", "score", "tolerance", "log_amplitude", "corrected", "variance", "mean")


def read(page):
    page.evaluate(CATCH_DOWNLOADS)
    return page.evaluate(READ)


def check_charts(page, folder, run):
    """Each chart offers rows of a saved table that suit the menus, and draws just their values."""
    state = read(page)
    model, features = state["choices"]["model"], state["choices"]["features"]
    files = [pd.read_csv(path, **AS_TEXT) for place in (folder, run.path) for path in place.glob("*.csv")]
    files += [file.assign(score=file["tolerance"]) for file in files if "tolerance" in file]
    for part in state["parts"]:
        shown = model or run.models[0].label
        if not part["traces"]:
            assert part["pictures"] > 2 or part["shows"].startswith("This was not computed for ")
        elif part["title"] == "Correlation matrix":
            matrices = run.correlation if run.has_matrices else run.category_correlation
            matrix, (cells,) = matrices(shown, "raw" if shown == "pixels" else features, part["entry"]), part["traces"]
            close(cells["z"], matrix, 1e-4)
            own = matrix[~np.eye(len(matrix), dtype=bool)]
            close([cells["zmin"], cells["zmax"]], [-1, 1] if part["isChecked"] else [own.min(), own.max()])
        elif part["title"] == "Models in order":
            rows, points = pd.read_csv(io.StringIO(part["csv"])), [each for each in part["traces"] if "error_x" in each]
            shown_rows = pd.read_csv(io.StringIO(part["csv"]), **AS_TEXT)
            assert len(shown_rows.merge(pd.read_csv(folder / "ranking.csv", **AS_TEXT))) == len(rows) == len(run.models)
            close([each["x"][0] for each in points], rows["held_out"])
            close([each["x"][0] + each["error_x"]["array"][0] for each in points], rows["ci_high"])
        elif part["title"] == "Tolerance of all models over the levels":
            values = [y for trace in part["traces"] if "meta" in trace for y in trace["y"][1:]]
            close(values, pd.read_csv(io.StringIO(part["csv"]))["tolerance"], 1e-6)
        elif part["title"] == "Confusions":
            rows = pd.read_csv(folder / "decoding.csv").query(
                "model == @shown and (features == @features or model == 'pixels')"
            )
            close(np.diagonal(part["traces"][0]["z"]).mean(), rows["accuracy"].max(), 1e-4)
        elif part["title"].endswith(", in the brain"):  # all areas, whichever the menu names, and then the layers
            rows, text = (pd.read_csv(io.StringIO(part["csv"]), **how) for how in ({}, AS_TEXT))
            assert any(set(text) <= set(file) and len(text.merge(file)) == len(rows) for file in files), part["title"]
            drawn = np.array([y for trace in part["traces"] if "meta" in trace for y in trace["y"]], float)
            values = rows["relative" if part["title"].startswith("Relative") else "mean"].dropna()
            assert len(values)
            assert all(np.isclose(drawn, value, atol=1e-6).any() for value in values)
        else:
            rows, text = (pd.read_csv(io.StringIO(part["csv"]), **how) for how in ({}, AS_TEXT))
            text = text.drop(columns="group") if part["title"].startswith("Tolerance") and "group" in text else text
            assert any(set(text) <= set(file) and len(text.merge(file)) == len(rows) for file in files), part["title"]
            check_chart(part, rows.rename(columns=lambda name: name.removesuffix("_a")), state["choices"], run)


def check_chart(part, rows, choices, run):
    assert choices["model"] in ("", *rows["model"])
    assert not choices["model"] or choices["model"] in part["shows"]
    if "features" in rows:
        assert set(rows.query("model != 'pixels'")["features"]) <= {choices["features"]}
    if choices["model"] and "training" not in part["title"]:
        assert set(rows["model"]) <= {
            each.label for each in run.models if choices["model"] in (each.label, *each.control_for)
        }
    for menu, column in (("brain area", "group"), ("view", "transform")):
        if menu in choices and column in rows and part["title"] not in ("Tolerance to each view", "Areas and layers"):
            assert set(rows[column]) == {choices[menu].split()[0]}
    column = {"Geometry": "geometry", "Relative invariance": "relative"}.get(part["title"])
    ends = ["relative_low", "relative_high"] if column == "relative" else ["ci_low", "ci_high"]
    column = column or next(name for name in VALUES if name in rows)
    traces = part["traces"]
    if "z" in traces[0]:
        return close(np.sort(traces[0]["z"], None), np.sort(rows[column]), 1e-4)
    for position, trace in enumerate(traces):
        name = html.unescape(trace.get("name", ""))
        own = rows[rows["model" if trace.get("showlegend") else "layer"] == name]
        if "meta" in trace and len(own):
            values = [y for y in trace["y"] if y != 1 or "levels" not in part["title"]]
            np.testing.assert_allclose(values[: len(own)], own[column], rtol=1e-6, atol=1e-6)
            rows = rows.drop(own.index)
            if position and traces[position - 1].get("fill") == "tonexty":
                close([traces[position - n]["y"][: len(own)] for n in (2, 1)], own[ends].dropna().T)
    assert rows.empty


def check_table(details, expected):
    details.evaluate("details => details.open = true")
    details.locator("tbody tr").first.wait_for()
    shown = details.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.querySelectorAll('td')].map(cell => cell.textContent))"
    )
    names = details.locator("thead button").all_text_contents()
    assert len(shown) == min(200, len(expected))
    for position, name in enumerate(names):
        cells, own = [row[position] for row in shown], expected[name][:200]
        if own.dtype.kind in "if":
            close([np.nan if cell in ("", "undefined") else float(cell) for cell in cells], own, 6e-5)
        else:
            assert cells == [str(text).removeprefix("'") for text in own]


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("run", 1280),
        ("tolerance", 390),
        ("brain", 390),
        ("layers", 1280),
        ("paired", 1280),
        ("encode", 1280),
        ("decode", 390),
    ],
)
def test_charts_and_tables_show_their_files_after_each_control_back_and_reload(browser, pages, name, width):
    folder, run = pages / name, invariscope.load(pages / ("tolerance" if name in ("tolerance", "paired") else "run"))
    names = {path.stem for path in folder.glob("*.csv")} - {"ranking", "ranking_pairs"}
    with opened(browser, folder, width) as page:
        check_charts(page, folder, run)
        for control in page.locator("nav select, .part select").all()[::-1]:
            for index in (-1, 1) if control.is_visible() else ():
                control.select_option(index=index % control.locator("option").count())
                check_charts(page, folder, run)
        for box in page.locator("[type=checkbox]:visible").all():
            box.check()
        for details in page.locator("details").all():
            path = folder / f"{details.get_attribute('data-table')}.csv"
            if path.exists() or path.stem != "tolerance":  # `compare` arranges the runs' tolerance by view
                check_table(details, pd.read_csv(path if path.exists() else run.path / path.name))
        saved = (each for each in page.locator("details").all() if each.get_attribute("data-table") in names)
        details = next(saved)
        path = folder / f"{details.get_attribute('data-table')}.csv"
        table = pd.read_csv(path)
        by, kind = next(column for column in VALUES if column in table), table.filter(like="features").columns[0]
        details.locator(f"[name$='-only-{kind}']").select_option("pooled")
        for _ in range(2):
            details.get_by_role("button", name=by).first.click()
        before = read(page)
        for move in (lambda: None, page.reload, lambda: (page.goto("about:blank"), page.go_back())):
            move()
            check_charts(page, folder, run)
            assert read(page) == before
            check_table(details, table[table[kind] == "pooled"].sort_values(by, ascending=False, kind="stable"))
        rows = pd.read_csv(downloaded(page, details.locator("button.csv")).path())
        expected = table[table[kind] == "pooled"].sort_values(by, ascending=False, kind="stable")
        pd.testing.assert_frame_equal(rows, expected.reset_index(drop=True), check_dtype=False)


def test_a_reader_enlarges_a_metamer_and_steps_through_the_layers(browser, photos, tmp_path):
    how = {"model": CNN, "label": LABEL, "size": 16, "layers": ["relu1", "relu2"], "per_category": 1, "steps": 1}
    grown = invariscope.metamers(**how, stimuli=photos, out=tmp_path)
    with opened(browser, tmp_path, 390) as page:
        page.locator(".sheet button").nth(1).click()
        for key, layer in (("Shift", 0), ("ArrowRight", 1), ("ArrowRight", 1), ("ArrowLeft", 0)):
            page.keyboard.press(key)
            files = [tmp_path / grown.originals["path"][0], tmp_path / grown.metamers["path"][4 * layer]]
            shown = [image.get_attribute("src").partition(",")[2] for image in page.locator("dialog img").all()]
            assert list(map(base64.b64decode, shown)) == [file.read_bytes() for file in files]
        page.keyboard.press("Escape")
        page.locator("dialog").wait_for(state="detached")
        first = grown.metamers.iloc[0]
        limit = min(first["nearest"], first["first_error"]) / 2
        assert f"error {first['error']:.3f}\nlimit {limit:.3f}" in page.locator(".sheet figcaption").nth(1).inner_text()
        assert page.locator("[name=metamers-only-matched]").count()


def test_a_reader_picks_a_channel(browser, photos, tmp_path):
    how = {
        "model": CNN,
        "label": LABEL,
        "size": 16,
        "layers": "relu1",
        "measures": "channels",
        "transforms": "shift:1,2",
    }
    results = invariscope.run(**how, stimuli=photos, out=tmp_path)
    with opened(browser, tmp_path) as page:
        part = page.locator(".part.Browser")
        part.locator("[name=channel]").fill("3")
        part.locator("[name=channel]").press("Enter")
        for move in (lambda: None, page.reload):
            move()
            assert part.locator(".facts").inner_text().startswith("Channel 3: tolerance 0.")
            assert part.locator(".sheet img").count()
            drawn = part.locator(".js-plotly-plot").first.evaluate("plot => plot.data.at(-1).y")
            close(drawn, [1, *results.channel_tolerance.query("channel == 3 and response == 'pooled'")["r"]], 1e-3)
        section = page.locator(".part", has=page.get_by_role("heading", name="Category selectivity of single channels"))
        values = pd.read_csv(downloaded(page, section.locator("button.csv")).path())
        expected = results.channels.query("response == 'pooled'").dropna(subset="selectivity")
        assert values["channel"].tolist() == expected["channel"].tolist()
        close(values["Category selectivity"], expected["selectivity"], 1e-4)


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value


def part(page, title):
    return page.locator(".part", has=page.get_by_role("heading", name=title, exact=True))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A page for a CNN and a transformer of twelve blocks, with views."""
    folder = tmp_path_factory.mktemp("mixed")
    results = invariscope.run(
        models=[
            {"model": CNN, "label": "cnn"},
            {"model": nets.vit(depth=12), "label": "vit " + "with a long name " * 8},
        ],
        stimuli=np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8),
        categories=list("abc"),
        size=16,
        transforms=["rotate:9,90,180", "shift:1,2", "flip"],
        no_figures=True,
        out=folder / "run",
    )
    write_page(Report.of_runs([results]).page("mixed"), results.path)
    return results


def test_a_model_without_a_class_token_is_named_and_the_view_is_chosen_once(browser, mixed):
    with opened(browser, mixed.path) as page:
        page.select_option("[name=features]", "cls")
        assert "lack of a class token: cnn" in part(page, "Invariance").locator(".shows").inner_text()
        assert page.locator("option[value='rotate 90°']").count() == 1
        page.select_option("[name=view]", "shift 2 px")
        shows = {each["title"]: each["shows"] for each in read(page)["parts"]}
        assert all("shift 2 px" in shows[title] for title in ("Tolerance over depth", "Geometry"))
        assert all(
            ", shift." in shows[title] for title in ("Tolerance over the levels", "Least and most tolerant images")
        )
        page.select_option("[name=model]", "cnn")
        section = part(page, "Invariance")
        assert section.locator(".shows").inner_text().startswith("cnn has no class token")
        assert not section.locator(".plot svg").count()
        assert not section.locator("button:visible").count()


def test_a_downloaded_figure_is_the_chart_as_shown_and_nothing_in_it_collides(browser, mixed, tmp_path):
    with opened(browser, mixed.path) as page:
        section = part(page, "Invariance")
        section.locator(".legendtoggle").first.click()
        page.wait_for_function("() => document.querySelector('.plot').data.some(t => t.visible === 'legendonly')")
        downloaded(page, section.locator("button.svg")).save_as(tmp_path / "hidden.svg")
        rows = pd.read_csv(io.StringIO(ElementTree.parse(tmp_path / "hidden.svg").getroot()[1].text))
        assert set(rows["model"]) == {mixed.models[1].label}
        assert ">cnn<" not in (tmp_path / "hidden.svg").read_text()
        page.select_option("[name=model]", index=2)
        downloaded(page, section.locator("button.svg")).save_as(tmp_path / "long.svg")
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((tmp_path / "long.svg").as_uri())
        boxes = "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
        own = page.locator(":root > text")
        lines, (legend,) = own.evaluate_all(boxes), page.locator(".legend").evaluate_all(boxes)
        assert mixed.models[1].label.strip() in "".join(own.all_text_contents())
        assert len(lines) > 2
        assert all(line["right"] <= 800 for line in (*lines, legend))
        assert all(line["bottom"] <= legend["top"] or line["top"] >= legend["bottom"] for line in lines)


def test_a_table_is_filtered_on_whole_values_keeps_its_names_in_sight_and_prints_whole(browser, mixed):
    with opened(browser, mixed.path, 390) as page:
        details = page.locator("[data-table=tolerance]")
        details.locator("summary").click()
        name = details.locator("tbody .joined").first
        name.wait_for()
        details.locator(".scroll").evaluate("box => box.scrollLeft = 1000")
        assert name.inner_text().startswith("cnn, pooled")
        assert 0 <= name.bounding_box()["x"] < 30
        assert details.locator("tbody tr").count() == 200 < len(mixed.tolerance)
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert details.locator("tbody tr").count() == len(mixed.tolerance)
        assert details.locator(".scroll").evaluate("box => box.scrollHeight <= box.clientHeight + 1")
        page.evaluate("dispatchEvent(new Event('afterprint'))")
        page.emulate_media(media="screen")
        details.locator("[name$=features]").select_option(label="cls (class token)")
        for column, value in {"layer": "B1", "transform": "rotate", "level": "9"}.items():
            details.locator(f"[name$={column}]").select_option(value)
        check_table(details, mixed.tolerance.query("features == 'cls' and layer == 'B1' and level == 9"))


@pytest.mark.parametrize("width", [1280, 390])
def test_a_cells_pictures_are_beside_the_matrix_and_a_click_holds_them(browser, mixed, width):
    with opened(browser, mixed.path, width) as page:
        section = part(page, "Correlation matrix")
        assert f"{section.locator('select').input_value()} (" in page.locator("#answer table").first.inner_text()
        area = section.locator(".nsewdrag")
        side = area.bounding_box()["width"] / 12
        area.click(position={"x": 7.5 * side, "y": 2.5 * side}, force=True)
        section.get_by_text("(held)").wait_for()
        area.hover(position={"x": 1.5 * side, "y": 9.5 * side}, force=True)
        assert section.locator(".cell figcaption").all_inner_texts() == ["2", "7"]
        boxes = [each.bounding_box() for each in (area, *section.locator(".cell img").all())]
        assert len(boxes) == 3
        assert max(box["y"] + box["height"] for box in boxes) - min(box["y"] for box in boxes) < 700
        text = downloaded(page, section.locator("button.csv")).path().read_text()
        assert 3 <= max(map(len, re.findall(r"\.(\d+)", text))) <= 7
        for move in (page.reload, lambda: section.locator("select").select_option(index=1)):
            move()
            assert section.locator(".cell figcaption").all_inner_texts() == ["2", "7"]
            value = section.locator(".plot").evaluate("plot => plot.data[0].z[2][7]")
            assert section.locator(".cell strong").inner_text() == f"r = {value} (held)"


def test_the_address_keeps_hidden_curves_and_open_tables(browser, mixed):
    hidden = "plot => plot.data.filter(trace => trace.visible === 'legendonly').map(trace => trace.legendgroup)"
    with opened(browser, mixed.path) as page:
        part(page, "Invariance").locator(".legendtoggle").first.click()
        page.locator("[data-table=tolerance] summary").click()
        page.locator("[data-table=invariance] summary").click()
        page.wait_for_function(
            "() => ['hidden', 'tolerance-open', 'invariance-open'].every(x => location.hash.includes(x))"
        )
        page.reload()
        assert set(part(page, "Invariance").locator(".plot").evaluate(hidden)) == {"cnn"}
        assert [each.get_attribute("data-table") for each in page.locator("details[open]").all()] == ["tolerance"]


def test_a_page_opens_on_what_its_answer_speaks_of(browser, awkward, tmp_path):
    signal = awkward.coordinates(LABEL, "raw", "relu2")
    responses = np.stack([np.random.default_rng(0).normal(size=signal.shape), signal])
    options = {"axes": ["area=V1,IT", "stimulus", "unit"], "permutations": 19}
    invariscope.compare(awkward, brain=responses, **options, out=tmp_path)
    with opened(browser, tmp_path) as page:
        assert "raw features, IT." in part(page, "Match to the brain").locator(".shows").inner_text()
        assert "ranked for IT." in part(page, "Models in order").locator(".shows").inner_text()


def test_captions_are_sentences_and_a_listed_file_exists(browser, pages):
    for name in ("run", "paired", "decode"):
        with opened(browser, pages / name) as page:
            assert all(text.startswith("This ") for text in page.locator(".shows").all_inner_texts())
            named = [text.split()[0] for text in page.locator("summary").all_inner_texts()]
            assert "ranking.csv" in named
            assert all((pages / name / file).exists() for file in named if file.endswith(".csv"))


def test_the_interval_of_a_single_layer_is_a_bar_and_is_called_one(browser, awkward, tmp_path):
    invariscope.decode(awkward, folds=3, model=LABEL, layers="relu2", out=tmp_path)
    with opened(browser, tmp_path) as page:
        section = part(page, "Reading out the label")
        assert "Each bar shows the 95% interval" in section.locator(".shows").inner_text()
        assert section.locator(".errorbar path").count()


def test_a_phone_has_room_for_the_models_names_and_for_the_matrix(browser, mixed):
    with opened(browser, mixed.path, 390) as page:
        assert page.locator("nav [name=model]").bounding_box()["width"] > 340
        assert max(map(len, page.locator("nav [name=model] option").all_inner_texts())) <= 36
        section = part(page, "Correlation matrix")
        assert section.locator(".nsewdrag").bounding_box()["width"] > 280
        assert section.locator(".colorbar .cbaxis text").count() == 3


def test_the_page_opens_on_the_answer_and_text_stays_text(browser, awkward):
    with opened(browser, awkward.path) as page:
        header, methods = page.inner_text("header"), page.inner_text("#methods")
        assert page.inner_text("#answer").startswith("How much does each model group the images by category?")
        assert {LABEL, f"untrained {LABEL}", "pixels"} <= set(page.locator("#answer td").all_inner_texts())
        assert all(
            word in header
            for word in ("Untrained weights", "nets.py:cnn", "16 × 16", "12 images", awkward.info["finished"][:10])
        )
        sentences = methods.split(". ")
        assert "Park" in methods
        assert "(s)" not in methods
        assert len(set(sentences)) == len(sentences)
        matrix, curves = part(page, "Correlation matrix"), part(page, "Invariance")
        assert (
            page.locator(".gallery h3").all_inner_texts() == NAMES == matrix.locator(".ytick text").all_text_contents()
        )
        assert LABEL in curves.locator(".legendtext").all_text_contents()
        files = {kind: downloaded(page, curves.locator(f"button.{kind}")) for kind in ("svg", "csv")}
        assert all(re.match("invariance-.*features", file.suggested_filename) for file in files.values())
        svg = ElementTree.parse(files["svg"].path()).getroot()
        assert svg[0].text.startswith(f"Invariance: {LABEL}, ")
        assert svg[1].text == files["csv"].path().read_text()


def test_a_swipe_over_a_chart_scrolls(browser, awkward):
    with opened(browser, awkward.path, 390) as page:
        page.locator(".HeatMap .plot").scroll_into_view_if_needed()
        box, before = page.locator(".HeatMap .nsewdrag").bounding_box(), page.evaluate("scrollY")
        assert box["width"] > 200
        touch, x, y = page.context.new_cdp_session(page), box["x"] + 100, box["y"] + 50
        for kind, points in [
            ("touchStart", [y]),
            *(("touchMove", [y + 15 * n]) for n in range(1, 10)),
            ("touchEnd", []),
        ]:
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": each} for each in points]}
            )
        page.wait_for_function(f"() => scrollY < {before - 50}", timeout=5000)


def test_figures_keep_text_as_text_and_stay_in_their_folder(awkward):
    figures = awkward.figures()
    for name, wanted in (("stimuli", NAMES), ("all-models", [LABEL])):
        texts = [text for text in figures[name].findobj(Text) if text.get_text() in wanted]
        assert len(texts) == len(wanted)
        assert not any(text.get_parse_math() for text in texts)
    untrained = {name for name, figure in figures.items() if "untrained" in figure.get_suptitle()}
    assert untrained == {name for name in figures if "+random" in name} != set()
    assert {path.stem for path in awkward.path.rglob("*.png")} == set(figures)


def test_each_kind_of_page_has_its_figures_and_only_its_own_methods(browser, pages, awkward, cli, pixels, tmp_path):
    cli("report", awkward.path, pixels("textures").path, "--out", "both", "--band", "sem", "--matrix-range", 0, 1)
    expected = {
        pages / "tolerance": (
            ["invariance-epochs-", "tolerance-late-raw", "views-early"],
            ["Invariance over training", "Epoch", "Biscione"],
            "Feature-map",
        ),
        pages / "brain": (
            ["brain-V1"],
            ["Noise ceiling (subjects)", "array.npy", "difference from pixels", "Holm", "floor"],
            "Park",
        ),
        pages / "layers": (["similarity"], ["Layer against layer", "Song"], "Park"),
        pages / "paired": (["tolerance-differences-raw"], ["Tolerance: difference from early"], "Park"),
        pages / "encode": (["encoding-IT"], ["Noise ceiling", "ridge"], "invariance"),
        pages / "decode": (["decoding-category", "confusions-"], ["Chance", "stratified"], "invariance"),
        tmp_path / "both": (
            ["all-models"],
            ["Synthetic stimuli", "different stimuli", "pixels (run0)", "pixels (run)", "SEM", "Colour from"],
            "ridge",
        ),
    }
    for folder, (figures, words, absent) in expected.items():
        assert all(list(folder.glob(f"figures/{name}*.pdf")) for name in figures), folder
        with opened(browser, folder) as page:
            text = page.text_content("header") + page.text_content("main")
            assert [word for word in words if word not in text] == []
            assert absent not in page.inner_text("#methods")
    assert "holds a run" in cli("report", awkward.path, "--out", pages / "brain", status=2)


@pytest.mark.parametrize("width", [1280, 390])
def test_pointing_at_a_time_shows_the_layers_scores_then(browser, awkward, tmp_path, width):
    signal = awkward.coordinates(LABEL, "pooled", "relu2")[:, :9, None] * [0, 1, 9, 1]
    brain = signal + signal.std() * np.random.default_rng(0).normal(size=(6, *signal.shape))
    axes = ["subject", "stimulus", "unit", "time=0,10,20,50ms"]
    found = invariscope.compare(awkward, brain=brain, axes=axes, features="pooled", permutations=99, out=tmp_path)
    scores = found.comparison.query("model == @LABEL").pivot(index="layer", columns="time", values="score")
    with opened(browser, tmp_path, width) as page:
        section = page.locator(".part").first
        cells, outline = read(page)["parts"][0]["traces"]
        close(cells["z"], scores, 1e-4)
        assert cells["x"] == [-5, 5, 15, 35, 55]
        assert {15, 35} <= set(outline["x"])
        profile = section.locator(".profile > div")
        assert profile.evaluate("plot => plot.layout.title.text") == "At 20 ms"
        area = section.locator(".plot .nsewdrag")
        area.hover(position={"x": 0.9 * area.bounding_box()["width"], "y": 20}, force=True)
        profile.get_by_text("At 50 ms").wait_for()
        close(profile.evaluate("plot => plot.data[0].x"), scores[50], 1e-4)
