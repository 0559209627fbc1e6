"""`imageloop serve` and `mcp`."""

import sys
from contextlib import AsyncExitStack, nullcontext

import click

from imageloop.cli.common import async_command, profile_option, say
from imageloop.cli.own_worker import on_sigterm
from imageloop.cli.worker import role_option, service_worker
from imageloop.client import Client
from imageloop.domain.names import TASK_QUEUE
from imageloop.gateway.server import Gateway
from imageloop.gateway.ui_port import ui_port, ui_port_of_cluster
from imageloop.telemetry import log_to_stderr
from imageloop.worker import standalone


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs IMAGELOOP_API_TOKEN.")
@role_option
@click.option("--no-worker", is_flag=True, help="The gateway and pages alone.")
@click.option("--make-token", is_flag=True, help="With no token set, make one, keep it in IMAGELOOP_HOME.")
@click.option("--temporal-ui", metavar="URL", help="Serve this Temporal UI too, behind the same token.")
@profile_option
@async_command
async def serve(
    port: int, host: str, roles: tuple[str, ...], no_worker: bool, make_token: bool, temporal_ui: str | None
) -> None:
    """Run the whole service: HTTP API, pages, worker, and Temporal if need be."""
    with on_sigterm() as terminated:
        async with Client() as client:
            log_to_stderr(client.settings.secrets)
            gateway = Gateway(client, host, port, make_token=make_token)
            await client.cluster(metrics=client.settings.temporal_metrics)
            # So that webhooks and Temporal's UI can link to pictures.
            client.settings.public_url = client.settings.public_url or gateway.url
            token = gateway.access.token
            ui = (
                ui_port_of_cluster(client, temporal_ui, host, token)
                if temporal_ui
                else ui_port(client, token)
            )
            async with ui, nullcontext() if no_worker else service_worker(client, roles):
                client.queue = None if no_worker else TASK_QUEUE
                if sys.stderr.isatty():
                    say(f"Open {gateway.url} in a browser. Ctrl-C stops the service.")
                await gateway.serve(until=terminated)


@click.command()
@profile_option
@async_command
async def mcp() -> None:
    """Give an agent the tools draw, get_run and judge, by the Model Context Protocol on standard input."""
    # The SDK takes a second to load.
    from mcp.server.stdio import stdio_server

    from imageloop.gateway.mcp import Tools

    async with Client() as client, AsyncExitStack() as stack:
        if not standalone.is_left_to_serve(client):
            await stack.enter_async_context(standalone.own_worker(client))
        server = Tools(client, local=True).server
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
