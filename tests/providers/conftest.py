import pytest

from imageloop.config.roles import Role
from imageloop.providers import a1111, openai_images, schemas
from imageloop.providers.comfyui import generator as comfyui
from imageloop.providers.factory import generator_for
from imageloop.providers.horde import Horde
from imageloop.providers.jobs import JobGenerator
from tests.support.tiny_sdxl import build_tiny_sdxl


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr(comfyui, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(a1111, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(openai_images, "DOWNLOAD_PAUSES", [0, 0])
    monkeypatch.setattr(schemas, "LEARNT", {})
    for kind in (JobGenerator, Horde):
        monkeypatch.setattr(kind, "poll_seconds", 0.005)


@pytest.fixture
async def make():
    """Makes generators from settings, and closes them afterwards."""
    made = []

    def generator(kind, url="", name="generator", **settings):
        made.append(generator_for(Role(name=name, kind=kind, url=url, **settings)))
        return made[-1]

    yield generator
    for each in made:
        await each.close()


@pytest.fixture(scope="session")
def tiny_sdxl(tmp_path_factory):
    return str(build_tiny_sdxl(tmp_path_factory.mktemp("tiny-sdxl")))
