"""Finding a run among many. The runs are made up, and put straight into the store."""

import random

from bench.rig import Figure, machine, medians, ratio, timed
from imageloop.client import Client
from imageloop.config.settings import load_settings
from imageloop.storage.manifests import manifest_key
from tests.support.stored import ENDINGS, manifest_of, store_picture

WORDS = "red blue oak linen mug chair lamp studio morning light marble table soft shadow wide angle".split()  # noqa: SIM905
SEARCHES = [{"q": "oak mug"}, {"q": "sku=K-777"}, {"state": "not-accepted", "batch": "sheet-3"}, {}]


def fill(client, count):
    """Manifests alone, as in a store from before the index."""
    chance, image = random.Random(1), store_picture(client.archive, "one for all")
    for number in range(count):
        manifest = manifest_of(
            f"run-{number}",
            image,
            " ".join(chance.choices(WORDS, k=30)),
            ending=chance.choice(list(ENDINGS)),
            ago=number * 60,
            batch=f"sheet-{number % 7}",
            metadata={"sku": f"K-{number}"},
        )
        path = client.settings.home / manifest_key(
            manifest.result.id, failed=manifest.result.state == "failed"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(manifest.model_dump_json())


async def seconds_among(count):
    """To build the index; and for the slowest search, in a new client as `list` is, and in a gateway's."""
    with machine() as host:
        host.temporal()  # Each search asks it for the open runs.
        async with Client(load_settings(home=host.home)) as client:
            fill(client, count)
            await client.cluster()
            building, page = await timed(client.runs())
            assert page.total == count

            def afresh(search):
                client.archive = Client(client.settings).archive
                return client.runs(**search)

            cold = await medians([lambda each=each: afresh(each) for each in SEARCHES], 5)
            warm = await medians([lambda each=each: client.runs(**each) for each in SEARCHES], 5)
    return building, max(cold), max(warm)


async def measure(_options):
    (_, few, _), (building, many, warm) = await seconds_among(1000), await seconds_among(10_000)
    detail = f"the slowest of four searches; {warm:.3f} in a running gateway"
    yield Figure("seconds for a search among 10,000 runs", many, detail, at_most=0.3)
    yield ratio("a search among 10,000 runs against 1,000", many, few, "s", at_most=10)
    yield Figure("seconds to index 10,000 stored runs, once", building)
