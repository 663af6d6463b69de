"""The page in Chromium: on a desk, on a phone and on paper."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from reports import model, results

from pareflow.models.artifact import Artifact
from pareflow.report.page import write_page

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def page(browser, tmp_path):
    models = [model("dense", 10), model("x" * 64, 9.5, 900), model("light:int8", 100 / 21, 3, 2)]
    absent = Artifact(
        "dense", "tensorrt", "fp16", status="failed", reason="<script>alert(1)</script>" + "/x" * 99
    )
    (file := tmp_path / "reports/index.html").parent.mkdir()
    write_page(results(tmp_path, models, absences=[absent]), file, tmp_path)
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda happened: events.append(repr(happened)))
    page.goto(file.as_uri())
    yield page
    opened = list(dict.fromkeys([file.as_uri(), page.url]))
    assert [event for event in events if not event.startswith("data:")] == opened
    page.close()


def test_it_opens_with_the_answer_and_links_to_the_photographs(page):
    assert page.locator("h2").first.inner_text() == "Ship light in int8 on onnxruntime"
    assert page.locator("pre").bounding_box()["y"] < page.viewport_size["height"]
    assert page.locator(".gallery figcaption").first.inner_text().startswith("cat → <b>")
    assert page.locator("img").count() == 0
    page.get_by_role("link", name="another page shows them").click()
    page.wait_for_load_state()
    assert page.locator("img").count() == 5 + 8
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_a_click_sorts_by_number_and_another_reverses(page):
    medians = page.locator(".sortable tbody td:nth-child(2)")
    orders = []
    for _ in range(2):
        page.get_by_role("button", name="Median").click()
        orders.append([float(text) for text in medians.all_inner_texts()])
    assert orders[0] == sorted(orders[0]) == orders[1][::-1]
    assert orders[0][0] < 5 < 9.9 < orders[0][-1]


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("print", 718)])
def test_nothing_is_wider_than_a_phone_or_a_sheet(page, media, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    label = page.locator("figure:visible text", has_text="Median latency")
    assert label.bounding_box()["height"] >= 11


def test_printing_opens_what_was_folded(page):
    count = "document.querySelectorAll('details:not([open])').length"
    page.evaluate(f"addEventListener('beforeprint', () => window.folded = {count})")
    assert page.pdf().startswith(b"%PDF")
    assert (page.evaluate("folded"), page.locator("details:not([open])").count()) == (0, 1)
