"""What things are called: in Temporal, in a user's folder, and on the gateway."""

import re
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

from imageloop.domain.result import Candidate, Image, Status
from imageloop.domain.text import digest

# Temporal stores these, and callers in other languages type them.
WORKFLOW = "ImageLoop"
BATCH_WORKFLOW = "ImageBatch"
TASK_QUEUE = "imageloop"
WEBHOOK_WORKFLOW = "ImageLoopWebhook"
PICTURE_WORKFLOW = "ImageLoopPicture"
RECORD_WORKFLOW = "ImageLoopRecord"
OUTCOME_ATTRIBUTE, BATCH_ATTRIBUTE = "ImageLoopOutcome", "ImageLoopBatch"
# A worker that dies in the middle of a workflow task delays its workflow by this much.
TASK_TIMEOUT = timedelta(seconds=6)

# A worker's activities share one namespace, and a user's own may well be called `generate`.
ACTIVITY_PREFIX = "imageloop."
# Readers with no worker find these in the history, and in a run's description.
EVENTS_MEMO, WAITING_MEMO = "latest events", "waiting"
# A row's run has the id of its batch's workflow, and sends it this signal. So do a batch's controls.
BATCH_MEMO, WAKE = "batch workflow", "wake"


def webhook_id(execution: str) -> str:
    return f"imageloop-webhook-{execution}"


_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.-]{0,79}", re.IGNORECASE)
_PLAIN_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d) *(\.|$))\w( ?[\w.,()&+'-]){0,79}(?<!\.)", re.IGNORECASE
)


def file_stem(run_id: str) -> str:
    """The id itself where every file system allows it; else a likeness that no other id shares."""
    if not _SAFE_NAME.fullmatch(run_id) or len(run_id.encode()) > 200:
        likeness = "-".join(re.findall(r"\w+", run_id))[:40] or "run"
        return f"{likeness}-{digest(run_id)[:8]}"
    return run_id


def plain_stem(row_id: str) -> str:
    """The name that a person expects, as "Blue Mug", or "mug" for "mug.png". Another id may want it too."""
    stem = re.sub(r"\.(png|jpe?g|webp)$", "", row_id, flags=re.IGNORECASE)
    return stem if _PLAIN_NAME.fullmatch(stem) and len(stem.encode()) <= 200 else file_stem(row_id)


def file_key(row_id: str) -> str:
    """Ids name files too, and many file systems don't tell capitals apart."""
    return file_stem(row_id).casefold()


def file_name(run_id: str, image: Image) -> str:
    return file_stem(run_id) + Path(image.uri).suffix


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def located(image: Image, base_url: str) -> Image:
    return image.updated(url=f"{base_url}/v1/{image.uri}")


def with_urls(status: Status, base_url: str) -> Status:
    def linked(candidate: Candidate) -> Candidate:
        parent = candidate.parent and located(candidate.parent, base_url)
        return candidate.updated(image=located(candidate.image, base_url), parent=parent)

    rounds = [each.updated(candidates=list(map(linked, each.candidates))) for each in status.rounds]
    return status.updated(rounds=rounds, best=status.best and linked(status.best))
