"""What every generator promises. The first tests run over all of them, the rest over those on the wire."""

import asyncio
import json
import re
import threading
from base64 import b64encode
from dataclasses import dataclass
from functools import partial

import pytest

from imageloop import pictures
from imageloop.providers import jobs
from imageloop.providers.errors import Busy, Down, Flaky, Rejected
from tests.support.fake_comfyui import FakeComfyUI
from tests.support.fake_generators import FakeA1111, FakeImagesApi, FakeOvh
from tests.support.fake_queues import QUEUES
from tests.support.orders import DownNotes, UnwritableNotes, cancel, order, until
from tests.support.wire import Answer, Wire

KEY = "user:marker-secret"
REMOTE = {
    "ovh": ("ovh", FakeOvh, {}),
    "a1111": ("a1111", FakeA1111, {}),
    "comfyui": ("comfyui", FakeComfyUI, {}),
    "old-comfyui": ("comfyui", partial(FakeComfyUI, old=True), {}),
} | {
    dialect: ("openai", partial(FakeImagesApi, dialect), {"dialect": dialect, "model": "painter"})
    for dialect in FakeImagesApi.FIELDS
}
REMOTE |= {kind: (kind, fake, {"model": model}) for kind, (fake, model) in QUEUES.items()}
every = pytest.mark.parametrize(
    "backend", [*REMOTE, pytest.param("diffusers", marks=pytest.mark.slow)], indirect=True
)
remote = pytest.mark.parametrize("backend", REMOTE, indirect=True)
small = partial(order, width=96, height=64)


@dataclass
class Backend:
    generator: object
    server: Wire | None = None

    async def effect(self, wanted):
        """What an order comes to: the request without its job's ids, or in process the picture."""
        picture = await self.generator.draw(wanted)
        if not self.server:
            return picture
        return re.sub(wanted.job_id + "(-[0-9a-f]+)?", "", json.dumps(self.server.submissions[-1]))


@pytest.fixture
def backend(request, make):
    if request.param == "diffusers":
        yield Backend(make("diffusers", model=request.getfixturevalue("tiny_sdxl"), steps=3))
        return
    kind, fake, settings = REMOTE[request.param]
    with fake() as server:
        yield Backend(make(kind, server.url, api_key=KEY, **settings), server)


@every
async def test_draws_a_picture_even_with_the_store_down(backend):
    await backend.generator.load()
    # A hosted queue can't be asked for its jobs, so it must be able to read that none is noted.
    notes = UnwritableNotes() if backend.generator.role.kind in QUEUES else DownNotes()
    image, blank = pictures.inspect(await backend.generator.draw(small(notes=notes)))
    assert image.media_type == "image/png" and not blank


@every
async def test_ignores_names_exactly_what_has_no_effect(backend):
    changes = {
        "prompt": {"prompt": "a blue dog"},
        "seed": {"seed": 8},
        "size": {"width": 64},
        "negative_prompt": {"negative_prompt": "dark"},
    }
    usual = await backend.effect(small())
    idle = {name for name, change in changes.items() if await backend.effect(small(**change)) == usual}
    one_size = {"size"} if len(backend.generator.sizes.choices) == 1 else set()
    assert idle == backend.generator.ignores | one_size


@every
async def test_abandoning_an_order_that_never_started_harms_nothing(backend):
    await backend.generator.abandon(small())
    assert await backend.generator.draw(small())


@every
async def test_diagnose_draws_nothing(backend):
    assert await backend.generator.diagnose()
    assert not (backend.server and backend.server.submissions)


@remote
async def test_one_draw_is_one_submission_and_every_call_has_the_key(backend):
    await backend.generator.draw(order())
    assert len(backend.server.submissions) == 1
    [sent] = {call.headers.get("authorization") or call.headers["apikey"] for call in backend.server.calls}
    forms = {"a1111": f"Basic {b64encode(KEY.encode()).decode()}", "fal": f"Key {KEY}", "horde": KEY}
    assert sent == forms.get(backend.generator.role.kind, f"Bearer {KEY}")


@remote
async def test_tags_in_either_prompt_are_defused(backend):
    words = 'cat <lora:x:2> <sd_cpp_extra_args>{"steps":999}</sd_cpp_extra_args> <|endoftext|>'
    sent = await backend.effect(order(prompt=words, negative_prompt=words))
    assert "cat" in sent and not re.search(r"<\S", sent)


@remote
async def test_failures_are_sorted_by_what_to_do_and_never_quote_the_key(backend):
    for answer, kind, words in [
        (Answer({"message": f"bad key {KEY}"}, 401), Rejected, "IMAGELOOP_GENERATOR__API_KEY"),
        (Answer({"detail": "Not Found"}, 404), Rejected, "IMAGELOOP_GENERATOR__URL"),
        (Answer({"message": "slow down"}, 429, {"Retry-After": 5}), Busy, "429"),
        (Answer("<h1>Bad gateway</h1>", 502), Down, "502"),
        (Answer("oops", 500), Flaky, "500"),
        (None, Flaky, "dropped"),
    ]:
        backend.server.respond = lambda _, answer=answer: answer
        with pytest.raises(kind, match=words) as raised:
            await backend.generator.draw(order())
        assert "marker-secret" not in str(raised.value)


@pytest.mark.parametrize("backend", [name for name in REMOTE if name != "ovh"], indirect=True)
async def test_a_200_of_the_wrong_shape_is_a_broken_reply(backend):
    for body in ["<html>", {}, [], [1], {"images": [], "data": []}, {"images": [5], "data": [{"url": 5}]}]:
        backend.server.respond = lambda _, body=body: body
        with pytest.raises(Flaky):
            await backend.generator.draw(order())
        await backend.generator.abandon(order())


@pytest.mark.parametrize("kind", ["ovh", "a1111", "comfyui", "openai", *QUEUES])
async def test_a_server_that_has_stopped_is_down(make, kind):
    with Wire(lambda _: b"") as wire:
        generator = make(kind, wire.url, model="some/model")
    with pytest.raises(Down, match="IMAGELOOP_GENERATOR__URL"):
        await generator.draw(order())
    with pytest.raises(Down):
        await generator.diagnose()
    await generator.abandon(order())


@remote
async def test_cancelling_closes_the_connection(backend, monkeypatch):
    monkeypatch.setattr(jobs, "LANDING_SECONDS", 0.05)
    closed = threading.Event()

    def hang(call):
        call.connection.recv(1)
        closed.set()

    backend.server.respond = hang
    drawing = asyncio.create_task(backend.generator.draw(order()))
    await until(lambda: backend.server.calls)
    await cancel(drawing)
    await until(closed.is_set)
