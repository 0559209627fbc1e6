"""A set-up as a run's decisions see it. It is worked out from the settings and the services' schemas."""

import asyncio
from contextlib import suppress

from imageloop.config.roles import ROLES, Role
from imageloop.config.settings import Settings
from imageloop.domain.setup import DRAWING_ROLES, Abilities, RoleName, Setup, is_named
from imageloop.errors import BadSettings
from imageloop.providers.base import Generator
from imageloop.providers.factory import generator_for
from imageloop.providers.functions import FunctionGenerator
from imageloop.providers.schemas import Described

SLOW_RATE = 10  # A minute: one call for each time that a picture takes
JUDGING_TOKENS, REFINING_TOKENS = (3000, 400), (1500, 1500)  # In and out


def known_roles(settings: Settings) -> dict[RoleName, Role]:
    known = {}
    for name in settings.with_helpers(ROLES):
        with suppress(BadSettings):  # A worker needn't know the roles that it doesn't take.
            known[name] = settings.role(name)
    return known


def describe(settings: Settings, *, ask_services: bool = True) -> Setup:
    """Blocks. A service that says what its models take is asked once in a process."""
    roles = known_roles(settings)
    drawing = [
        FunctionGenerator(role, _never) if role.kind == "function" else generator_for(role)
        for role in roles.values()
        if role.draws
    ]
    if ask_services and (described := [each for each in drawing if isinstance(each, Described)]):
        asyncio.run(_learn(described))
    generators = {each.role.name: _abilities(each) for each in drawing}
    prices = [role.prices[0] for name in DRAWING_ROLES if (role := roles.get(name)) and role.prices]
    # A generator on another machine is taken to be one GPU.
    usual, editor = generators.get("generator", Abilities(one_at_a_time=True)), "generator"
    if "generator" in generators and "editor" in generators:
        usual, editor = usual.updated(editing=generators["editor"].editing), "editor"
    return Setup(
        **dict(usual) | {"picture_price": max(prices, default=None)},
        models={name: role.title for name, role in roles.items()},
        generators=generators,
        editor=editor,
        fingerprint=settings.fingerprint(role for role in roles.values() if not is_named(role.name)),
        judging_cost=roles["critic"].chat_cost(*JUDGING_TOKENS) if "critic" in roles else None,
        refining_cost=roles["refiner"].chat_cost(*REFINING_TOKENS) if "refiner" in roles else None,
    )


async def _learn(generators: list[Described]) -> None:
    await asyncio.gather(*(each.learn() for each in generators))
    await asyncio.gather(*(each.close() for each in generators))


def _abilities(generator: Generator) -> Abilities:
    role = generator.role
    slow = 0 < role.rate_per_minute <= SLOW_RATE
    return Abilities(
        editing=generator.editing,
        transparency=generator.transparency,
        prompt_style=generator.prompt_style,
        prompt_length=generator.prompt_length,
        one_at_a_time=slow or role.concurrency == 1,
        idle_is_waste=role.concurrency == 1 and not slow and not any(role.prices),
        picture_price=role.prices[0] if role.prices else None,
    )


async def _never() -> None:
    """Only a function's settings say what it can do."""
