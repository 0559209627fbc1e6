"""The classic loop and best-of-4, written plainly on Temporal: `python -m bench.peers ADDRESS URL FOLDER`.

They get what imageloop has: its server, worker options, caps on replies, and copy for the critic.
"""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import base64
    import gc
    import json
    import uuid
    from pathlib import Path

    import httpx
    from openai import AsyncOpenAI
    from temporalio.client import Client
    from temporalio.worker import Worker

    from imageloop.pictures import shrink, to_jpeg

CRITIC_SIDE = 1024  # As for imageloop's own one score
REFINE = (
    "You write prompts for Stable Diffusion XL. Turn the request into a detailed prompt and a negative "
    "prompt. If there is feedback on an earlier prompt, fix what it names. "
    "Reply in JSON with prompt and negative_prompt."
)
CRITIQUE = (
    "You judge generated pictures. Say how well this one matches the request, with a score from 0 to 1, "
    "and give feedback on what to change. Reply in JSON with score and feedback."
)


TIMEOUT = {"start_to_close_timeout": timedelta(minutes=2)}


async def attempt(request, prompt):
    picture = await workflow.execute_activity("generate", prompt, **TIMEOUT)
    verdict = await workflow.execute_activity("critique", args=[request, picture], **TIMEOUT)
    return verdict | {"picture": picture}


@workflow.defn
class Classic:
    @workflow.run
    async def run(self, request: str, rounds: int) -> dict:
        verdicts, earlier = [], ""
        while len(verdicts) < rounds and not any(each["score"] >= 0.8 for each in verdicts):
            prompt = await workflow.execute_activity("refine", args=[request, earlier], **TIMEOUT)
            verdicts.append(await attempt(request, prompt))
            earlier = f"\nEarlier prompt: {prompt['prompt']}\nFeedback: {verdicts[-1]['feedback']}"
        return max(verdicts, key=lambda each: each["score"])


@workflow.defn
class BestOf:
    @workflow.run
    async def run(self, request: str, pictures: int) -> dict:
        prompt = await workflow.execute_activity("refine", args=[request, ""], **TIMEOUT)
        verdicts = []
        for verdict in workflow.as_completed([attempt(request, prompt) for _ in range(pictures)]):
            verdicts.append(await verdict)
            if verdicts[-1]["score"] >= 0.8:  # As ours, it doesn't wait for the rest.
                break
        return max(verdicts, key=lambda each: each["score"])


class Activities:
    def __init__(self, url, folder):
        self.url, self.folder = url, Path(folder)
        self.chat, self.http = (
            AsyncOpenAI(base_url=f"{url}/v1", api_key="none"),
            httpx.AsyncClient(timeout=120),
        )

    async def ask(self, name, fields, content):
        schema = {"type": "object", "properties": {field: {"type": kind} for field, kind in fields.items()}}
        reply = await self.chat.chat.completions.create(
            model=name,
            max_tokens=300,
            messages=[{"role": "user", "content": content}],
            response_format={"type": "json_schema", "json_schema": {"name": name, "schema": schema}},
        )
        return json.loads(reply.choices[0].message.content)

    @activity.defn
    async def refine(self, request: str, earlier: str) -> dict:
        fields = {"prompt": "string", "negative_prompt": "string"}
        return await self.ask("prompt", fields, f"{REFINE}\nRequest: {request}{earlier}")

    @activity.defn
    async def generate(self, prompt: dict) -> str:
        reply = await self.http.post(f"{self.url}/api/text2image", json=prompt)
        path = self.folder / f"{uuid.uuid4()}.jpg"
        path.write_bytes(reply.raise_for_status().content)
        return str(path)

    @activity.defn
    async def critique(self, request: str, picture: str) -> dict:
        copy = await asyncio.to_thread(lambda: to_jpeg(shrink(Path(picture).read_bytes(), CRITIC_SIDE)))
        url = "data:image/jpeg;base64," + base64.b64encode(copy).decode()
        content = [
            {"type": "text", "text": f"{CRITIQUE}\nRequest: {request}"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        return await self.ask("score", {"score": "number", "feedback": "string"}, content)


async def main(address, url, folder):
    gc.set_threshold(50_000)
    steps = Activities(url, folder)
    activities = [steps.refine, steps.generate, steps.critique]
    async with Worker(
        await Client.connect(address),
        task_queue="peers",
        workflows=[Classic, BestOf],
        activities=activities,
        max_concurrent_activities=200,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ):
        print("worker ready", file=sys.stderr)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
