"""The report on a phone, on a desk and on paper."""

import pytest
from playwright.sync_api import expect

from tests.support import HOSTILE, awkward_report, customers, run

pytestmark = pytest.mark.browser
CUT = """[...document.querySelectorAll('td, th, .bar span, summary')]
  .filter(each => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > innerWidth)
  .map(each => each.textContent)"""


@pytest.fixture(scope="module")
def reports():
    prices = customers().assign(spend=lambda rows: rows.spend * 4e4)
    searched = run(prices, {"target": "spend", "search": {"grid": {"model.alpha": [1, 99]}}, "score_by": ["city"]})
    return {"wide": awkward_report(), "large numbers": searched.report()}


@pytest.mark.parametrize("name", ["wide", "large numbers"])
@pytest.mark.parametrize("media, width", [("screen", 360), ("screen", 1200), ("print", 670)])
def test_nothing_is_cut(page, reports, name, media, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.set_content(reports[name])
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(CUT) == []
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_300_columns_stay_short_and_each_can_be_opened(page, reports):
    page.set_content(reports["wide"])
    assert page.evaluate("document.documentElement.scrollHeight") < 8000
    page.get_by_text("more columns").last.click()
    entry = page.locator(".column", has_text=HOSTILE).first
    entry.locator("summary").click()
    expect(entry.get_by_text("Missing values become")).to_be_visible()
