"""The pages' forms and links, as a browser with no scripts uses them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from html import unescape

import httpx
import pytest

from tests.support.machine import TOKEN
from tests.support.models import until
from tests.support.wire import png

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
QUICK = {"prompt": "a red circle", "max_rounds": 1, "candidates": 1}


def errors_in(reply):
    return {
        name: unescape(text) for name, text in re.findall(r'id="(\w*)-error" role="alert">(.*?)<', reply.text)
    }


def run_of(web, reply, until_it=lambda run: run["state"] != "running"):
    assert reply.status_code == 303, errors_in(reply)
    path = f"/v1{reply.headers['location']}"
    return until(lambda: until_it(run := web.get(path).json()) and run)


def request_of(web, run):
    started = re.findall(r"event: started\ndata: (.*)", web.get(f"/v1/runs/{run['id']}/events").text)
    return json.loads(started[-1])["request"]


def ended(web, run_id, **fields):
    return web.post("/v1/runs?wait=50", json=QUICK | {"id": run_id} | fields).json()


def waiting(web, run_id):
    web.post("/v1/runs", json=QUICK | {"id": run_id, "review": True})
    until(lambda: web.get(f"/v1/runs/{run_id}").json()["review"] == "waiting")
    return f"/runs/{run_id}"


def listed(web, **search):
    return re.findall(r'class="whole" href="/runs/(.*?)"', web.get("/", params=search).text)


def test_mistakes_are_said_plainly_beside_their_fields_and_nothing_typed_or_uploaded_is_lost(web):
    typed = {
        "prompt": "a <b>circle",
        "max_rounds": "44",
        "seed": "x",
        "must": "a\r\n" + "b" * 201,
        "size": "big",
    }
    reply = web.post(
        "/", data=typed, files={"image": ("mine.png", png("mine")), "references": ("cv.pdf", b"%PDF")}
    )
    errors = errors_in(reply)

    assert reply.status_code == 422 and errors.pop("size").startswith("Must be like 1200x630")
    assert errors == {
        "max_rounds": "Use 20 or less.",
        "seed": "Use a whole number.",
        "must": "Line 2 has 201 characters; the most is 200.",
        "references": "“cv.pdf”: not a picture, or only part of one.",
    }
    assert "a &lt;b&gt;circle</textarea>" in reply.text and 'value="44"' in reply.text
    kept = re.search(r'name="image" value="(.*?)" checked', reply.text)[1]
    run = run_of(
        web, web.post("/", data=QUICK | {"image": kept, "checks": "Is there a circle?", "size": "3:2"})
    )
    assert run["best"]["parent"]["uri"] == kept and request_of(web, run)["checks"] == ["Is there a circle?"]
    assert run["best"]["image"]["width"] / run["best"]["image"]["height"] == pytest.approx(1.5, abs=0.01)


def test_what_the_set_up_cannot_honour_is_not_offered_and_is_refused_beside_its_field(web):
    assert 'name="max_cost"' not in web.get("/").text and 'name="image"' in web.get("/").text
    assert "No price is known" in errors_in(web.post("/", data=QUICK | {"max_cost": "1"}))["max_cost"]
    assert "mask" in errors_in(web.post("/", data=QUICK, files={"mask": ("m.png", png("m"))}))


def test_a_double_click_starts_one_run_and_the_same_form_after_its_end_another(web):
    form = QUICK | {"id": "form", "review": "true"}
    first, twin = web.post("/", data=form), web.post("/", data=form)
    web.post(f"{first.headers['location']}/cancel")
    run_of(web, first)
    again = web.post("/", data=form)
    web.post(f"{again.headers['location']}/cancel")

    assert first.headers["location"] == twin.headers["location"] != again.headers["location"]


def test_the_picture_on_a_runs_page_is_the_original_under_a_sensible_name(web):
    run = ended(web, "sku-7")
    html = web.get("/runs/sku-7").text
    link = re.search(r'href="([^"]*)" download="sku-7.png">Download', html)[1]

    assert (
        f'<img src="{link}"' in html and web.get(link).content == web.get(run["best"]["image"]["url"]).content
    )
    for url in (link, "/v1/runs/sku-7/image?best=true", link.replace("sku-7.png", "../sku-7.exe")):
        assert web.get(url).headers["content-disposition"] == "inline; filename*=UTF-8''sku-7.png"


def test_a_rerun_is_filled_in_and_changes_only_what_was_changed(web):
    odd = {"must": [" a red\ncircle"], "style": "flat", "avoid": ["a square"], "metadata": {"sku": "7"}}
    before = request_of(web, ended(web, "to-rerun", **odd))
    html = web.get("/runs/to-rerun/rerun").text
    assert ">a red circle</textarea>" in html and 'value="flat"' in html and 'value="2" selected' in html

    form = QUICK | {"must": "a red circle", "style": "bold", "avoid": "", "from_round": "2"}
    assert "max_rounds" in errors_in(web.post("/runs/to-rerun/rerun", data=form | {"max_rounds": "0"}))
    after = request_of(web, run_of(web, web.post("/runs/to-rerun/rerun", data=form)))
    rerun = after["rerun"] | {"id": "to-rerun", "from_round": 2}
    assert after == before | {"style": "bold", "avoid": [], "max_rounds": 2, "rerun": rerun}


def test_a_double_click_on_approve_is_no_conflict_but_anothers_late_answer_is_and_keeps_its_words(web):
    path, answer = waiting(web, "twice"), {"action": "approve", "pick": "1.1", "asked": "1"}
    with ThreadPoolExecutor() as pool:
        clicks = list(pool.map(lambda _: web.post(path, data=answer), range(2)))
    assert [run_of(web, click)["review"] for click in [*clicks, web.post(path, data=answer)]] == [
        "approved"
    ] * 3

    late = web.post(path, data=answer | {"action": "change", "changes": "add a hat"})
    assert late.status_code == 409 and "Someone else answered first" in late.text and "add a hat" in late.text


def test_a_change_counts_a_line_break_once_and_is_not_asked_twice(web):
    path, words = waiting(web, "changed"), "make it blue" + "\r\n." * 244
    answer = {"action": "change", "pick": "1.1", "asked": "1", "changes": words}
    box = {"left": "10", "top": "20", "right": "50", "bottom": "60"}
    wrong = web.post(path, data=answer | box | {"changes": f"{words}.", "right": "5"})
    assert errors_in(wrong)["changes"] == "This has 501 characters; the most is 500."
    assert "box" in errors_in(wrong) and "make it blue" in wrong.text

    run_of(web, web.post(path, data=answer | box), lambda run: len(run["rounds"]) == 2 and run["review"])
    run = run_of(web, web.post(path, data=answer | box), lambda run: True)
    assert "answer" not in run and run["review"] == "waiting" and len(run["rounds"]) == 2
    assert run["rounds"][1]["candidates"][0]["parent"] == run["rounds"][0]["candidates"][0]["image"]
    web.post(f"{path}/cancel")


def test_cancel_asks_first_and_next_waiting_goes_through_the_others(web):
    paths = [waiting(web, f"row-{number}") for number in range(3)]
    until(lambda: listed(web, state="waiting") == ["row-2", "row-1", "row-0"])
    following = [web.get("/next-waiting", params={"after": f"row-{n}"}).headers["location"] for n in range(3)]
    assert following == [paths[2], paths[0], paths[1]]

    assert "Cancel this run?" in web.get(f"{paths[0]}/cancel").text
    assert web.get(f"/v1{paths[0]}").json()["state"] == "running"
    assert [run_of(web, web.post(f"{path}/cancel"))["state"] for path in paths] == ["cancelled"] * 3
    assert "Nothing is waiting" in web.get("/next-waiting", follow_redirects=True).text


def test_runs_are_found_by_words_state_and_date_with_counts(web):
    ended(web, "find-a", prompt="a findable circle", max_rounds=9)
    ended(web, "find-b", prompt="a findable circle", avoid=["a circle"], metadata={"sku": "Z9"})
    today = datetime.now(UTC).date()
    before, after = (str(today + timedelta(days)) for days in (-2, 2))

    assert listed(web, q="Findable", since=before, until=str(today)) == ["find-b", "find-a"]
    assert listed(web, q="z9") == listed(web, q="findable", state="not-accepted") == ["find-b"]
    assert listed(web, since=after) == listed(web, until=before) == listed(web, batch="none") == []
    assert "All <b>2</b>" in web.get("/?q=findable").text and "Use a date" in web.get("/?since=soon").text
    found = web.get("/v1/runs", params={"q": "findable", "state": "accepted", "since": before}).json()
    assert ([run["id"] for run in found["runs"]], found["total"], found["counts"]["all"]) == (
        ["find-a"],
        1,
        2,
    )
    for empty in ({"batch": "none"}, {"since": after}, {"until": before}):
        assert web.get("/v1/runs", params=empty).json()["total"] == 0


def test_signed_out_a_link_or_a_form_leads_to_the_sign_in_and_back(service):
    with httpx.Client(base_url=service.url, headers=BROWSER) as browser:

        def back_from(reply):
            back = httpx.URL(reply.headers["location"]).params["next"]
            return browser.post("/login", data={"token": TOKEN, "next": back}).headers["location"]

        assert back_from(browser.get("/v1/pictures/ab/c.png?name=a")) == "/v1/pictures/ab/c.png?name=a"
        assert (
            "Sign out" in browser.get("/").text
            and "<h1>Not found" in browser.get("/v1/pictures/ab/c.png").text
        )
        browser.post("/logout")
        sent = browser.post("/runs/a/cancel", headers={"Referer": f"{service.url}/runs/a"})
        assert back_from(sent) == "/runs/a#unsent"
        for elsewhere in (
            "//other.example",
            "/\\other.example",
            "https://other.example",
            "/\t/other.example",
        ):
            assert browser.post("/login", data={"token": TOKEN, "next": elsewhere}).headers["location"] == "/"


def test_a_report_says_which_picture_the_store_has_lost_and_fails(web, service):
    run = ended(web, "lost", prompt="two pink triangles")
    (service.machine.home / run["best"]["image"]["uri"]).unlink()
    report = service.machine.run("report", "lost")
    html = (service.machine.folder / "lost.html").read_text()

    assert report.returncode == 1 and "missing from the store: picture 1.1" in report.err
    assert "Picture 1.1 is missing from the store" in html and 'src=""' not in html
