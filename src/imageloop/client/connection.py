"""A connection to Temporal, with our converter and runtime. The SDK loads late: many commands need none."""

import asyncio
import dataclasses
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from imageloop.domain.messages import Undecodable
from imageloop.domain.text import one_line
from imageloop.errors import BadSettings, Unavailable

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
