"""The page in a real browser, and users' text in it and in the figures."""

import html
from contextlib import contextmanager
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

NAMES = ["<img src=x onerror=go()>", "=2+3", r"$\oops{$", "</script><b>"]
LABEL = "_<i>$x$/../%{y}"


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
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, folder, width=1280):
    """Fails on any console error, on any request but for the page itself, and on a page wider than its window."""
    url, trouble = (folder / "report.html").as_uri(), []
    with browser.new_context(viewport={"width": width, "height": 800}, has_touch=width < 500) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda r: r.url.startswith((url, "data:", "blob:")) or trouble.append(r.url))
        page.goto(url)
        yield page
        assert not page.locator("main b, main i, header i, img[src=x]").count()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not trouble


READ = """() => ({
  choice: [...document.querySelectorAll("nav select")].map((select) => select.value),
  parts: [...document.querySelectorAll(".part")].map((section, n) => ({
    spec: { ...data.parts[n], items: null, shared: null }, entry: section.querySelector("select").value,
    fixed: section.querySelector("[type=checkbox]")?.checked, traces: section.querySelector(".plot").data ?? [],
    shows: section.querySelector(".shows").textContent, pictures: section.querySelectorAll(".plot img").length })),
})"""


def check_charts(page, folder, run):
    """Each chart shows the rows of the CSV file that the menus name."""
    state = page.evaluate(READ)
    model, features = state["choice"]
    first = model or run.models[0].label
    for part in state["parts"]:
        spec, traces, entry = part["spec"], part["traces"], part["entry"]
        if spec["kind"] == "pictures":
            assert part["pictures"] > 2 and first in part["shows"]
        elif spec["title"] == "Confusions":
            rows = pd.read_csv(folder / "predictions.csv").query(
                "model == @first and (features == @features or model == 'pixels')"
            )
            close(
                np.diagonal(traces[0]["z"]).mean(),
                (rows["label"] == rows["predicted"]).groupby(rows["layer"]).mean().max(),
                1e-4,
            )
        elif spec["kind"] == "matrix":
            matrix = (run.correlation if run.has_matrices else run.category_correlation)(
                first, "raw" if first == "pixels" else features, entry
            )
            close(traces[0]["z"], matrix, 3e-5)
            own = matrix[~np.eye(len(matrix), dtype=bool)]
            close([traces[0]["zmin"], traces[0]["zmax"]], [-1, 1] if part["fixed"] else [own.min(), own.max()])
        else:
            path = folder / f"{spec['table']}.csv"
            table = pd.read_csv(path if path.exists() else run.path / path.name).rename(
                columns=lambda name: name.removesuffix("_a")
            )
            check_chart(spec, traces, table, entry, model, first, features, run)


def check_chart(spec, traces, table, entry, model, first, features, run):
    if "features" in table:
        table = table[(table["features"] == features) | (table["model"] == "pixels")]
    if spec["pick"] and spec["kind"] != "map":
        table = table[
            [
                " ".join(f"{v:g}" if isinstance(v, float) else v for v in row if v == v) == entry
                for row in table[spec["pick"]].to_numpy()
            ]
        ]
    if spec["kind"] != "curves":
        rows = table if spec["x"] == "epoch" else table[table["model"] == first]
        if spec["kind"] == "profile":
            return close(
                [y for trace in traces[:-1] for y in trace["y"]],
                [y for _, own in rows.groupby("layer", sort=False) for y in own[spec["y"]]],
                0,
            )
        return close((np.transpose if spec["kind"] == "map" else np.array)(traces[0]["z"]).ravel(), rows[spec["y"]], 0)
    wanted = (
        [first]
        if spec["alone"]
        else [info.label for info in run.models if model in ("", info.label, *info.control_for)]
    )
    curves = {
        html.unescape(trace["name"]): n for n, trace in enumerate(traces) if "name" in trace and "legendgroup" in trace
    }
    assert list(curves) == [label for label in wanted if label in set(table["model"])]
    for label, n in curves.items():
        rows = table[table["model"] == label]
        close(traces[n]["y"][: len(rows)], rows[spec["y"]], 0)
        if "error_y" in traces[n]:
            bar, (y,) = traces[n]["error_y"], traces[n]["y"]
            close([[y - bar["arrayminus"][0], y + bar["array"][0]]], rows[["ci_low", "ci_high"]], 1e-12)
        elif spec["band"]:
            close([traces[n - k]["y"][: len(rows)] for k in (2, 1)], rows[["ci_low", "ci_high"]].dropna().T, 0)


def check_table(details, expected):
    shown = details.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    assert len(shown) == min(200, len(expected))
    for position, name in enumerate(expected):
        cells, own = [row[position] for row in shown], expected[name][:200]
        if own.dtype.kind in "if":
            close([np.nan if cell in ("", "undefined") else float(cell) for cell in cells], own, 6e-5)
        else:
            assert cells == [text.removeprefix("'") for text in own]


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["run", "tolerance", "brain", "layers", "encode", "decode"])
def test_charts_and_tables_show_their_files_after_each_control_back_and_reload(browser, pages, name, width):
    folder, run = pages / name, invariscope.load(pages / ("tolerance" if name == "tolerance" else "run"))
    with opened(browser, folder, width) as page:
        check_charts(page, folder, run)
        for control in page.locator("select").all()[::-1]:
            for index in (-1, 1) if control.is_visible() else ():
                control.select_option(index=index % control.locator("option").count())
                check_charts(page, folder, run)
        for box in page.locator("[type=checkbox]").all():
            box.check()
        for details in page.locator("details").all():
            path = folder / f"{details.get_attribute('data-table')}.csv"
            path = path if path.exists() else run.path / path.name
            details.evaluate("details => details.open = true")
            details.locator("tbody tr").first.wait_for()
            check_table(details, pd.read_csv(path))
        details = page.locator("details").first
        path = folder / f"{details.get_attribute('data-table')}.csv"
        table = pd.read_csv(path)
        by = next(column for column in ("mean", "score", "accuracy") if column in table)
        details.locator("input").fill("POOLED")
        for _ in range(2):
            details.get_by_role("button", name=by).first.click()
        before = page.evaluate(READ)
        for move in (lambda: None, page.reload, lambda: (page.goto("about:blank"), page.go_back())):
            move()
            check_charts(page, folder, run)
            assert page.evaluate(READ) == before
            check_table(details, table.query("features == 'pooled'").sort_values(by, ascending=False, kind="stable"))
        with page.expect_download() as download:
            details.locator("button.csv").click()
        assert download.value.path().read_bytes() == path.read_bytes()


def test_the_page_opens_on_the_answer_and_text_stays_text(browser, awkward):
    with opened(browser, awkward.path) as page:
        header, methods = page.inner_text("header"), page.inner_text("#methods")
        assert page.inner_text("#answer").startswith(f"{LABEL} is most invariant at") and "pixels (difference" in header
        assert all(
            word in header
            for word in ("Untrained weights", "nets.py:cnn", "16 × 16", "12 images", awkward.info["finished"][:10])
        )
        sentences = methods.split(". ")
        assert "Park" in methods and "(s)" not in methods and len(set(sentences)) == len(sentences)
        assert (
            page.locator(".gallery figcaption").all_inner_texts()
            == NAMES
            == page.locator(".matrix .ytick text").all_text_contents()
        )
        assert LABEL in page.locator(".curves .legendtext").all_text_contents()
        area = page.locator(".matrix .nsewdrag")
        side = area.bounding_box()["width"] / 12
        area.hover(position={"x": 7.5 * side, "y": 2.5 * side}, force=True)
        page.locator(".cell img").first.wait_for()
        assert (
            page.locator(".cell figcaption").all_inner_texts() == ["2", "7"] and page.locator(".cell img").count() == 2
        )
        files = {}
        for kind in ("svg", "csv"):
            with page.expect_download() as download:
                page.locator(f".curves button.{kind}").first.click()
            assert (
                download.value.suggested_filename.startswith("invariance-")
                and "features" in download.value.suggested_filename
            )
            files[kind] = download.value.path()
        svg, rows = ElementTree.parse(files["svg"]).getroot(), pd.read_csv(files["csv"])
        assert svg[0].text.startswith(f"Invariance: {LABEL}, ") and svg[1].text == files["csv"].read_text()
        close(
            rows["mean"],
            rows.drop(columns="mean").merge(awkward.invariance, on=["model", "features", "layer"])["mean"],
            1e-9,
        )


def test_a_swipe_over_a_chart_scrolls(browser, awkward):
    with opened(browser, awkward.path, 390) as page:
        page.locator(".matrix .plot").scroll_into_view_if_needed()
        box, before = page.locator(".matrix .nsewdrag").bounding_box(), page.evaluate("scrollY")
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
        assert len(texts) == len(wanted) and not any(text.get_parse_math() for text in texts)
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
            ["Noise ceiling (subjects)", "array.npy", "Difference from pixels", "Holm", "floor"],
            "Park",
        ),
        pages / "layers": (["similarity"], ["Layer against layer", "Song"], "Park"),
        pages / "paired": (["tolerance-differences-raw"], ["Tolerance: difference from early"], "Park"),
        pages / "encode": (["encoding-IT"], ["Noise ceiling", "ridge"], "invariance"),
        pages / "decode": (["decoding-category", "confusions-"], ["Chance", "stratified"], "invariance"),
        tmp_path / "both": (
            ["all-models"],
            ["Synthetic stimuli", "different stimuli", "pixels (run0)", "pixels (run)", "SEM", "from 0 to 1"],
            "ridge",
        ),
    }
    for folder, (figures, words, absent) in expected.items():
        assert all(list(folder.glob(f"figures/{name}*.pdf")) for name in figures), folder
        with opened(browser, folder) as page:
            text = page.text_content("header") + page.text_content("main")
            assert [word for word in words if word not in text] == [] and absent not in page.inner_text("#methods")
    assert "holds a run" in cli("report", awkward.path, "--out", pages / "brain", status=2)
