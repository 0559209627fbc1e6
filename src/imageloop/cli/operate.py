"""Commands that last: worker, serve and ui."""

import sys

import click

from imageloop.cli.shell import main, profile_option, say
from imageloop.errors import Unavailable

role_option = click.option(
    "--role",
    "roles",
    multiple=True,
    type=click.Choice(["loop", "refiner", "generator", "critic"]),
    help="Take only this part of the work. Repeatable; default: all.",
)


@click.command()
@role_option
@click.option(
    "--metrics", metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback unless HOST is given."
)
@profile_option
@main
async def worker(roles: tuple[str, ...], metrics: str | None) -> None:
    """Work on runs until stopped."""
    from imageloop.cli.hosting import on_sigterm
    from imageloop.cli.lasting import lasting_worker
    from imageloop.client import Client

    if metrics:
        _serve_metrics(metrics)
    with on_sigterm() as terminated:
        async with Client() as client, lasting_worker(client, roles):
            await terminated.wait()


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs IMAGELOOP_API_TOKEN.")
@role_option
@click.option("--no-worker", is_flag=True, help="The gateway and pages alone.")
@click.option("--make-token", is_flag=True, help="With no token set, make one, keep it in IMAGELOOP_HOME.")
@profile_option
@main
async def serve(port: int, host: str, roles: tuple[str, ...], no_worker: bool, make_token: bool) -> None:
    """Run the whole service: HTTP API, pages, worker, and Temporal if need be."""
    from contextlib import nullcontext

    from imageloop.cli.hosting import on_sigterm
    from imageloop.cli.lasting import lasting_worker
    from imageloop.client import Client
    from imageloop.domain.names import TASK_QUEUE
    from imageloop.gateway.server import Gateway
    from imageloop.telemetry import log_to_stderr

    with on_sigterm() as terminated:
        async with Client() as client:
            log_to_stderr(client.settings.secrets)
            gateway = Gateway(client, host, port, make_token=make_token)
            # So that webhooks and Temporal's UI can link to pictures.
            client.settings.public_url = client.settings.public_url or gateway.url
            async with nullcontext() if no_worker else lasting_worker(client, roles):
                client.queue = None if no_worker else TASK_QUEUE
                if sys.stderr.isatty():
                    say(f"Open {gateway.url} in a browser. Ctrl-C stops the service.")
                await gateway.serve(until=terminated)


@click.command()
@main
async def ui() -> None:
    """Keep Temporal's web UI open until Ctrl-C. It does no work."""
    from imageloop.cli.hosting import on_sigterm
    from imageloop.client import Client

    with on_sigterm() as terminated:
        async with Client() as client:
            temporal = (await client.cluster()).temporal
            if not temporal.ui_url:
                raise Unavailable("the cluster's web UI is not known; set IMAGELOOP_TEMPORAL_UI_URL")
            click.echo(temporal.ui_url)
            if temporal.embedded:
                say(f"Open until Ctrl-C. Temporal clients connect to {temporal.address}.")
                await terminated.wait()


def _serve_metrics(address: str) -> None:
    from prometheus_client import start_http_server

    host, _, port = address.rpartition(":")
    try:
        start_http_server(int(port), host or "127.0.0.1")
    except (ValueError, OverflowError, OSError) as error:
        raise click.BadParameter(f"can't listen there ({error})", param_hint="--metrics") from None
