"""The pages and the report, in headless Chromium."""

import re
import threading

import httpx
import pytest

from imageloop.views.run_view import word_diff
from tests.support.machine import TOKEN
from tests.support.models import answered, until
from tests.support.wire import completion

HOSTILE = "a red cat <img src=x onerror=\"document.title='pwned'\"> {{ 7*7 }} </textarea>"


def fits_and_shows_its_pictures(page):
    loaded = "[...document.images].every(image => image.loading == 'lazy' || image.naturalWidth > 0)"
    until(lambda: page.evaluate(loaded))
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not page.complaints


def test_the_prompts_changes_are_shown_word_by_word():
    assert word_diff("a red cat, day", "a red cat, night, rain") == [
        ("same", "a red cat,"),
        ("del", "day"),
        ("ins", "night, rain"),
    ]


@pytest.mark.slow
def test_on_a_phone_by_keyboard_a_run_is_started_watched_reviewed_and_rerun(machine, models, page):
    from playwright.sync_api import expect

    release = threading.Event()
    models.script("refine", completion({"prompt": HOSTILE}), models.usual)
    models.script("generate", lambda call: release.wait(60) and models.usual(call))
    models.script("critique", answered("cat"))
    service = machine.serve(IMAGELOOP_API_TOKEN=TOKEN)

    page.goto(service.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#prompt")).to_be_focused()
    page.keyboard.type(HOSTILE)
    for key in ("Tab", "Tab", "Space", "Tab", "Enter"):  # Past the options, tick the box, then Draw
        page.keyboard.press(key)

    expect(page.get_by_role("status")).to_contain_text("drawing 1.1")
    release.set()
    expect(page.get_by_role("status")).to_contain_text("Waiting for review")
    expect(page.locator("h1")).to_have_text(HOSTILE)
    assert fits_and_shows_its_pictures(page) and page.title() != "pwned"
    page.get_by_label("what should change").fill("add a hat")
    page.get_by_role("button", name="Ask for changes").press("Enter")
    page.get_by_role("button", name="Pick 4.2").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Approved")
    expect(page.locator(".hero")).to_contain_text("Picture 4.2")
    expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute(
        "href", re.compile("/workflows/")
    )

    page.get_by_label("Draw again from round").select_option("3")
    page.get_by_role("button", name="Rerun").press("Enter")
    expect(page.locator("footer")).to_contain_text("a rerun of")
    for path, text in (("/", "Approved"), ("/docs", "/v1/images/generations"), ("/runs/none", "no run none")):
        page.goto(service.url + path)
        expect(page.locator("main")).to_contain_text(text)
        assert fits_and_shows_its_pictures(page)
    assert all(url.startswith(service.url) for url in page.fetched)


@pytest.mark.slow
def test_a_runs_page_looks_seldom_and_not_at_all_while_hidden_or_in_review(machine, models, page):
    from playwright.sync_api import expect

    release = threading.Event()
    models.script("generate", lambda call: release.wait(100) and models.usual(call))
    service = machine.serve()
    httpx.post(f"{service.url}/v1/runs", json={"prompt": "a cat", "id": "a", "review": True, "candidates": 1})
    until(lambda: models.count("generate"))
    page.clock.install()
    page.goto(f"{service.url}/runs/a")
    expect(page.get_by_role("status")).to_contain_text("drawing 1.1")

    def requests_in(minutes):
        """By the page's clock. Each request is answered before it moves on."""
        before = len(page.fetched)
        for _ in range(minutes * 30):
            page.clock.run_for(2000)
            page.evaluate("refreshing")
        return sum("/runs/a" in url for url in page.fetched[before:])

    def set_hidden(hidden):
        page.evaluate(f"Object.defineProperty(document, 'hidden', {{value: {hidden}, configurable: true}})")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    assert 2 <= requests_in(minutes=2) <= 9
    set_hidden("true")
    assert requests_in(minutes=2) == 0 and page.evaluate("stream.readyState == EventSource.CLOSED")
    release.set()
    set_hidden("false")
    expect(page.get_by_role("status")).to_contain_text("Waiting for review")
    until(lambda: requests_in(minutes=2) == 0, 30)
    httpx.post(f"{service.url}/v1/runs/a/review", json={"action": "approve"})
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert not page.complaints


@pytest.mark.slow
def test_a_report_opens_with_no_server_and_fetches_nothing(machine, models, page):
    models.script("critique", answered("red"))
    machine.run("run", HOSTILE, "--id", "r")
    report = machine.run("report", "r", "--out", "report.html").out.strip()
    assert not machine.server()
    page.goto(f"file://{report}")

    assert page.locator("h1").inner_text() == HOSTILE and page.title() != "pwned"
    assert page.locator(".card img").count() == 6 and page.locator("ins").count() == 1
    assert page.locator(".grid tr").first.locator("th").count() == 7
    assert fits_and_shows_its_pictures(page) and page.fetched == [f"file://{report}"]
