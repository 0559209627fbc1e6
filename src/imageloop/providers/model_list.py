"""`GET /models`, as OpenAI-compatible chat and image servers answer it."""

from typing import Any

from imageloop.providers.common import reading
from imageloop.providers.errors import Rejected
from imageloop.providers.http import Http


async def list_models(http: Http) -> dict[str, dict[str, Any]]:
    """Each model's entry, by its name. Empty if the server says that it has no such route."""
    try:
        reply = await http.json("GET", f"{http.role.url}/models", timeout=15)
    except Rejected as error:
        if error.status in (405, 501):
            return {}
        raise
    with reading(http.role, "list of models"):
        models = reply if isinstance(reply, list) else reply["data"] or []  # Together sends a bare list.
        return {str(model["id"]): model for model in models}
