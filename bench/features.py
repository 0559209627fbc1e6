"""Batches, cut-outs, named models and customers through each interface, small and large, on the sandbox."""

import base64
import io
import uuid

import httpx
import pillow_heif
from PIL import Image
from temporalio.client import Client as Temporal
from xlsxwriter import Workbook

from bench.rig import Figure, command, machine, medians, timed
from imageloop.client import Client
from imageloop.config.settings import load_settings

MODELS = {"IMAGELOOP_MODELS__CHEAP__PRICE": "0.003", "IMAGELOOP_MODELS__DEAR__PRICE": "0.04"}


class Interfaces:
    def __init__(self, host, web, client, temporal):
        self.host, self.web, self.client, self.temporal = host, web, client, temporal

    def execute(self, workflow, argument):
        return self.temporal.execute_workflow(workflow, argument, id=uuid.uuid4().hex, task_queue="imageloop")

    def run(self, prompt, **fields):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
        request = {"prompt": prompt, **fields}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
        call["params"] = {"name": "draw", "arguments": request}
        return {
            "CLI": lambda: command(self.host, "run", prompt, *flags),
            "Python": lambda: self.client.run(**request),
            "HTTP": lambda: self.web.post("/v1/runs?wait=100", json=request),
            "Temporal": lambda: self.execute("ImageLoop", request),
            "MCP": lambda: self.web.post("/mcp", json=call),
        }

    def cut_out(self, size):
        return self.run("a red circle", background="transparent", size=size, seed=1)

    def colour(self, size):
        return self.run("a red circle on a #00A86B background", size=size, seed=1)

    def models(self, rounds):
        """No picture passes, so that every round is played."""
        fields = {"model": "cheap,cheap,dear", "max_rounds": rounds, "strategy": "classic", "threshold": 1}
        return self.run(" and ".join(f"five {it} squares" for it in ("red", "blue", "pink")), **fields)

    def batch(self, size):
        def rows():
            return [{"prompt": f"a red circle, {uuid.uuid4()}"} for _ in range(size)]

        async def by_command():
            (self.host.folder / "rows.txt").write_text("\n".join(row["prompt"] for row in rows()))
            await command(self.host, "batch", "rows.txt", "--out", uuid.uuid4().hex)

        async def over_http():
            started = await self.web.post("/v1/batches", json={"rows": rows()})
            await self.web.get(f"{started.headers['location']}?wait=600")

        by_workflow = lambda: self.execute("ImageBatch", {"rows": rows()})  # noqa: E731
        return {"CLI": by_command, "HTTP": over_http, "Temporal": by_workflow}

    def export(self, size):
        """A workbook of 20 columns, as far as the estimate."""
        path = self.host.folder / f"export-{size}.xlsx"
        with Workbook(path) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["SKU", "Title", *(f"Detail {at}" for at in range(18))])
            for row in range(1, size + 1):
                sheet.write_row(row, 0, [f"sku-{row}", f"Mug {row}", *(row * at for at in range(18))])
        file = {"name": path.name, "base64": base64.b64encode(path.read_bytes()).decode()}
        body = {"file": file, "prompt": "{Title} on white", "columns": {"id": "SKU"}, "start": False}
        flags = ["--prompt", body["prompt"], "--column", "id=SKU", "--dry-run"]
        return {
            "CLI": lambda: command(self.host, "batch", path, "--out", "shop", *flags),
            "HTTP": lambda: self.web.post("/v1/batches", json=body),
        }

    def upload(self, size):
        """A phone's photo."""
        file = io.BytesIO()
        pillow_heif.from_pillow(Image.effect_mandelbrot(size, (-2, -1, 1, 1), 60).convert("RGB")).save(file)
        return {
            "Python": lambda: self.client.upload(file.getvalue()),
            "HTTP": lambda: self.web.post("/v1/pictures", content=file.getvalue()),
        }

    def totals(self, user):
        return {
            "CLI": lambda: command(self.host, "list", "--user", user),
            "Python": lambda: self.client.runs(user=user),
            "HTTP": lambda: self.web.get("/v1/runs", params={"user": user}),
        }

    def deletion(self, user):
        return {
            "CLI": lambda: command(self.host, "delete", "--user", user),
            "Python": lambda: self.client.delete(user=user),
            "HTTP": lambda: self.web.delete("/v1/runs", params={"user": user}),
        }

    async def customer(self, runs):
        user = uuid.uuid4().hex
        rows = [{"prompt": f"a red circle, {number}", "user": user} for number in range(runs)]
        await self.execute("ImageBatch", {"rows": rows})
        return user


def growth(name, small, large):
    return Figure(
        f"{name}: large against small", large / small, f"{small * 1000:,.0f} → {large * 1000:,.0f} ms"
    )


async def raise_for_status(response):
    response.raise_for_status()


async def measure(_options):
    with machine(IMAGELOOP_PROFILE="sandbox", **MODELS) as host:
        web = httpx.AsyncClient(
            base_url=host.serve().url,
            timeout=600,
            headers={"Accept": "application/json, text/event-stream"},
            event_hooks={"response": [raise_for_status]},
        )
        async with web, Client(load_settings(home=host.home)) as client:
            ways = Interfaces(host, web, client, await Temporal.connect(host.address))
            for feature, sizes, times in (
                (ways.cut_out, ("1024x1024", "4000x4000"), 3),
                (ways.colour, ("1024x1024", "4000x4000"), 3),
                (ways.models, (3, 20), 3),
                (ways.upload, ((640, 480), (4032, 3024)), 3),
                (ways.export, (500, 10_000), 1),
                (ways.batch, (10, 100), 1),
            ):
                small, large = map(feature, sizes)
                for way in small:
                    yield growth(
                        f"{feature.__name__}, {way}", *await medians([small[way], large[way]], times)
                    )
            for way in ("CLI", "Python", "HTTP"):
                users = [await ways.customer(runs) for runs in (10, 100)]
                yield growth(f"totals, {way}", *await medians([ways.totals(it)[way] for it in users], 3))
                yield growth(f"delete, {way}", *[(await timed(ways.deletion(it)[way]()))[0] for it in users])
