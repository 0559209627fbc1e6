"""Settings: where keys and prompts go, and what a mistake says."""

import os
from pathlib import Path

import pytest

from imageloop import BadSettings
from imageloop.roles import ROLES
from imageloop.settings import load_settings
from imageloop.workers import default_candidates
from tests.support.machine import ROOT

ELSEWHERE = "http://127.0.0.1:9/v1"


@pytest.fixture
def settings_from(monkeypatch):
    def load(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return load_settings()

    return load


def test_with_nothing_set_ovh_is_used_with_no_key_and_within_its_keyless_limit(settings_from):
    settings = settings_from()

    assert {(settings.role(name).key, settings.role(name).rate_per_minute) for name in ROLES} == {("", 2)}
    assert default_candidates(settings) == 1
    assert default_candidates(settings_from(OVH_AI_ENDPOINTS_ACCESS_TOKEN="token")) == 2


@pytest.mark.parametrize(
    "url",
    [
        ELSEWHERE,
        "http://oai.endpoints.kepler.ai.cloud.ovh.net/v1",
        "https://oai.endpoints.kepler.ai.cloud.ovh.net.example/v1",
    ],
)
def test_a_role_that_points_elsewhere_takes_no_other_key_along(settings_from, url):
    settings = settings_from(
        OVH_AI_ENDPOINTS_ACCESS_TOKEN="ovh", OPENAI_API_KEY="openai", IMAGELOOP_CRITIC__URL=url
    )

    assert [settings.role(name).key for name in ROLES] == ["ovh", "ovh", ""]


def test_once_a_role_points_elsewhere_the_others_use_ovh_only_if_asked(settings_from):
    with pytest.raises(BadSettings, match=r"critic is not set up.*IMAGELOOP_CRITIC__URL"):
        settings_from(IMAGELOOP_GENERATOR__KIND="comfyui").role("critic")

    chosen = settings_from(IMAGELOOP_GENERATOR__KIND="comfyui", IMAGELOOP_PROFILE="ovh")
    assert "ovh.net" in chosen.role("critic").url and chosen.role("generator").concurrency == 1


def test_a_key_with_no_host_is_not_sent_to_the_default_one(settings_from):
    with pytest.raises(BadSettings, match="IMAGELOOP_CRITIC__URL"):
        settings_from(IMAGELOOP_CRITIC__KIND="openai", IMAGELOOP_CRITIC__API_KEY="sk-1").role("critic")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("IMAGELOOP_PROFILE", "cloud"),
        ("IMAGELOOP_CRITIC__TIMEOUT", "soon"),
        ("IMAGELOOP_CRITIC__KIND", "comfyui"),
        ("IMAGELOOP_CRITIC__MODLE", "x"),
        ("IMAGELOOP_CRITIC__URL", "localhost:11434"),
        ("IMAGELOOP_CRITIC__URL", "http://me:hunter2@127.0.0.1"),
        ("IMAGELOOP_CRITIC__API_KEY", "hunter2\nX-Other: 1"),
        ("OVH_AI_ENDPOINTS_SD_URL", "ftp://127.0.0.1"),
        ("IMAGELOOP_STORE", "/some/folder"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not_repeated(settings_from, variable, value):
    with pytest.raises(BadSettings, match=variable) as error:
        settings_from(**{variable: value}).role("critic")
    assert "hunter2" not in str(error.value)


def test_an_env_file_as_notepad_saves_it_sets_temporal_too(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    Path(".env").write_bytes(
        '\ufeffIMAGELOOP_PROFILE="sandbox"\r\nOTHER=1\r\nTEMPORAL_ADDRESS=a:1\r\n'.encode()
    )

    assert load_settings().profile == "sandbox"
    assert os.environ["TEMPORAL_ADDRESS"] == "a:1"


def test_every_line_of_the_example_file_works(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    lines = (ROOT / ".env.example").read_text().splitlines()
    Path(".env").write_text("\n".join(line if line.startswith("# ") else line.lstrip("#") for line in lines))

    assert [load_settings().role(name).kind for name in ROLES] == ["openai", "comfyui", "openai"]


def test_the_queue_follows_the_providers_but_not_their_limits_or_keys(settings_from):
    queue = settings_from().own_queue

    assert settings_from(IMAGELOOP_GENERATOR__TIMEOUT="900").own_queue == queue
    assert settings_from(IMAGELOOP_PROFILE="sandbox").own_queue != queue
    assert settings_from(OVH_AI_ENDPOINTS_ACCESS_TOKEN="token").own_queue == queue
