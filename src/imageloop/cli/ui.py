"""`imageloop ui`."""

import click

from imageloop.cli.common import async_command, say
from imageloop.cli.own_worker import on_sigterm
from imageloop.client import Client
from imageloop.client.deployment import Embedded
from imageloop.errors import Unavailable
from imageloop.gateway.ui_port import owners_token, ui_port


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
                    # Late, so that the server starts first.
                    from imageloop.worker.for_ui import answer_queries

                    await answer_queries(client, client.deployment, until=terminated)
