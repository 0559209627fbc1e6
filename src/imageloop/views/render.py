from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from imageloop.domain import phrases
from imageloop.domain.links import run_path
from imageloop.domain.result import Status, Summary

TEMPLATES = Path(__file__).parent / "templates"


def badge_class(run: Status | Summary) -> str:
    if run.accepted:
        return "good"
    return {"failed": "bad", "running": "open", "cancelled": "plain", "completed": "miss"}[run.state]


_pages = Environment(
    loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_pages.globals |= {"phrases": phrases, "badge_class": badge_class, "run_path": run_path}


def render(name: str, **values: object) -> str:
    return _pages.get_template(f"{name}.html").render(values)
