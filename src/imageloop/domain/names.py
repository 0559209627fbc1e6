"""Names that Temporal stores, and that callers in other languages type."""

WORKFLOW = "ImageLoop"
TASK_QUEUE = "imageloop"
WEBHOOK_WORKFLOW = "ImageLoopWebhook"
PICTURE_WORKFLOW = "ImageLoopPicture"
OUTCOME_ATTRIBUTE, BATCH_ATTRIBUTE = "ImageLoopOutcome", "ImageLoopBatch"
