"""For operators: Prometheus metrics, and log lines in JSON that carry the run's id."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from prometheus_client import Counter, Histogram

from imageloop.domain.events import Event, Problem
from imageloop.domain.result import Status
from imageloop.domain.text import redacted

log = logging.getLogger("imageloop")
log.addHandler(logging.NullHandler())
run_id: ContextVar[str | None] = ContextVar("run_id", default=None)

RUNS = Counter("imageloop_runs", "Runs that ended", ["state", "stop_reason"])
ROUNDS = Histogram("imageloop_run_rounds", "Rounds in a run", buckets=(1, 2, 3, 5, 10, 20))
STEPS = Histogram(
    "imageloop_step_seconds",
    "Time for a step, with its waits and retries",
    ["step", "outcome"],
    buckets=(0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600),
)
RETRIES = Counter("imageloop_retries", "Calls that were made again", ["role", "cause"])
TOKENS = Counter("imageloop_tokens", "Chat tokens", ["step", "direction"])
COST = Counter("imageloop_cost", "What ended runs cost, in the prices' currency")
PICTURES = Counter("imageloop_pictures", "Pictures that ended runs may be billed for")


def stepped(step: str, event: Event, seconds: float) -> None:
    outcome = event.kind if isinstance(event, Problem) else "ok"
    STEPS.labels(step, outcome).observe(seconds)
    TOKENS.labels(step, "input").inc(event.input_tokens)
    TOKENS.labels(step, "output").inc(event.output_tokens)
    fields = {"step": step, "round": event.round, "slot": event.slot, "seconds": round(seconds, 3)}
    if isinstance(event, Problem):
        log.warning("%s", event.message, extra={"fields": fields | {"outcome": outcome}})
    else:
        log.info("step done", extra={"fields": fields})


def retried(role: str, cause: str, why: str) -> None:
    RETRIES.labels(role, cause).inc()
    log.warning("%s", why, extra={"fields": {"role": role, "cause": cause}})


def ended(status: Status) -> None:
    RUNS.labels(status.state, status.stop_reason or "none").inc()
    COST.inc(status.usage.cost or 0)
    PICTURES.inc(status.usage.images)
    ROUNDS.observe(len(status.rounds))
    fields = {"run_id": status.id, "state": status.state, "stop_reason": status.stop_reason}
    log.info("run ended", extra={"fields": fields})


class JsonLines(logging.Formatter):
    def __init__(self, secrets: list[str]) -> None:
        super().__init__()
        self.secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for secret in self.secrets:
            message = redacted(message, secret)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "run_id": run_id.get(),
            "message": message,
        }
        return json.dumps(line | getattr(record, "fields", {}))


def log_to_stderr(secrets: list[str]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines(secrets))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
