"""The pages. Each form works without scripts, and posts to the address that shows it."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from imageloop.gateway.pages import batch, home, rerun, run, sheet, site

router = APIRouter(default_response_class=HTMLResponse)
for part in (home, run, rerun, sheet, batch, site):
    router.include_router(part.router)
