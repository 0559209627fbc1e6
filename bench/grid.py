"""The first screen of a batch's grid in Chromium, for 1,000 rows against 100."""

import asyncio
import itertools
import random
import shutil
from datetime import UTC, datetime

import httpx
from PIL import Image
from playwright.async_api import async_playwright

from bench.rig import machine, medians, ratio
from imageloop import pictures
from imageloop.domain.batch.outcomes import RunReport, after
from imageloop.domain.batch.record import Batch, Row
from imageloop.storage.batches import Records
from imageloop.storage.runs import Archive
from imageloop.storage.store import FolderStore
from tests.support.stored import manifest_of

SIZES, TIMES, PICTURES = (1000, 100), 9, 20
IN_VIEW_ARE_SHOWN = """() => {
  const inView = [...document.images].filter(image => image.getBoundingClientRect().top < innerHeight);
  return inView.length > 0 && inView.every(image => image.naturalWidth > 0);
}"""


async def stored_batch(home, size):
    """Ended runs with 1024x1024 pictures, put straight into the store."""
    archive, images, rows = Archive(FolderStore(home)), [], []
    for seed in range(PICTURES):
        colours = Image.frombytes("RGB", (16, 16), random.Random(seed).randbytes(768))
        data = pictures.to_png(colours.resize((1024, 1024), Image.Resampling.BICUBIC))
        images.append(pictures.describe(data))
        archive.store.put(images[-1].uri, data)
    for number in range(size):
        prompt = f"product {number} on a white table, in soft light from the left, seen from the front"
        run = archive.save(manifest_of(f"p{number}", images[number % PICTURES], prompt, batch="sheet"))
        row = Row(number=number + 2, id=run.result.id, request=run.request)
        rows.append(after(row, RunReport(run.result, run.events)))
    records = Records(archive.store)
    batch = Batch(id="grid", name="sheet", created_at=datetime.now(UTC), rows=rows)
    records.update(batch.id, lambda batch: batch, missing=batch)
    return records


async def measure(_options):
    serial = itertools.count(1)
    with machine(IMAGELOOP_PROFILE="sandbox") as large, machine(IMAGELOOP_PROFILE="sandbox") as small:
        stores = [
            await stored_batch(host.home, size) for host, size in zip((large, small), SIZES, strict=True)
        ]
        urls = [f"{host.serve().url}/batches/grid" for host in (large, small)]

        async def change(records):
            """As while it fills, so that the gateway can't use what it read last time."""
            records.update("grid", lambda batch: batch.updated(spent=next(serial)))

        async with async_playwright() as playwright, httpx.AsyncClient(timeout=60) as web:
            browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = await browser.new_page(viewport={"width": 1280, "height": 800})
            session = await page.context.new_cdp_session(page)
            await session.send("Network.enable")
            await session.send("Network.setCacheDisabled", {"cacheDisabled": True})

            async def first_screen(url):
                await page.goto(url, wait_until="domcontentloaded")
                await page.wait_for_function(IN_VIEW_ARE_SHOWN)

            async def settle():
                await page.wait_for_load_state("networkidle")
                await asyncio.gather(*map(change, stores))

            async def html(url):
                (await web.get(url)).raise_for_status()

            for name, load, target in (("first screen", first_screen, 2), ("its HTML alone", html, None)):
                steps = [step for url in urls for step in (settle, lambda url=url, load=load: load(url))]
                _, many, _, few = await medians(steps, TIMES)
                yield ratio(
                    f"grid of 1,000 rows / 100: {name}", many * 1000, few * 1000, "ms", at_most=target
                )
