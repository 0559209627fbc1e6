"""Keeping a run with the providers that it began with, when Temporal is embedded."""

from pathlib import Path

from imageloop import sandbox
from imageloop.client import Client
from imageloop.client.connection import uses_cluster
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.result import Status
from imageloop.embedded.leases import is_held
from imageloop.errors import Unavailable
from imageloop.roles import ROLES
from imageloop.settings import Settings


def served_with(settings: Settings) -> Path:
    """Names the providers of the last lasting worker, whose runs `resume` must not finish with others."""
    return settings.home / "embedded" / "served-with"


def is_served(client: Client) -> bool:
    """Whether a lasting worker goes on with this client's runs."""
    return uses_cluster() or is_held(client.settings.home, f"serves-{client.queue}")


def is_stale_toy(client: Client, result: Status) -> bool:
    """Whether a result came from a trial on the sandbox, while this command has real models."""
    if sandbox.NOTE not in result.warnings or uses_cluster():
        return False
    return not any(client.settings.role(name).sandbox for name in ROLES)


def hand_over(client: Client) -> None:
    """For `--detach`: aim the client at a lasting worker that has this command's providers."""
    if uses_cluster():
        return
    settings = client.settings
    if not is_held(settings.home, f"serves-{TASK_QUEUE}"):
        raise Unavailable("--detach needs `imageloop serve` to be running, or nothing would work on the run")
    if settings.names_providers:
        client.queue = settings.own_queue
        if not is_served(client):
            raise Unavailable("--detach: the running `imageloop serve` has other providers than this command")
