"""The pages: start a run, watch it, browse, review and rerun. Forms work without scripts."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.client import new_id
from imageloop.domain.links import run_path
from imageloop.domain.model import parse
from imageloop.domain.request import Request as RunRequest
from imageloop.domain.request import Review
from imageloop.errors import BadInput, NotFound
from imageloop.gateway.access import COOKIE, constant_time_equal
from imageloop.gateway.dependencies import AccessDep, ClientDep, PathId
from imageloop.storage.runs import digest
from imageloop.views.render import TEMPLATES, page
from imageloop.views.run_view import RunView

RUNS_PER_PAGE = 24
Text = Annotated[str, Form()]

router = APIRouter(default_response_class=HTMLResponse)


@router.get("/")
async def home(client: ClientDep, after: str | None = None) -> str:
    return page("home", listing=await client.runs(RUNS_PER_PAGE, after), after=after, form={"id": new_id()})


@router.post("/runs")
async def start(request: Request, client: ClientDep) -> Response:
    form = {name: value for name, value in (await request.form()).items() if isinstance(value, str)}
    fields: dict[str, object] = {
        name: value.strip().replace("\r\n", "\n") for name, value in form.items() if value
    }
    for name in ("must", "avoid"):
        fields[name] = [line.strip() for line in form.get(name, "").splitlines() if line.strip()]
    run_id = form.get("id")  # Chosen with the form, so that a double click starts one run.
    fields.pop("id", None)
    try:
        run_request = parse(RunRequest, fields, strict=False)
    except BadInput as error:
        return HTMLResponse(
            page("home", listing=await client.runs(RUNS_PER_PAGE), after=None, form=form, error=error), 422
        )
    return _redirect_to_run(await client.submit(run_request, id=_run_id_for(run_id, run_request)))


@router.get("/runs/{id}")
async def show(run_id: PathId, client: ClientDep) -> str:
    # The events first: live.js goes by their number, so they must not be newer than the status.
    events = await client.events_so_far(run_id)
    view = RunView(await client.status(run_id), events)
    temporal_url = (await client.cluster()).temporal.run_url(run_id)
    return page("run", view=view, temporal_url=temporal_url, new_id=new_id())


@router.post("/runs/{id}/review")
async def review(run_id: PathId, client: ClientDep, pick: Text = "", changes: Text = "") -> Response:
    place = dict(zip(("round", "slot"), pick.split("."), strict=False))
    answer = {"action": "approve"} | place if pick else {"action": "change", "changes": changes}
    await client.review(run_id, parse(Review, answer, strict=False))
    return _redirect_to_run(run_id)


@router.post("/runs/{id}/cancel")
async def cancel(run_id: PathId, client: ClientDep) -> Response:
    await client.cancel(run_id)
    return _redirect_to_run(run_id)


@router.post("/runs/{id}/rerun")
async def rerun(
    run_id: PathId, client: ClientDep, from_round: Annotated[int, Form()], rerun_id: Text = ""
) -> Response:
    run_request = await client.rerun_request(run_id, from_round)
    return _redirect_to_run(await client.submit(run_request, id=_run_id_for(rerun_id, run_request)))


@router.get("/login")
async def login_form(next: str = "/") -> str:
    return page("login", next=next)


@router.post("/login")
async def login(request: Request, access: AccessDep, token: Text = "", next: Text = "/") -> Response:
    if not constant_time_equal(token.strip(), access.token):
        return HTMLResponse(page("login", next=next, error="That is not the token."), 401)
    response = (
        _redirect_to_run(unquote(next.removeprefix("/runs/")))
        if next.startswith("/runs/")
        else RedirectResponse("/", 303)
    )
    secure = (access.public_url or request.url.scheme).startswith("https")
    response.set_cookie(
        COOKIE, access.session, max_age=30 * 86400, httponly=True, samesite="lax", secure=secure
    )
    return response


@router.get("/docs")
async def docs(request: Request) -> str:
    return page("docs", api=request.app.openapi())


@router.get("/scripts/{name}")
def script(name: str) -> Response:
    if name not in {path.name for path in TEMPLATES.glob("*.js")}:
        raise NotFound("there is no such script")
    return Response((TEMPLATES / name).read_bytes(), media_type="text/javascript")


def _run_id_for(form_id: str | None, run_request: RunRequest) -> str | None:
    """Going back and sending the form with other words is another run, not a conflict."""
    return f"{form_id[:40]}{digest(run_request.model_dump_json())[:3]}" if form_id else None


def _redirect_to_run(run_id: str) -> Response:
    return RedirectResponse(run_path(run_id), 303)
