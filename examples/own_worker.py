"""The loop in your own worker and task queue, with your own generator, as a child of your workflow."""

import asyncio
import io
import os

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

import imageloop

with workflow.unsafe.imports_passed_through():
    from PIL import Image, ImageDraw

    from imageloop import Request, run_child


@workflow.defn
class ListProduct:
    @workflow.run
    async def run(self, sku: str, description: str) -> str:
        result = await run_child(Request(prompt=description), id=f"picture-{sku}")
        return "listed" if result.accepted else "needs a photographer"


async def draw(order: imageloop.Order) -> bytes:
    """Call your model here, with `order.prompt` and `order.seed`. This one knows only a red circle."""
    picture, file = Image.new("RGB", (order.width, order.height), "white"), io.BytesIO()
    ImageDraw.Draw(picture).circle((order.width / 2, order.height / 2), order.height / 4, "red")
    picture.save(file, "PNG")
    return file.getvalue()


async def judge(picture: bytes, questions: list[str]) -> list[bool]:
    """Ask your vision model here. Leave `critic=` out to use the one in the settings."""
    is_red = Image.open(io.BytesIO(picture)).convert("RGB").resize((9, 9)).getpixel((4, 4))[1] < 100
    return [is_red for _ in questions]


async def main() -> None:
    plugin = imageloop.ImageLoopPlugin(generator=draw, critic=judge)
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"), plugins=[plugin])
    async with Worker(client, task_queue="shop", workflows=[ListProduct]):
        arguments = ["1046", "a red circle"]
        print(
            await client.execute_workflow(ListProduct.run, args=arguments, id="list-1046", task_queue="shop")
        )

        async with imageloop.Client(temporal=client, task_queue="shop") as images:
            print(await images.save(await images.result("picture-1046"), "1046.png"))


if __name__ == "__main__":
    asyncio.run(main())
