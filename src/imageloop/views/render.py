"""Filling in the templates."""

from contextvars import ContextVar
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader

from imageloop import pictures
from imageloop.domain import phrases
from imageloop.domain.listing import Summary
from imageloop.domain.names import run_path
from imageloop.domain.result import Image, Status
from imageloop.domain.text import digest
from imageloop.views import fields, run_view
from imageloop.views.fields import in_page_words
from imageloop.views.run_view import share

TEMPLATES = Path(__file__).parent / "templates"
signed_in = ContextVar("signed_in", default=False)  # The gateway sets it for each request.


def badge_class(run: Status | Summary) -> str:
    if run.accepted:
        return "good"
    return {"failed": "bad", "running": "open", "cancelled": "plain", "completed": "miss"}[run.state]


_pages = Environment(
    loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_pages.globals |= {
    "phrases": phrases,
    "badge_class": badge_class,
    "run_path": run_path,
    "download_name": run_view.download_name,
    "digest": digest,
    "in_page_words": in_page_words,
    "share": share,
    "beyond": fields.beyond,
    "FIELDS": fields.FIELDS,
    "PICTURE_BYTES": pictures.MAX_BYTES,
}


def render(name: str, **values: object) -> str:
    return _pages.get_template(f"{name}.html").render(values)


def picture_url(image: Image | str, side: int | None = None, **marks: str | None) -> str:
    query = urlencode({name: value for name, value in {"side": side, **marks}.items() if value})
    return f"/v1/{image if isinstance(image, str) else image.uri}" + (query and f"?{query}")


def page(name: str, **values: object) -> str:
    """As the gateway serves it: with navigation, forms and scripts, and pictures by their addresses."""
    return render(name, site=True, signed_in=signed_in.get(), src=picture_url, **values)
