"""report.html in Chromium, at the widths of a phone and of a laptop."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium")
MIN_LABEL_PIXELS = 9

LIST_OVERFLOWING_ELEMENTS = """() => [...document.querySelectorAll("html, body *:not(svg *)")]
    .filter(element => element.getBoundingClientRect().right > innerWidth || element.scrollWidth > innerWidth)
    .map(element => element.outerHTML.slice(0, 80))"""
LIST_CHART_FONT_SIZES = """() => [...document.querySelectorAll("svg text")]
    .map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"""
LIST_HEAT_MAP_SCALES = """() => [...document.querySelectorAll(".attention img")]
    .map(image => image.width / image.naturalWidth)"""
HEAT_MAP_FONT_PIXELS = 11 * 96 / 72


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium, and there is none on PATH")
@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_fits_the_screen_and_explains_each_table_and_figure(reference_project, width, tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": width, "height": 900})
        page.goto((reference_project / "report.html").as_uri())
        page.screenshot(path=tmp_path / "report.png", full_page=True)

        assert page.evaluate(LIST_OVERFLOWING_ELEMENTS) == []
        assert min(page.evaluate(LIST_CHART_FONT_SIZES)) >= MIN_LABEL_PIXELS
        assert min(page.evaluate(LIST_HEAT_MAP_SCALES)) * HEAT_MAP_FONT_PIXELS >= MIN_LABEL_PIXELS

        summaries = page.locator("section > h2 + p").all_inner_texts()
        assert ["than the baseline" in summary for summary in summaries] == [True] * 3
        captions = page.locator("table.metrics caption").all_inner_texts()
        assert ["The baseline" in caption for caption in captions] == [True] * 3
        assert page.locator("figure:not(:has(figcaption))").count() == 0
        assert page.locator("figure img").count() == page.locator("img").count() > 0
        assert page.evaluate("() => [...document.images].every(image => image.alt && image.naturalWidth)")

        # Users' names and texts can be long, and have no space to break at.
        page.evaluate("""() => document.querySelectorAll("h3, h4, .key, .model th, .poems p, .wide td:not(.number)")
            .forEach(element => element.append("x".repeat(200)))""")
        assert page.evaluate(LIST_OVERFLOWING_ELEMENTS) == []
