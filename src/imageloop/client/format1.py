"""Histories in format 1 hold the workflow's own events as results of local activities, in plain JSON."""

import json

from temporalio.api.history.v1 import MarkerRecordedEventAttributes

from imageloop.domain.events import Event, read_event
from imageloop.domain.messages import Plan


def events_in(marker: MarkerRecordedEventAttributes) -> list[Event]:
    if "result" not in marker.details or not marker.details["result"].payloads:
        return []
    data, result = marker.details["data"].payloads[0], marker.details["result"].payloads[0]
    match json.loads(data.data)["activity_type"]:
        case "open":
            return Plan.model_validate_json(result.data).events
        case "announce":
            return [read_event(result.data)]
    return []
