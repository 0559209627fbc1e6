"""A user's own project, with the module names that Temporal's samples use, and a payload codec."""

import asyncio
import os
from dataclasses import replace

from activities.publish import publish
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Worker
from workflows.listing import Listing

import imageloop


def flipped(data):
    return bytes(byte ^ 0xFF for byte in data)


class Codec(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"binary/shop"}, data=flipped(each.SerializeToString()))
            for each in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(flipped(each.data)) for each in payloads]


async def connect(**options):
    converter = replace(DataConverter.default, payload_codec=Codec())
    return await Client.connect(os.environ["TEMPORAL_ADDRESS"], data_converter=converter, **options)


async def main():
    client = await connect(plugins=[imageloop.ImageLoopPlugin()])
    await Worker(client, task_queue="shop", workflows=[Listing], activities=[publish]).run()


if __name__ == "__main__":
    asyncio.run(main())
