"""A run's first step. The workflow can't read settings or the store, so this gives it a plan."""

import asyncio
import json
import secrets
from datetime import UTC, datetime
from itertools import takewhile

from temporalio import activity

from imageloop.activities.paid.failures import retried_while_the_store_is_down
from imageloop.activities.resources import Resources
from imageloop.activities.storing import run_key
from imageloop.config.callbacks import check_callback
from imageloop.config.roles import ROLES
from imageloop.domain.events import FORMAT, Event, Reviewed, Started
from imageloop.domain.messages import Plan
from imageloop.domain.names import ACTIVITY_PREFIX
from imageloop.domain.phrases import SANDBOX_NOTE
from imageloop.domain.request import SEEDS, Request, Rerun
from imageloop.domain.reviews import check_box
from imageloop.domain.run import Place, Run, portable
from imageloop.domain.text import digest
from imageloop.domain.widths import Recent
from imageloop.errors import BadInput, Conflict
from imageloop.pictures.uploads import check_pictures
from imageloop.storage import Store, setups
from imageloop.storage.accounts import Account
from imageloop.storage.runs import work_folder

NEVER_REACHED = "model: the list is longer than max_rounds, so its last model draws only if the others fail."
MAX_PLAN_BYTES = 1_500_000  # A payload may have 2 MB.


async def open_run(resources: Resources, request: Request) -> Plan:
    with retried_while_the_store_is_down():
        return await asyncio.to_thread(_plan, resources, request)


def _plan(resources: Resources, request: Request) -> Plan:
    archive, info = resources.archive, activity.info()
    if finished := archive.manifest(str(info.workflow_id)):
        if finished.request != request:
            raise Conflict.other_request(str(info.workflow_id))
        return Plan(finished=portable(finished.result))
    check_callback(resources.settings, request.callback_url)
    elsewhere = [role for role in ROLES if role not in resources.services.by_role()]
    setup = setups.completed(archive.store, info.task_queue, resources.setup, elsewhere)
    if request.model:
        setup = setups.with_named(archive.store, info.task_queue, setup, skip=resources.services.by_role())
    setup.check(request)
    kept, approved = _kept(resources, request.rerun, request.user) if request.rerun else ([], None)
    reached = set(request.models_from(1)[: request.max_rounds])
    started = Started(
        at=datetime.now(UTC),
        request=request,
        round=request.rerun.from_round if request.rerun else 1,
        format=FORMAT if info.activity_type.startswith(ACTIVITY_PREFIX) else 1,
        setup=setup,
        approved=approved,
        warnings=[NEVER_REACHED] if set(request.models_from(1)[request.max_rounds :]) - reached else [],
    )
    events = [*kept, started, *_change(request.rerun, kept, approved)]
    if request.rerun and request.rerun.change:
        check_box(Run(str(info.workflow_id), events), request.rerun.change)
    asked = digest(request.model_dump_json(exclude_defaults=True))
    fresh = str(info.workflow_run_id), secrets.randbelow(SEEDS // 2) if request.seed is None else request.seed
    work, seed = _begun(archive.store, asked) or fresh
    # A seeded run must come out the same again, whatever other runs have met with.
    recent = setups.recent(archive.store, setup, request) if request.seed is None else Recent()
    far = {name for name in request.models_from(1) if name not in resources.services.by_role()}
    queues = resources.plan.queues | {name: f"{info.task_queue}.{name}" for name in far}
    plan = resources.plan.updated(events=events, seed=seed, recent=recent, work=work, queues=queues)
    if kept and len(json.dumps(plan.model_dump(mode="json"))) > MAX_PLAN_BYTES:
        raise BadInput("rerun: the kept rounds are too large for Temporal; use an earlier from_round")
    if kept or request.pictures:  # So that `prune` sees which pictures this run uses.
        archive.store.put(f"{run_key()}/plan.json", plan.model_dump_json().encode())
        gone = archive.hold(
            [*request.pictures, *(event.image.uri for event in kept if event.type == "drawn")]
        )
        check_pictures(archive.picture, request)
        if gone:
            raise BadInput("rerun: a picture of the kept rounds is no longer in the store; use from_round 1")
    folder = f"{work_folder(str(info.workflow_id))}/{work}"
    Account(archive.store, folder, execution=str(info.workflow_run_id)).open(asked, seed)
    return plan


def _begun(store: Store, asked: str) -> tuple[str, int] | None:
    """The execution that began this same request under this id and was broken off, and its seed."""
    keys = list(store.keys(work_folder(str(activity.info().workflow_id))))
    for folder in (key.removesuffix("/account") for key in keys if key.endswith("/account")):
        if (entries := Account(store, folder).entries()).request == asked:
            for key in keys:  # Its blank pictures may be why it failed, so those are drawn again.
                if key.startswith(f"{folder}/generate-") and b'"type":"problem"' in (store.get(key) or b""):
                    store.delete(key)
            return folder.rpartition("/")[2], entries.seed
    return None


def _change(rerun: Rerun | None, kept: list[Event], approved: Place | None) -> list[Event]:
    if not (rerun and (change := rerun.change)):
        return []
    places = {(event.round, event.slot) for event in kept if event.type == "drawn"}
    if (
        change.action != "change"
        or not places
        or (change.round and (change.round, change.slot) not in places)
    ):
        raise BadInput("rerun: change must ask for changes to a picture of the kept rounds")
    if approved and not change.round:
        change = change.updated(round=approved[0], slot=approved[1])
    return [Reviewed(at=datetime.now(UTC), round=rerun.from_round - 1, review=change)]


def _kept(resources: Resources, rerun: Rerun, user: str | None) -> tuple[list[Event], Place | None]:
    """The events of the rounds that it keeps, and the picture among them that a person approved."""
    archive = resources.archive
    source = archive.manifest(rerun.id) or archive.manifest(rerun.id, failed=True)
    if not source:
        raise BadInput(f"rerun: the store has no ended run {rerun.id}")
    if rerun.from_round > len(source.result.rounds) + 1:
        raise BadInput(f"rerun: from_round must be from 1 to {len(source.result.rounds) + 1}")
    if source.request.user and not user:  # Or deleting that user would leave their words and pictures here.
        raise BadInput(f"user: required, as the run {rerun.id} has one")
    toy = SANDBOX_NOTE in source.result.warnings
    if toy and rerun.from_round > 1 and resources.settings.profile != "sandbox":
        raise BadInput("rerun: those rounds are the sandbox's, so with real models from_round must be 1")
    # A rerun's checks and verdicts on earlier pictures hold for its own request, so they stay or go with it.
    early = takewhile(lambda event: event.type != "started" or event.round <= rerun.from_round, source.events)
    kept: list[Event] = [
        event
        for event in early
        if (event.round < rerun.from_round or event.type == "started")
        and event.type not in ("review", "ended")
        and not (event.type == "reviewed" and event.review.action == "approve")
    ]
    while kept and kept[-1].round == rerun.from_round:
        kept.pop()
    best = source.result.best if source.result.review == "approved" else None
    return kept, (best.round, best.slot) if best and best.round < rerun.from_round else None
