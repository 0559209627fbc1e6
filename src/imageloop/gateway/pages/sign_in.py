"""Signing in with the service's token, and out."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.gateway.access import COOKIE, constant_time_equal
from imageloop.gateway.dependencies import AccessDep, FormText
from imageloop.views.render import page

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
