"""The one way to reach Temporal: the cluster that `TEMPORAL_*` names, or the embedded server."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from imageloop.domain.text import one_line
from imageloop.errors import BadSettings, ImageLoopError, Unavailable
from imageloop.settings import Settings

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.converter import DataConverter
    from temporalio.runtime import Runtime

    from imageloop.embedded.server import Server


def uses_cluster() -> bool:
    return bool(_chosen("ADDRESS", "PROFILE", "CONFIG_FILE"))


def cluster_name() -> str:
    name = "/".join(_chosen("ADDRESS", "PROFILE", "CONFIG_FILE", "NAMESPACE"))
    return name.replace("localhost", "127.0.0.1")


def _chosen(*names: str) -> list[str]:
    return [value for name in names if (value := os.environ.get(f"TEMPORAL_{name}"))]


@dataclasses.dataclass(frozen=True)
class Temporal:
    client: "Client"
    address: str
    ui_url: str | None
    embedded: bool

    def run_url(self, run_id: str) -> str | None:
        path = f"namespaces/{self.client.namespace}/workflows/{quote(run_id, safe='')}"
        return self.ui_url and f"{self.ui_url}/{path}"


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Temporal]:
    if uses_cluster():
        yield await _cluster(settings)
        return

    from imageloop.embedded.binary import temporal_binary
    from imageloop.embedded.server import Server

    server, stack = Server(settings, await temporal_binary()), ExitStack()
    starting = asyncio.get_running_loop().run_in_executor(None, stack.enter_context, server.shared())
    try:
        await asyncio.sleep(0.02)  # Launch it first, then import the SDK while it starts.
        from imageloop.embedded.namespace import set_up

        try:
            record = await asyncio.shield(starting)
        except OSError as error:
            raise Unavailable(
                f"{settings.home} can't be used ({error.strerror}); check IMAGELOOP_HOME"
            ) from None
        address = f"127.0.0.1:{record.port}"
        supervisor = asyncio.create_task(_supervise(server))
        try:
            client = await _once_ready(address)
            await set_up(client)
            yield Temporal(client, address, f"http://127.0.0.1:{record.ui_port}", embedded=True)
        finally:
            supervisor.cancel()
    finally:
        await asyncio.wait([starting])
        await asyncio.to_thread(stack.close)


async def _once_ready(address: str) -> "Client":
    """The server listens a moment before it answers."""
    for _ in range(100):
        with suppress(Unavailable):
            return await _client({"target_host": address})
        await asyncio.sleep(0.1)
    raise Unavailable(f"the embedded Temporal server at {address} doesn't answer")


async def _supervise(server: "Server") -> None:
    while True:
        await asyncio.sleep(0.5)
        if not server.alive():
            try:
                await asyncio.to_thread(server.ensure)
            except (ImageLoopError, OSError) as error:
                logging.getLogger("imageloop").error("%s", error)
                await asyncio.sleep(3)


async def _cluster(settings: Settings) -> Temporal:
    from temporalio.envconfig import ClientConfig

    try:
        config = {"target_host": "localhost:7233"} | dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        raise BadSettings(f"TEMPORAL_*: {one_line(str(error))}") from None
    address = str(config["target_host"])
    host = address.rpartition(":")[0]
    ui_url = None
    if address.endswith(":7233") and host in ("localhost", "127.0.0.1"):
        ui_url = f"http://{host}:8233"
    elif host.endswith((".tmprl.cloud", ".temporal.io")):
        ui_url = "https://cloud.temporal.io"
    return Temporal(await _client(config), address, settings.temporal_ui_url or ui_url, embedded=False)


async def _client(config: dict[str, Any]) -> "Client":
    from temporalio.client import Client

    try:
        async with asyncio.timeout(10):
            return await Client.connect(**config, data_converter=converter(), runtime=runtime())
    except (RuntimeError, ValueError, TimeoutError):
        raise Unavailable(
            f"Temporal at {config['target_host']} can't be reached; check TEMPORAL_ADDRESS"
        ) from None


@cache
def runtime() -> "Runtime":
    from temporalio import runtime

    # Through `logging`, so that the SDK's own lines don't land in the middle of a command's output.
    logger = logging.getLogger("temporalio.core")
    logging.getLogger("temporalio").addHandler(logging.NullHandler())
    logs = runtime.LoggingConfig(
        filter=runtime.TelemetryFilter(core_level="WARN", other_level="ERROR"),
        forwarding=runtime.LogForwardingConfig(logger=logger),
    )
    return runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=logs))


@cache
def converter() -> "DataConverter":
    from temporalio.api.common.v1 import Payload
    from temporalio.contrib.pydantic import PydanticPayloadConverter, pydantic_data_converter

    class Forgiving(PydanticPayloadConverter):
        """An untyped argument that isn't even JSON arrives as None, instead of hanging the run."""

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            if type_hints:
                return super().from_payloads(payloads, type_hints)
            with suppress(KeyError, RuntimeError, ValueError):
                return super().from_payloads(payloads)
            return [None] * len(payloads)

    return dataclasses.replace(pydantic_data_converter, payload_converter_class=Forgiving)
