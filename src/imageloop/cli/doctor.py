"""`imageloop doctor`."""

import asyncio
import secrets
from collections.abc import Awaitable
from typing import NamedTuple

import click

from imageloop.cli.common import FAILED, async_command, json_option, print_json, profile_option
from imageloop.client import Client
from imageloop.config.roles import ROLES, Role
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.phrases import counted
from imageloop.domain.setup import RoleName
from imageloop.domain.text import one_line
from imageloop.errors import BadSettings, ImageLoopError, Unavailable
from imageloop.providers.base import Generator
from imageloop.providers.factory import open_services

PATIENCE_SECONDS = 60


class Diagnosis(NamedTuple):
    part: str
    ok: bool
    detail: str


@click.command()
@json_option
@profile_option
@async_command
async def doctor(as_json: bool) -> int:
    """Check Temporal, the store and each model, and say what to change."""
    findings = await examine()
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            click.echo(
                f"{'ok  ' if finding.ok else 'FAIL'}  {finding.part:9}  {one_line(finding.detail, 1000)}"
            )
    return 0 if all(finding.ok for finding in findings) else FAILED


async def examine() -> list[Diagnosis]:
    async with Client() as client:
        parts = {"temporal": _temporal(client), "store": asyncio.to_thread(_store, client)}
        roles = [(name, _role(client, name)) for name in client.settings.with_helpers(ROLES)]
        return await asyncio.gather(*(_finding(part, check) for part, check in [*parts.items(), *roles]))


async def _finding(part: str, check: Awaitable[str]) -> Diagnosis:
    try:
        return Diagnosis(part, True, await asyncio.wait_for(check, PATIENCE_SECONDS))
    except ImageLoopError as error:
        return Diagnosis(part, False, str(error))
    except TimeoutError:
        return Diagnosis(part, False, f"no answer in {PATIENCE_SECONDS} s")


async def _temporal(client: Client) -> str:
    cluster = await client.cluster()
    address = cluster.temporal.address
    if cluster.temporal.embedded:
        return f"embedded, at {address}"
    if not (workers := await cluster.pollers(TASK_QUEUE)):
        raise Unavailable(f"{address} answers, but no worker polls `{TASK_QUEUE}`; start `imageloop worker`")
    return f"{address}, with {counted(workers, 'worker')}"


def _store(client: Client) -> str:
    store, key = client.archive.store, f"doctor/{secrets.token_hex(8)}"
    store.put(key, b"first", replace=False)
    store.put(key, b"second", replace=False)
    kept = store.get(key)
    store.delete(key)
    if kept != b"first":
        raise Unavailable(
            f"{store.location} ignores conditional writes; point IMAGELOOP_STORE at one that has them"
        )
    return store.location


async def _role(client: Client, name: RoleName) -> str:
    async with open_services(client.settings, [name]) as services:
        provider = services.by_role()[name].provider
        if isinstance(provider, Generator):
            await provider.learn()
        role, found = provider.role, await provider.diagnose()
    where = "the sandbox" if role.sandbox else f"{role.kind} at {role.url}" if role.url else role.kind
    facts = [where, found]
    if role.rate_per_minute:
        facts.append(f"{role.rate_per_minute} calls a minute")
    if role.concurrency:
        facts.append(f"{role.concurrency} at once")
    facts += _price(role)
    if isinstance(provider, Generator):
        has_editor = "editor" in client.settings.with_helpers(ROLES)
        if name != "fallback" and not (name == "generator" and has_editor):
            facts.append(_editing(provider))
        if provider.transparency:
            facts.append("draws transparency")
        facts += provider.warnings
    return "; ".join(facts)


def _price(role: Role) -> list[str]:
    prices = [f"{price:.12f}".rstrip("0").rstrip(".") for price in role.prices]
    if prices and role.draws:
        return [f"{prices[0]} a picture"]
    if prices:
        return [f"{prices[0]} and {prices[-1]} a million tokens in and out"]
    may_charge = role.key and not role.sandbox and role.kind != "horde"
    return [f"its cost is not counted without {role.variable('PRICE')}"] if may_charge else []


def _editing(generator: Generator) -> str:
    editing, role = generator.editing, generator.role
    if role.name == "editor" and not editing.possible:
        raise BadSettings(
            f"{role.label} can't edit; check {role.variable('KIND')} and {role.variable('MODEL')}"
        )
    ways = {
        "follows an instruction": editing.instruction,
        "repaints a mask": editing.mask,
        "takes references": editing.references,
    }
    return (
        ", ".join(way for way, can in ways.items() if can)
        or "doesn't edit (IMAGELOOP_EDITOR__KIND adds an editor)"
    )
