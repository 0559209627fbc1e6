"""Addresses on the gateway."""

from urllib.parse import quote

from imageloop.domain.result import Candidate, Image, Status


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
