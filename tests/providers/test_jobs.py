"""What the hosted queues promise: a job is paid for once, whatever happens to the one who waits for it."""

import asyncio

import pytest

from imageloop.providers.base import progress
from imageloop.providers.errors import Busy, Down, Flaky, Withheld
from imageloop.providers.jobs import JobFailed
from tests.support.fake_queues import QUEUES
from tests.support.orders import DownNotes, UnwritableNotes, cancel, order, start_and_drop, until
from tests.support.wire import Answer, png


@pytest.fixture(params=QUEUES)
def service(request, make):
    """`service.worker()` is a generator as a new process would have it."""
    fake, model = QUEUES[request.param]
    with fake() as server:
        server.worker = lambda: make(request.param, server.url, model=model, api_key="secret-key")
        yield server


def polls(service):
    return [call for call in service.calls if "job-" in call.path]


def break_polls(service, answer, times=10**6):
    left = iter(range(times))
    service.respond = lambda call: (
        answer if "job-" in call.path and next(left, None) is not None else service.route(call)
    )


async def test_another_worker_joins_the_job(service):
    service.held, wanted = True, order()
    assert not await service.worker().has_job(wanted)
    await start_and_drop(service.worker(), wanted, lambda: polls(service))
    service.held = False

    assert await service.worker().has_job(wanted)
    assert await service.worker().draw(wanted) == png()
    assert len(service.submissions) == 1 and not service.cancelled


async def test_the_queue_is_reported_and_its_time_is_not_the_jobs(service):
    service.held, status, generator = True, progress(), service.worker()
    async with status.timeout(600) as timeout:
        deadline, drawing = timeout.when(), asyncio.create_task(generator.draw(order()))
        await until(lambda: status.note)
        assert timeout.when() > deadline
        await cancel(drawing)
    assert status.note.endswith("queue" if generator.role.kind == "replicate" else "queue, place 3")


async def test_abandoning_cancels_this_job_alone(service):
    service.held, other, ours = True, order(), order()
    for wanted in (other, ours):
        await start_and_drop(service.worker(), wanted, lambda wanted=wanted: wanted.notes)
    await service.worker().abandon(ours)
    assert service.cancelled == ["job-2"]


async def test_a_job_that_is_cancelled_while_it_is_submitted_is_still_noted(service):
    arrived, loop, wanted = asyncio.Event(), asyncio.get_running_loop(), order()
    generator = service.worker()

    def slow(call):
        if call.method == "POST":
            asyncio.run_coroutine_threadsafe(arrive(), loop).result()
        return service.route(call)

    async def arrive():
        drawing.cancel()
        arrived.set()

    service.respond, drawing = slow, asyncio.create_task(generator.draw(wanted))
    await arrived.wait()
    await asyncio.wait([drawing])
    assert drawing.cancelled() and await service.worker().has_job(wanted)


@pytest.mark.parametrize("answer", [None, Answer("", 503), Answer("", 404), "<html>"])
async def test_a_few_bad_polls_are_passed_over(service, answer):
    break_polls(service, answer, times=3)
    assert await service.worker().draw(order()) == png()
    assert len(service.submissions) == 1


async def test_polls_and_downloads_that_keep_failing_never_buy_a_second_job(service):
    generator, wanted = service.worker(), order()
    for answer, error in [
        (None, Down),
        (Answer("", 500), Down),
        (Answer("", 503), Down),
        (Answer("", 429), Busy),
    ]:
        break_polls(service, answer)
        with pytest.raises(error):
            await generator.draw(wanted)
    service.respond, service.files.respond = service.route, lambda _: Answer("", 503)
    with pytest.raises(Down, match="downloaded"):
        await generator.draw(wanted)
    service.files.respond = lambda _: png()

    assert await generator.draw(wanted) == png()
    assert len(service.submissions) == 1


@pytest.mark.parametrize(
    ("ending", "error"), [("failed", JobFailed), ("refused", Withheld), ("forgotten", JobFailed)]
)
async def test_a_job_that_gave_no_picture_is_counted_and_makes_way_for_a_new_one(service, ending, error):
    generator, wanted = service.worker(), order()
    if ending == "forgotten":
        break_polls(service, Answer("", 404))
    service.ending = ending
    with pytest.raises(error) as raised:
        await generator.draw(wanted)
    assert raised.value.billed and not await generator.has_job(wanted)

    service.respond, service.ending = service.route, None
    assert await generator.draw(wanted) == png()
    assert len(service.submissions) == 2


async def test_a_link_that_has_expired_is_a_lost_job(service):
    generator, wanted = service.worker(), order()
    service.files.respond = lambda _: Answer("", 404)
    with pytest.raises(JobFailed, match="is gone"):
        await generator.draw(wanted)
    assert len(service.files.calls) == 5 and not await generator.has_job(wanted)


async def test_a_job_is_remembered_when_the_store_takes_no_note(service):
    generator, wanted = service.worker(), order(notes=UnwritableNotes())
    break_polls(service, None)
    with pytest.raises(Down):
        await generator.draw(wanted)
    service.respond = service.route
    assert await generator.draw(wanted) == png()
    assert len(service.submissions) == 1


async def test_nothing_is_submitted_while_the_store_cannot_say_whether_a_job_is_out(service):
    with pytest.raises(Flaky, match="store is down"):
        await service.worker().draw(order(notes=DownNotes()))
    assert not service.submissions


async def test_the_key_follows_no_link_to_another_host(service):
    with type(service)() as other:
        other.jobs, other.submissions, service.url, ours = (
            service.jobs,
            service.submissions,
            other.url,
            service.url,
        )
        generator = service.worker()
        generator = type(generator)(generator.role.model_copy(update={"url": ours}))
        await generator.draw(order())
        await generator.close()
    strangers = other.calls + other.files.calls + service.files.calls
    assert strangers and not [call for call in strangers if "secret-key" in str(call.headers)]
