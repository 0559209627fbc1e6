"""The services that one process uses, built from its settings."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from imageloop.client.connection import uses_cluster
from imageloop.providers import chat_for, generator_for
from imageloop.providers.base import Chat, Generator
from imageloop.providers.limits import Turns
from imageloop.providers.service import LONE_OUTAGE_SECONDS, P, Service
from imageloop.roles import Role, RoleName
from imageloop.settings import Settings
from imageloop.storage import open_store


@dataclass(frozen=True)
class Services:
    """None stands for a role that this process doesn't take."""

    refiner: Service[Chat] | None
    generator: Service[Generator] | None
    critic: Service[Chat] | None

    def by_role(self) -> dict[RoleName, Service[Any]]:
        return {each.role.name: each for each in (self.refiner, self.generator, self.critic) if each}


@asynccontextmanager
async def open_services(
    settings: Settings, roles: Sequence[RoleName], *, lasting: bool = False
) -> AsyncIterator[Services]:
    """A `lasting` worker waits out an outage. With no cluster, all commands together count as one worker."""
    chosen: dict[RoleName, Role] = {name: settings.role(name) for name in roles}
    async with AsyncExitStack() as stack:
        if any(role.sandbox for role in chosen.values()):
            from imageloop.sandbox.server import serving

            url = stack.enter_context(serving())
            for name, role in chosen.items():
                if role.sandbox:
                    chosen[name] = role.model_copy(
                        update={"url": url if name == "generator" else f"{url}/v1"}
                    )

        store = await asyncio.to_thread(open_store, settings)
        outage_seconds = settings.outage_seconds
        if not lasting and "outage_seconds" not in settings.model_fields_set:
            outage_seconds = LONE_OUTAGE_SECONDS

        def service(provider: P) -> Service[P]:
            stack.push_async_callback(provider.close)
            turns = Turns(provider.role, store, None if uses_cluster() else settings.home / "slots")
            return Service(provider, turns, outage_seconds)

        yield Services(
            refiner=service(chat_for(chosen["refiner"])) if "refiner" in chosen else None,
            generator=service(generator_for(chosen["generator"])) if "generator" in chosen else None,
            critic=service(chat_for(chosen["critic"])) if "critic" in chosen else None,
        )
