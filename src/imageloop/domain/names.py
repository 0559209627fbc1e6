"""Names that Temporal stores, and that callers in other languages type."""

WORKFLOW = "ImageLoop"
TASK_QUEUE = "imageloop"
WEBHOOK_WORKFLOW = "ImageLoopWebhook"
PICTURE_WORKFLOW = "ImageLoopPicture"
OUTCOME_ATTRIBUTE, BATCH_ATTRIBUTE = "ImageLoopOutcome", "ImageLoopBatch"

# A worker's activities share one namespace, and a user's own may well be called `generate`.
ACTIVITY_PREFIX = "imageloop."
# Readers with no worker find these in the history, and in a run's description.
EVENTS_MEMO, WAITING_MEMO = "latest events", "waiting"
