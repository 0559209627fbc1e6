"""`GET /models`, as OpenAI-compatible chat and image servers answer it."""

import re
from typing import Any
from urllib.parse import urlsplit

from imageloop.providers.common import reading
from imageloop.providers.errors import Rejected
from imageloop.providers.http import Http


async def list_models(http: Http) -> dict[str, dict[str, Any]]:
    """Each model's entry, by its name. Empty if the server has no list of the names that it takes.

    Azure is called by a deployment's name and lists only base models, so asking it just tries the key.
    """
    url = urlsplit(http.role.url)
    azure = (url.hostname or "").endswith(".azure.com") or "api-version=" in url.query
    path = re.sub(r"(?<=/openai)/deployments/[^/]+/?$", "", url.path).rstrip("/")
    try:
        reply = await http.json("GET", url._replace(path=f"{path}/models").geturl(), timeout=15)
    except Rejected as error:
        if error.status in (405, 501):
            return {}
        raise
    with reading(http.role, "list of models"):
        models = reply if isinstance(reply, list) else reply["data"] or []  # Together sends a bare list.
        if azure or any("lifecycle_status" in model for model in models):  # The latter, behind a proxy
            return {}
        return {str(model["id"]).removeprefix("models/"): model for model in models}  # Gemini's prefix
