"""Reaching Temporal: a cluster, or embedded. A client chooses once, and all that differs is here.

The SDK loads late, as many commands need none.
"""

import asyncio
import dataclasses
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from imageloop.config.settings import Settings
from imageloop.domain.messages import Undecodable
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.text import one_line
from imageloop.embedded import leases
from imageloop.errors import BadSettings, Unavailable
from imageloop.storage.files import write_file
from imageloop.storage.runs import Archive, cluster_name

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.converter import DataConverter
    from temporalio.runtime import Runtime


@dataclasses.dataclass(frozen=True)
class Temporal:
    client: "Client"
    address: str
    ui_url: str | None
    embedded: bool

    def run_url(self, run_id: str) -> str | None:
        path = f"namespaces/{self.client.namespace}/workflows/{quote(run_id, safe='')}"
        return self.ui_url and f"{self.ui_url}/{path}"


async def connect(config: dict[str, Any], metrics: str | None) -> "Client":
    from temporalio.client import Client

    try:
        async with asyncio.timeout(10):
            return await Client.connect(**config, data_converter=converter(), runtime=runtime(metrics))
    except (RuntimeError, ValueError, TimeoutError):
        raise Unavailable(
            f"Temporal at {config['target_host']} can't be reached; check TEMPORAL_ADDRESS"
        ) from None


@cache
def runtime(metrics: str | None = None) -> "Runtime":
    """With `metrics`, a `[HOST:]PORT`, it serves the SDK's Prometheus metrics there."""
    from temporalio import runtime

    # Through `logging`, so that the SDK's own lines don't land in the middle of a command's output.
    logger = logging.getLogger("temporalio.core")
    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    logs = runtime.LoggingConfig(
        filter=runtime.TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=runtime.LogForwardingConfig(logger=logger),
    )
    host, _, port = (metrics or "").rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host
    exporter = runtime.PrometheusConfig(bind_address=f"{host}:{port}") if metrics else None
    try:
        return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs, metrics=exporter))
    except (ValueError, RuntimeError) as error:
        raise BadSettings(
            f"IMAGELOOP_TEMPORAL_METRICS: can't listen there ({one_line(str(error))})"
        ) from None


@cache
def converter() -> "DataConverter":
    from temporalio.api.common.v1 import Payload
    from temporalio.contrib.pydantic import PydanticPayloadConverter, pydantic_data_converter

    class Forgiving(PydanticPayloadConverter):
        """An untyped argument that can't be read arrives as `Undecodable`, instead of hanging the run."""

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            if type_hints:
                return super().from_payloads(payloads, type_hints)
            with suppress(KeyError, RuntimeError, ValueError):
                return super().from_payloads(payloads)
            encodings = [payload.metadata.get("encoding", b"") for payload in payloads]
            return [Undecodable(encoding=encoding.decode(errors="replace")) for encoding in encodings]

    return dataclasses.replace(pydantic_data_converter, payload_converter_class=Forgiving)


OWN_QUEUE = re.compile(rf"{TASK_QUEUE}-[0-9a-f]{{10}}")  # As `Settings.own_queue` names them


class Cluster:
    """A Temporal with workers of its own: the caller's client, or what `TEMPORAL_*` names."""

    worker_settings = None  # They are on other machines.
    has_far_workers = True

    def __init__(self, settings: Settings, client: "Client | None" = None) -> None:
        self.settings, self._client = settings, client

    @asynccontextmanager
    async def connect(self, metrics: str | None) -> AsyncIterator[Temporal]:
        client = self._client or await connect(self._config, metrics)
        address = self._config["target_host"]
        yield Temporal(client, address, self.settings.temporal_ui_url or _usual_ui(address), embedded=False)

    def shares_store(self, archive: Archive) -> bool:
        """A laptop's own runs are not a cluster's, whatever their ids."""
        return bool(self.settings.store) or archive.serves(self._name)

    def is_sole_user(self, archive: Archive) -> bool:
        """Whether no other Temporal's runs are in the store."""
        return not archive.other_clusters(self._name) and not Embedded(self.settings).may_have_runs()

    def may_have_runs(self) -> bool:
        return True

    def is_served(self, queue: str) -> bool:
        return True

    def has_worker(self, queue: str) -> bool | None:
        """None where only Temporal can tell."""
        return None

    def service_queues(self) -> list[str]:
        return [TASK_QUEUE]

    def serving(self, queues: Sequence[str]) -> AbstractContextManager[None]:
        return nullcontext()

    @property
    def _name(self) -> str:
        return cluster_name(self._config["target_host"], self._config["namespace"])

    @cached_property
    def _config(self) -> dict[str, Any]:
        if client := self._client:
            return {"target_host": client.service_client.config.target_host, "namespace": client.namespace}
        from temporalio.envconfig import ClientConfig

        try:
            named = dict(ClientConfig.load_client_connect_config())
        except (RuntimeError, OSError) as error:
            raise BadSettings(f"TEMPORAL_*: {one_line(str(error))}") from None
        return {"target_host": "localhost:7233", "namespace": "default"} | named


class InWorker(Cluster):
    """For the client that a worker's own activities use."""

    has_far_workers = False

    def shares_store(self, archive: Archive) -> bool:
        return True


class Embedded:
    """A server in `IMAGELOOP_HOME`. Its workers are this machine's commands, and their leases say so."""

    has_far_workers = False

    def __init__(self, settings: Settings) -> None:
        self.settings = self.worker_settings = settings
        self._served_with = settings.home / "embedded" / "served-with"

    @asynccontextmanager
    async def connect(self, metrics: str | None) -> AsyncIterator[Temporal]:
        from imageloop.embedded.server import started

        async with started(self.settings) as ports:
            from imageloop.embedded.namespace import set_up  # The SDK loads while the server starts.

            record = await ports
            address = f"127.0.0.1:{record.port}"
            client = await _once_ready(address, metrics)
            await set_up(client)
            yield Temporal(client, address, f"http://127.0.0.1:{record.ui_port}", embedded=True)

    def shares_store(self, archive: Archive) -> bool:
        return True

    def is_sole_user(self, archive: Archive) -> bool:
        return not archive.other_clusters() and not self.settings.store

    def may_have_runs(self) -> bool:
        return (self.settings.home / "embedded" / "temporal.db").exists()

    def is_served(self, queue: str) -> bool:
        """Whether `worker` or `serve` goes on with this queue's runs."""
        return queue in leases.holders(self.settings.home)["serves"]

    def has_worker(self, queue: str) -> bool | None:
        """Leases tell at once, where Temporal lists a dead worker for minutes. That of `ui` draws nothing."""
        held = leases.holders(self.settings.home)
        if queue in held["serves"] | held["works"]:
            return True
        return False if OWN_QUEUE.fullmatch(queue) or queue in held["shows"] else None

    def service_queues(self) -> list[str]:
        """`worker` and `serve` also finish what `run` left open with the same providers."""
        with suppress(BadSettings):  # A worker of one role needn't know the others.
            return list(dict.fromkeys([TASK_QUEUE, self.settings.format_2_queue, self.settings.own_queue]))
        return [TASK_QUEUE]

    @contextmanager
    def serving(self, queues: Sequence[str]) -> Iterator[None]:
        write_file(self._served_with, queues[-1].encode())
        with self.working("serves", queues):
            yield

    @contextmanager
    def working(self, purpose: str, queues: Sequence[str]) -> Iterator[None]:
        terms = [self._terms] if any(map(OWN_QUEUE.fullmatch, queues)) else []
        with self.leased(purpose, queues), self.leased("terms", terms):
            yield

    def check_terms(self) -> None:
        """Workers with the same models share their work, so one with no price would pass a budget."""
        others = leases.holders(self.settings.home)["terms"] - {self._terms}
        if any(terms.startswith(self.settings.own_queue) for terms in others):
            raise BadSettings(
                "another imageloop is running with the same models, but with another PRICE or INSTRUCTIONS; "
                "give both the same, or stop the other"
            )

    @property
    def _terms(self) -> str:
        return f"{self.settings.own_queue}-{self.settings.format_2_queue}"

    @contextmanager
    def leased(self, purpose: str, queues: Sequence[str]) -> Iterator[None]:
        with ExitStack() as stack:
            for queue in queues:
                stack.enter_context(leases.lease(self.settings.home, f"{purpose}-{queue}"))
            yield

    def last_served_with(self) -> str | None:
        """The own queue, and so the providers, of the last `worker` or `serve`."""
        return self._served_with.read_text(errors="replace") if self._served_with.exists() else None


def choose(settings: Settings, client: "Client | None") -> Cluster | Embedded:
    named = any(os.environ.get(f"TEMPORAL_{name}") for name in ("ADDRESS", "PROFILE", "CONFIG_FILE"))
    return Cluster(settings, client) if client or named else Embedded(settings)


def _usual_ui(address: str) -> str | None:
    host, _, port = address.rpartition(":")
    if port == "7233" and host in ("localhost", "127.0.0.1"):
        return f"http://{host}:8233"
    return "https://cloud.temporal.io" if host.endswith((".tmprl.cloud", ".temporal.io")) else None


async def _once_ready(address: str, metrics: str | None) -> "Client":
    """The server listens a moment before it answers."""
    for _ in range(100):
        with suppress(Unavailable):
            return await connect({"target_host": address}, metrics)
        await asyncio.sleep(0.1)
    raise Unavailable(f"the embedded Temporal server at {address} doesn't answer")
