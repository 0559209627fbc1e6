"""Reviews, the grid and the small things, in headless Chromium."""

import re
import threading

import httpx
import pytest

from tests.gateway.test_browser import expect
from tests.support.machine import TOKEN
from tests.support.models import answered, until
from tests.support.wire import completion

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
PLAIN = {"refine": "never", "candidates": 1, "max_rounds": 2}


@pytest.fixture
def web(machine):
    with httpx.Client(base_url=machine.serve().url, timeout=120) as client:
        yield client


def test_a_grids_row_does_what_its_button_says_and_says_when_it_cannot(web, models, page):
    models.script("critique", answered("red"))
    rows = [{"id": name, "prompt": f"a {name} " + "and more " * 300} for name in ("mug", "hat", "cap")]
    web.post("/v1/batches", json={"id": "b", "rows": rows, "defaults": PLAIN})
    web.get("/v1/batches/b?wait=60")
    page.goto(f"{web.base_url}/batches/b")
    mug, hat, cap = (page.locator(f"#row-{number}") for number in (1, 2, 3))

    mug.get_by_placeholder("What should change?").fill("make it blue")
    mug.get_by_role("button", name="Use this one").click()
    expect(mug).to_contain_text("Approved")
    assert models.count("generate") == 6

    page.context.set_offline(True)
    hat.get_by_role("button", name="Use this one").click()
    expect(hat.get_by_role("alert")).to_contain_text("was not sent")
    page.context.set_offline(False)
    page.route(
        "**/*since=*", lambda route: route.fulfill(status=204)
    )  # So that it doesn't hear of the removal
    web.post("/v1/batches", json={"id": "b", "rows": rows[:2], "defaults": PLAIN})
    cap.get_by_role("button", name="Use this one").click()
    expect(cap.get_by_role("alert")).to_contain_text("has no row cap")

    mug.get_by_role("link", name="Open its run").click()
    page.get_by_role("link", name="Its batch").click()
    expect(page.locator("#standing")).to_contain_text("2 rows")


def test_next_waiting_goes_through_all_in_order_past_those_that_are_skipped(web, page):
    ids = [f"run-{number}" for number in range(30)]
    for run_id in ids:
        web.post("/v1/runs", json=PLAIN | {"id": run_id, "prompt": "a cat", "review": True})
    until(lambda: web.get("/v1/runs?state=waiting").json()["total"] == 30, 120)

    page.goto(f"{web.base_url}/next-waiting")
    for number in reversed(range(30)):
        expect(page).to_have_url(re.compile(f"/runs/run-{number}$"))
        if number == 27:
            page.get_by_role("button", name="Approve picture").click()
            expect(page.get_by_role("status")).to_contain_text("Approved")
        page.get_by_role("link", name="Next waiting").click()
    expect(page).to_have_url(re.compile("/runs/run-29$"))


def test_checks_with_no_answer_are_not_shown_as_missed_and_a_lost_picture_is_named(
    web, machine, models, page
):
    models.script("critique", completion("Lovely weather."))
    run = web.post("/v1/runs?wait=60", json=PLAIN | {"id": "a", "prompt": "a cat"}).json()
    (machine.home / run["best"]["image"]["uri"]).unlink()
    page.goto(f"{web.base_url}/runs/a")

    expect(page.locator("#picture")).to_contain_text("Not answered")
    expect(page.locator("#large")).to_contain_text("This picture is missing")
    assert not page.get_by_label("missed").count() and "Not met" not in page.content()


def test_a_live_update_keeps_the_focus_and_the_scroll(web, models, page):
    go = threading.Event()
    models.script("critique", *[answered("red")] * 5, lambda call: go.wait(60) and answered("red")(call))
    web.post("/v1/runs", json=PLAIN | {"id": "a", "prompt": "a cat", "max_rounds": 6})
    until(lambda: models.count("critique") == 6)
    page.goto(f"{web.base_url}/runs/a")
    page.locator("a[data-pick]").nth(2).focus()
    page.evaluate("answers.scrollTo(60, 0); scrollTo(0, 900)")
    go.set()

    expect(page.get_by_role("status")).to_contain_text("out of rounds")
    assert page.evaluate("[answers.scrollLeft, scrollY, document.activeElement.search]") == [
        60,
        900,
        "?pick=3.1",
    ]
    question, table = (
        page.locator(each).first.bounding_box() for each in ("#answers tr + tr th", "#answers")
    )
    assert question["x"] >= table["x"]


def test_the_sign_in_page_the_apis_page_and_a_forms_messages(machine, page):
    url, refused = machine.serve(IMAGELOOP_API_TOKEN=TOKEN).url, []
    page.on("response", lambda reply: reply.status == 401 and refused.append(reply.url))
    page.goto(f"{url}/docs")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#NewRun")).to_contain_text("What the picture should show.")
    assert f"curl '{url}/v1/runs" in page.inner_text("main") and not refused

    form = {"prompt": "a cat", "strategy": "classic", "checks": "Is it red?"}
    assert "“Your own checks” and" in page.request.post(url, form=form).text()


def test_the_contact_sheet_and_the_command_give_the_pages_real_address(web, machine, page):
    (machine.folder / "a.csv").write_text("id,prompt\nmug," + "a long story " * 300)
    command = machine.run("batch", "a.csv", "--out", "out", "--review", "--candidates", 1)
    assert f"{web.base_url}/batches/" in command.err and "out/contact-sheet.html" in command.err

    page.goto((machine.folder / "out/contact-sheet.html").as_uri())
    assert page.locator(".card").bounding_box()["height"] < 800
    page.get_by_role("link", name="Review it").click()
    expect(page.get_by_role("button", name="Approve picture")).to_be_visible()
