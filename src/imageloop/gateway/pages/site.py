"""Signing in and out, the API's own page, and the pages' scripts."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.errors import NotFound
from imageloop.gateway.access import COOKIE, constant_time_equal
from imageloop.gateway.dependencies import AccessDep, BaseUrl, FormText
from imageloop.views.render import TEMPLATES, page

router = APIRouter()


@router.get("/login")
async def sign_in_form(next: str = "/") -> str:
    return page("login", next=next)


@router.post("/login")
async def sign_in(
    request: Request, access: AccessDep, token: FormText = "", next: FormText = "/"
) -> Response:
    if not constant_time_equal(token.strip(), access.token):
        return HTMLResponse(page("login", next=next, error="That is not the token."), 401)
    on_this_site = re.fullmatch(r"/(?![/\\])[!-~]*", next)
    response = RedirectResponse(next if on_this_site else "/", 303)
    secure = (access.public_url or request.url.scheme).startswith("https")
    response.set_cookie(
        COOKIE, access.session, max_age=30 * 86400, httponly=True, samesite="lax", secure=secure
    )
    return response


@router.post("/logout")
async def sign_out() -> Response:
    response = RedirectResponse("/login", 303, {"Clear-Site-Data": '"cache", "storage"'})
    response.delete_cookie(COOKIE)
    return response


@router.get("/docs")
async def docs(request: Request, base_url: BaseUrl) -> str:
    return page("docs", api=request.app.openapi(), base_url=base_url)


@router.get("/scripts/{name}")
def script(name: str) -> Response:
    if name not in {path.name for path in TEMPLATES.glob("*.js")}:
        raise NotFound("there is no such script")
    return Response((TEMPLATES / name).read_bytes(), media_type="text/javascript")
