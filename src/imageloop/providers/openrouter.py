"""OpenRouter's images route: many makers' models behind one key."""

from imageloop.config.roles import Role
from imageloop.providers.base import Order
from imageloop.providers.common import from_base64, not_on_offer, reading
from imageloop.providers.hosted import CALL_SECONDS, RATIOS
from imageloop.providers.http import Http
from imageloop.providers.schemas import Described, Route


class OpenRouter(Described):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.http = Http(role)

    async def read_routes(self) -> list[Route]:
        role = self.role
        reply = await self.http.json("GET", role.endpoint("/images/models"), timeout=CALL_SECONDS)
        with reading(role, "list of models"):
            models = {each["id"]: each["supported_parameters"] for each in reply["data"]}
            if (taken := models.get(role.model)) is None:
                raise not_on_offer(role, "MODEL", role.model, models)
            fields = {name: each.get("values", []) for name, each in taken.items()}
            return [self._route(fields, pictures=taken.get("input_references", {}).get("max", 0))]

    def _route(self, fields: dict[str, list[str]], pictures: float) -> Route:
        fields = fields | {"prompt": []} | ({"images": []} if pictures else {})
        return Route(self.role.model, fields, frozenset({"images"} if pictures > 1 else ()))

    async def draw(self, order: Order) -> bytes:
        usual = self._route({"aspect_ratio": RATIOS, "background": []}, pictures=2)
        body = self.inputs(order, self.route_for(order, self.routes or [usual]))
        if links := body.pop("images", None):
            body["input_references"] = [
                {"type": "image_url", "image_url": {"url": link}}
                for link in ([links] if isinstance(links, str) else links)
            ]
        body |= {"model": self.role.model} | self.role.extra
        reply = await self.http.json("POST", self.role.endpoint("/images"), json=body)
        with reading(self.role, "picture"):
            return from_base64(reply["data"][0]["b64_json"])

    async def diagnose(self) -> str:
        await self.http.json("GET", self.role.endpoint("/key"), timeout=15)  # The list of models needs none.
        return f"model {(await self.look_up())[0].name}"
