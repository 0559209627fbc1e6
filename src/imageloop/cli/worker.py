"""`imageloop worker` and `ui`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import click
from prometheus_client import start_http_server

from imageloop.cli.common import (
    async_command,
    profile_option,
    say,
)
from imageloop.cli.own_worker import (
    on_sigterm,
)
from imageloop.client import Client
from imageloop.client.deployment import Embedded
from imageloop.config.callbacks import signing_key
from imageloop.config.roles import ROLES
from imageloop.errors import Unavailable
from imageloop.gateway.ui_port import owners_token, ui_port
from imageloop.telemetry import log, log_to_stderr
from imageloop.worker.for_ui import answer_queries
from imageloop.worker.running import Duties, working

role_option = click.option(
    "--role",
    "roles",
    multiple=True,
    metavar="[loop|refiner|generator|critic|MODEL]",
    help="Take only this part of the work; generator includes the named models. Repeatable; default: all.",
)


@click.command()
@role_option
@click.option(
    "--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback unless HOST is given."
)
@profile_option
@async_command
async def worker(roles: tuple[str, ...], metrics: str | None) -> None:
    """Work on runs until stopped."""
    if metrics:
        _serve_metrics(metrics)
    with on_sigterm() as terminated:
        async with Client() as client, service_worker(client, roles), ui_port(client):
            await terminated.wait()


@asynccontextmanager
async def service_worker(client: Client, chosen: tuple[str, ...]) -> AsyncIterator[None]:
    """The worker of `worker` and `serve`, for the chosen roles or else all."""
    settings, queues = client.settings, client.deployment.service_queues()
    if unknown := set(chosen) - {"loop", *ROLES, *settings.models}:
        choices = ", ".join(["loop", *ROLES, *settings.models])
        raise click.BadParameter(f"{min(unknown)!r} is not one of {choices}", param_hint="--role")
    roles = [name for name in (*ROLES, *settings.models) if name in (chosen or ROLES)]
    for name in roles:
        settings.role(name)  # A wrong setting is said in plain words, before the log begins.
    if settings.webhook_hosts:
        signing_key(settings)

    log_to_stderr(settings.secrets)
    temporal = (await client.cluster(metrics=settings.temporal_metrics)).temporal
    duties = Duties(queues, roles, loop="loop" in chosen or not chosen, is_service=True)
    async with working(temporal, settings, duties) as calls:
        with client.deployment.serving(queues) if duties.loop else nullcontext():
            fields = {"temporal": temporal.address, "temporal_ui": temporal.ui_url, "roles": roles}
            log.info("worker ready", extra={"fields": fields})
            try:
                yield
            except asyncio.CancelledError:  # Ctrl-C
                calls.interrupt()
                raise
            log.info("stopping, once the calls in flight have finished")


def _serve_metrics(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        start_http_server(int(port), host or "127.0.0.1")
    except (ValueError, OverflowError, OSError) as error:
        raise click.BadParameter(f"can't listen there ({error})", param_hint="--metrics") from None


@click.command()
@async_command
async def ui() -> None:
    """Keep Temporal's web UI open until Ctrl-C. It calls no model."""
    with on_sigterm() as terminated:
        async with Client() as client:
            temporal = (await client.cluster()).temporal
            if not temporal.ui_url:
                raise Unavailable("the cluster's web UI is not known; set IMAGELOOP_TEMPORAL_UI_URL")
            async with ui_port(client):
                click.echo(temporal.ui_url)
                if isinstance(client.deployment, Embedded):
                    if owners_token(client.settings):
                        say("If it asks you to sign in, give any name, and the API token as the password.")
                    say(f"Open until Ctrl-C. Temporal clients connect to {temporal.address}.")
                    await answer_queries(client, client.deployment, until=terminated)
