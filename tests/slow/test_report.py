"""The page in a real browser, and users' text in it and in the figures."""

from contextlib import contextmanager

import numpy as np
import pytest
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


@contextmanager
def opened(chromium, folder):
    """Fails on any console error, and on any request but for the page itself."""
    url, trouble = (folder / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda r: r.url == url or r.url.startswith(("data:", "blob:")) or trouble.append(r.url))
        page.goto(url)
        yield page
        assert not page.locator("main b, main i, img[src=x]").count()
        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
        browser.close()
    assert not trouble


def test_the_page_works_and_text_stays_text(chromium, awkward):
    with opened(chromium, awkward.path) as page:
        assert "Untrained weights" in page.inner_text("header") and "Synthetic" not in page.inner_text("header")
        assert "16 × 16" in page.inner_text("#methods") and "Park" in page.inner_text("#methods")
        assert page.locator("figcaption").all_inner_texts() == NAMES
        assert set(NAMES) < set(page.locator("td").all_text_contents())
        assert page.locator(".matrices .ytick text").all_text_contents() == NAMES

        chart = page.locator(".chart").first
        chart.locator("select").select_option("raw features")
        assert LABEL in chart.locator(".legendtext").all_text_contents()
        chart.locator(".scatterlayer .point").last.hover(force=True)
        mean = awkward.invariance.query("features == 'raw' and layer == 'relu2'")["mean"].iloc[0]
        hover = chart.locator(".hovertext").text_content()
        assert hover.startswith(f"{LABEL}relu2: ") and float(hover.split()[1]) == pytest.approx(mean, rel=1e-3)

        for name, value in (("model", f"{LABEL}+random"), ("features", "raw features"), ("layer", "relu2")):
            page.select_option(f".matrices select[name={name}]", value)
        shown = page.locator(".matrices .plot").evaluate("plot => plot.data[0].z")
        close(shown, awkward.correlation(f"{LABEL}+random", "raw", "relu2"), 6e-5)


def test_figures_keep_text_as_text_and_stay_in_their_folder(awkward):
    figures = awkward.figures()
    for name, wanted in (("stimuli", NAMES), ("all-models", [LABEL])):
        texts = [text for text in figures[name].findobj(Text) if text.get_text() in wanted]
        assert len(texts) == len(wanted) and not any(text.get_parse_math() for text in texts)
    untrained = {name for name, figure in figures.items() if "untrained" in figure.get_suptitle()}
    assert untrained == {name for name in figures if "+random" in name} != set()
    assert {path.stem for path in awkward.path.parent.rglob("*.png")} == set(figures)


def test_reports_of_comparisons_and_of_several_runs(chromium, awkward, cli, pixels, tmp_path):
    np.save("brain.npy", np.random.default_rng(0).normal(size=(3, 12, 30)))
    cli("compare", awkward.path, "--brain", "brain.npy", "--kind", "responses", "--against", "pixels", "--out", "brain")
    cli("compare", awkward.path, "--method", "cka", "--out", "layers")
    cli("report", awkward.path, pixels("textures").path, "--out", "both", "--band", "sem")
    expected = {
        "brain": ["Noise ceiling", "Brain", "Difference from pixels", "Holm"],
        "layers": ["Layer against layer", "Song"],
        "both": ["Synthetic stimuli", "different stimuli", "pixels (run0)", "SEM"],
    }
    for folder, words in expected.items():
        assert list((tmp_path / folder / "figures").glob("*.pdf"))
        with opened(chromium, tmp_path / folder) as page:
            assert all(word in page.text_content("header") + page.text_content("main") for word in words)
    assert "holds a run" in cli("report", awkward.path, "--out", "brain", status=2)
