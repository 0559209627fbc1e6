"""Settings: where keys and prompts go, and what a mistake says."""

import os
import re
from pathlib import Path

import pytest

from imageloop import BadSettings
from imageloop.config.roles import ROLES, Role
from imageloop.config.settings import Settings, load_settings
from imageloop.domain.setup import HELPERS
from imageloop.providers.capabilities import describe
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


def roles_of(settings):
    return {name: settings.role(name) for name in settings.with_helpers(ROLES)}


def test_with_nothing_set_ovh_is_used_with_no_key_and_within_its_keyless_limit(settings_from):
    settings = settings_from()

    assert {(settings.role(name).key, settings.role(name).rate_per_minute) for name in ROLES} == {("", 2)}
    assert settings_from(OVH_AI_ENDPOINTS_ACCESS_TOKEN="token").role("generator").rate_per_minute == 400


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
        ("OPENAI_API_KEY", "hunter2\nX-Other: 1"),
        ("IMAGELOOP_GENERATOR__PRICE", "$0.04"),
        ("IMAGELOOP_GENERATOR__PRICE", "0,04"),
        ("IMAGELOOP_GENERATOR__PRICE", "-1"),
        ("IMAGELOOP_CRITIC__PRICE", "1,2,3"),
        ("IMAGELOOP_GENERATOR__EXTRA", "{hunter2: low}"),
        ("IMAGELOOP_GENERATOR__EXTRA", '["hunter2"]'),
        ("IMAGELOOP_GENERATOR__EXTRA", '{"a": NaN}'),
        ("IMAGELOOP_GENERATOR__SIZES", "large"),
        ("IMAGELOOP_GENERATOR__INSTRUCTIONS", "be bold"),
        ("IMAGELOOP_GENERATOR__KIND", "none"),
        ("IMAGELOOP_REFINER__PROMPT_STYLE", "clip"),
        ("IMAGELOOP_FALLBACK__KIND", "transformers"),
        ("IMAGELOOP_FALLBACK", "fal"),
        ("IMAGELOOP_EDITOR__MODLE", "x"),
        ("IMAGELOOP_LOCATOR__KIND", "openai"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not_repeated(settings_from, variable, value):
    with pytest.raises(BadSettings, match=variable) as error:
        roles_of(settings_from(**{"IMAGELOOP_PROFILE": "ovh", variable: value}))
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


def test_a_price_or_house_rules_leave_the_queue_as_it_is(settings_from):
    queue = settings_from().own_queue
    settings = settings_from(IMAGELOOP_GENERATOR__PRICE="0.1", IMAGELOOP_CRITIC__INSTRUCTIONS="Be strict.")

    assert settings.own_queue == queue and settings.format_2_queue == "imageloop-662e2f27fb"


@pytest.mark.parametrize(
    ("variables", "queue"),
    [
        ({}, "imageloop-7083f8107a"),
        ({"IMAGELOOP_PROFILE": "local"}, "imageloop-4d6ae41d6d"),
        ({"IMAGELOOP_PROFILE": "sandbox", "IMAGELOOP_STORE": "s3://b/p"}, "imageloop-fa05bf23ad"),
        (
            {
                "IMAGELOOP_PROFILE": "ovh",
                "IMAGELOOP_GENERATOR__KIND": "comfyui",
                "IMAGELOOP_GENERATOR__GRAPH": "g.json",
                "IMAGELOOP_GENERATOR__GUIDANCE": "0",
                "IMAGELOOP_GENERATOR__STEPS": "9",
            },
            "imageloop-a3a028c277",
        ),
        (
            {
                "IMAGELOOP_PROFILE": "local",
                "IMAGELOOP_GENERATOR__KIND": "openai",
                "IMAGELOOP_GENERATOR__URL": "https://api.openai.com/v1",
                "IMAGELOOP_GENERATOR__API_KEY": "k",
                "IMAGELOOP_CRITIC__DEVICE": "cpu",
            },
            "imageloop-ffb9eae952",
        ),
        (
            {
                "IMAGELOOP_GENERATOR__KIND": "ovh",
                "IMAGELOOP_CRITIC__URL": "http://127.0.0.1:9/v1",
                "OVH_AI_ENDPOINTS_MODEL_NAME": "m",
            },
            "imageloop-db1fcc7e46",
        ),
    ],
)
def test_the_queue_is_the_one_that_the_first_release_left_open_runs_on(settings_from, variables, queue):
    assert settings_from(**variables).own_queue == queue


KEYS = {"OPENAI_API_KEY": "openai", "FAL_KEY": "fal", "REPLICATE_API_TOKEN": "replicate"}


def test_one_openai_key_sets_up_every_role_and_stays_with_openai(settings_from):
    roles = roles_of(settings_from(IMAGELOOP_PROFILE="openai", IMAGELOOP_CRITIC__URL=ELSEWHERE, **KEYS))

    assert [(role.url, role.key) for role in roles.values()] == [
        ("https://api.openai.com/v1", "openai")
    ] * 2 + [(ELSEWHERE, "")]
    assert roles["generator"].variable("API_KEY") == "OPENAI_API_KEY"
    with pytest.raises(BadSettings, match="OPENAI_API_KEY: required"):
        roles_of(settings_from(IMAGELOOP_PROFILE="openai"))


@pytest.mark.parametrize("kind", ["fal", "replicate", "horde"])
def test_a_hosted_queue_draws_sdxl_and_its_key_goes_to_its_own_host_alone(settings_from, kind):
    usual = settings_from(IMAGELOOP_FALLBACK__KIND=kind, OVH_AI_ENDPOINTS_ACCESS_TOKEN="ovh", **KEYS).role(
        "fallback"
    )
    moved = settings_from(IMAGELOOP_FALLBACK__KIND=kind, IMAGELOOP_FALLBACK__URL=ELSEWHERE, **KEYS).role(
        "fallback"
    )

    assert "sdxl" in usual.model.lower() and (usual.key, moved.key) == ("" if kind == "horde" else kind, "")


def test_keys_alone_choose_no_provider_but_are_kept_out_of_logs(settings_from):
    settings = settings_from(**KEYS)

    assert not settings.names_providers and roles_of(settings) == roles_of(settings_from())
    assert set(settings.secrets) == set(KEYS.values())
    assert settings_from(IMAGELOOP_FALLBACK__KIND="horde").names_providers


def test_horde_draws_only_when_it_is_named_and_ovh_does_the_rest(settings_from):
    roles = roles_of(settings_from(IMAGELOOP_PROFILE="horde", OVH_AI_ENDPOINTS_ACCESS_TOKEN="ovh"))

    assert [(role.kind, role.key) for role in roles.values()] == [
        ("openai", "ovh"),
        ("horde", ""),
        ("openai", "ovh"),
    ]


GENERATOR = {"IMAGELOOP_PROFILE": "ovh"} | {
    f"IMAGELOOP_GENERATOR__{name}": value
    for name, value in {
        "KIND": "fal",
        "URL": ELSEWHERE,
        "API_KEY": "ours",
        "STEPS": "4",
        "PRICE": "0.01",
    }.items()
}


@pytest.mark.parametrize("name", ["editor", "fallback"])
def test_a_helper_that_names_only_a_model_is_on_the_generators_host(settings_from, name):
    role = settings_from(**GENERATOR, **{f"IMAGELOOP_{name.upper()}__MODEL": "fal-ai/flux-2"}).role(name)

    assert (role.kind, role.url, role.key, role.model) == ("fal", ELSEWHERE, "ours", "fal-ai/flux-2")
    assert (role.steps, role.price) == (None, None)  # Those were the other model's.
    assert role.variable("API_KEY") == "IMAGELOOP_GENERATOR__API_KEY"


@pytest.mark.parametrize(
    "own",
    [{"URL": "http://127.0.0.1:10"}, {"KIND": "fal", "URL": "http://127.0.0.1:10"}, {"KIND": "comfyui"}],
)
def test_a_helper_on_another_host_does_not_get_the_generators_key(settings_from, own):
    variables = {f"IMAGELOOP_EDITOR__{name}": value for name, value in own.items()}
    assert settings_from(**GENERATOR, **variables).role("editor").key == ""


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        (
            GENERATOR | {"IMAGELOOP_EDITOR__MODEL": "gpt-image", "IMAGELOOP_EDITOR__API_KEY": "other"},
            "EDITOR__URL",
        ),
        (GENERATOR | {"IMAGELOOP_FALLBACK__PRICE": "1"}, "FALLBACK__KIND"),
        ({"IMAGELOOP_EDITOR__MODEL": "gpt-image"}, "EDITOR__KIND"),
        (
            {
                "IMAGELOOP_PROFILE": "ovh",
                "IMAGELOOP_GENERATOR__KIND": "comfyui",
                "IMAGELOOP_FALLBACK__URL": ELSEWHERE,
            },
            "FALLBACK__KIND",
        ),
    ],
)
def test_a_helper_whose_host_is_unclear_is_refused(settings_from, variables, named):
    with pytest.raises(BadSettings, match=named):
        roles_of(settings_from(**variables))


def test_the_local_profile_has_a_locator_while_its_critic_is_in_process(settings_from):
    assert roles_of(settings_from(IMAGELOOP_PROFILE="local"))["locator"].kind == "transformers"
    for off in (
        {"IMAGELOOP_LOCATOR__KIND": "none"},
        {"IMAGELOOP_CRITIC__KIND": "openai", "IMAGELOOP_CRITIC__URL": ELSEWHERE},
    ):
        assert "locator" not in roles_of(settings_from(IMAGELOOP_PROFILE="local", **off))


def test_prices_and_extra_fields_are_read_from_an_env_file():
    lines = [
        "GENERATOR__PRICE=0.00004",
        "CRITIC__PRICE=0.1, .5",
        'GENERATOR__EXTRA={"Quality": "low", "n": 1}',
    ]
    Path(".env").write_text("".join(f"IMAGELOOP_{line}\n" for line in lines))
    roles = roles_of(load_settings())

    assert (roles["generator"].prices, roles["critic"].prices) == ([0.00004], [0.1, 0.5])
    assert roles["generator"].extra == {"Quality": "low", "n": 1}


def test_one_home_under_other_spellings_is_one_path(settings_from, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "home")
    spellings = ["home", "link", f"../{tmp_path.name}/home/", "~/link"]

    assert {settings_from(IMAGELOOP_HOME=each, HOME=str(tmp_path)).home for each in spellings} == {
        tmp_path.resolve() / "home"
    }


@pytest.mark.parametrize("profile", ["openai", "horde"])
def test_a_change_of_profile_takes_no_hostless_key_along(settings_from, profile):
    variables = {"IMAGELOOP_PROFILE": profile, "IMAGELOOP_GENERATOR__API_KEY": "some-key"}
    with pytest.raises(BadSettings, match="which host"):
        settings_from(**variables).role("generator")
    assert settings_from(**variables, IMAGELOOP_GENERATOR__KIND=profile).role("generator").key == "some-key"


def test_a_fallback_that_names_only_the_generators_kind_has_that_kinds_model(settings_from):
    settings = settings_from(
        **GENERATOR, IMAGELOOP_GENERATOR__MODEL="fal-ai/flux-2", IMAGELOOP_FALLBACK__KIND="fal"
    )
    assert (settings.role("fallback").url, settings.role("fallback").model) == (ELSEWHERE, "fal-ai/fast-sdxl")


def test_the_docs_name_every_setting():
    page = (ROOT / "docs" / "reference.md").read_text()
    fields = {
        name: field
        for name, field in Settings.model_fields.items()
        if name not in (*ROLES, *HELPERS, "models")
    }
    names = [field.validation_alias or f"IMAGELOOP_{name.upper()}" for name, field in fields.items()]
    of_roles = [name.upper() for name in Role.model_fields if name not in ("name", "sandbox", "aliases")]
    assert [name for name in names + of_roles if f"`{name}`" not in page] == []


SET_UPS = "".join(
    (ROOT / "docs" / f"{name}.md").read_text() for name in ("backends", "local-backends", "judging")
)


@pytest.mark.parametrize("block", re.findall(r"```dotenv\n(.*?)```", SET_UPS, re.S))
def test_every_set_up_in_the_docs_loads(block):
    Path(".env").write_text(block)
    settings = load_settings()
    assert (
        settings.names_providers
        and describe(settings, ask_services=False).models.keys() == roles_of(settings).keys()
    )
