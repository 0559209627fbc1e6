"""The home page: start a run, or find one."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from os.path import commonprefix
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, Field

from imageloop.client import Client
from imageloop.domain.listing import Page
from imageloop.domain.names import run_path
from imageloop.domain.text import clip
from imageloop.errors import BadInput, NotFound
from imageloop.gateway.dependencies import ClientDep
from imageloop.gateway.pages.forms import Form, fresh_form, read_form, start_from, values_in
from imageloop.views.render import page

RUNS_PER_PAGE = 24
DAY_MINUTES = 24 * 60

router = APIRouter()


class SearchForm(BaseModel):
    q: str = ""
    state: str = ""
    batch: str = ""
    since: str = ""
    until: str = ""
    offset: int = Field(default=0, gt=-DAY_MINUTES, lt=DAY_MINUTES)  # The browser's minutes ahead of UTC
    after: str = ""

    def link(self, **changes: str) -> str:
        asked = self.model_dump() | {"after": ""} | changes
        return "/?" + urlencode({name: value for name, value in asked.items() if value})

    async def found(self, client: Client) -> Page:
        since, until = self._moment("since", time.min), self._moment("until", time.max)
        return await client.runs(
            RUNS_PER_PAGE, self.after, q=self.q, state=self.state, batch=self.batch, since=since, until=until
        )

    def _moment(self, name: str, at: time) -> datetime | None:
        if not (day := getattr(self, name)):
            return None
        try:
            return datetime.combine(date.fromisoformat(day), at, timezone(timedelta(minutes=self.offset)))
        except ValueError:
            raise BadInput(f"{name}: Use a date such as 2027-01-31") from None


@router.get("/")
async def home(http: Request, client: ClientDep, search: Annotated[SearchForm, Query()]) -> str:
    return await _page(client, search, None if http.query_params else fresh_form())


@router.post("/")
async def start(http: Request, client: ClientDep) -> Response:
    form = await read_form(http, client)
    if run_id := await start_from(client, form, values_in(form.texts)):
        return RedirectResponse(run_path(run_id), 303)
    return HTMLResponse(await _page(client, SearchForm(), form), 422)


@router.get("/next-waiting")
async def next_waiting(client: ClientDep, after: str = "") -> Response:
    """The run below this one in the list of those that wait for a review, going round at its end."""
    began = None
    with suppress(NotFound):  # By its start, as it is no longer in that list once it has been answered.
        began = (await (await client.cluster()).describe(after)).start_time if after else None
    for until in (began, None):
        place = None
        while True:
            waiting = await client.runs(RUNS_PER_PAGE, place, state="waiting", until=until)
            if found := [run.id for run in waiting.runs if run.id != after]:
                return RedirectResponse(run_path(found[0]), 303)
            if not (place := waiting.next):
                break
    return RedirectResponse(SearchForm(state="waiting").link(), 303)


async def _page(client: Client, search: SearchForm, form: Form | None) -> str:
    sought = Form({name: str(value) for name, value in search})
    try:
        listing = await search.found(client)
    except BadInput as error:
        listing = Page(runs=[])
        sought.refuse(error)
    return page(
        "home",
        form=form,
        setup=form and await client.setup(),
        search=search,
        errors=sought.errors,
        listing=listing,
        titles=titles([run.prompt for run in listing.runs]),
    )


OPENING, CONTEXT = 2, 2  # Words kept from the start, and before the first that differs
ALWAYS_SEEN = 30  # Characters: what even a phone's card has room for, before a few more words
LONGEST = 200


def titles(prompts: list[str]) -> list[str]:
    """Short ones for long prompts, which keep the words that tell them apart."""
    return [clip(_title(prompt, prompts), LONGEST) for prompt in prompts]


def _title(prompt: str, others: list[str]) -> str:
    starts = (commonprefix([prompt, other]) for other in others if other != prompt)  # noqa: RUF071 (not paths)
    shared = max(starts, key=len, default="")
    if len(shared) <= ALWAYS_SEEN:
        return prompt
    # Where words have no spaces between them, as in Chinese, characters stand in.
    opening = " ".join(shared.split(" ")[:OPENING])[: ALWAYS_SEEN // 2]
    context = " ".join(shared.split(" ")[-CONTEXT - 1 :])[-ALWAYS_SEEN // 2 - 5 :]
    return f"{opening} … {context}{prompt[len(shared) :]}"
