"""A run as an OpenTelemetry trace, with a span for each call of a model. It needs `opentelemetry-sdk`."""

import asyncio
import os

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from temporalio.client import Client
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.worker import Worker

import imageloop


async def main() -> None:
    # A line of JSON for each span. For Jaeger or the like, put an OTLP exporter here.
    exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    client = await Client.connect(
        os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"),
        interceptors=[TracingInterceptor(provider.get_tracer("shop"))],
        plugins=[imageloop.ImageLoopPlugin()],
    )
    async with (
        Worker(client, task_queue="traced"),
        imageloop.Client(temporal=client, task_queue="traced") as images,
    ):
        await images.run("a red circle")


asyncio.run(main())
