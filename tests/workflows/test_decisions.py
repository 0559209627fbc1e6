"""Properties of the pure decisions, over runs with any replies. No server is needed."""

from datetime import UTC, datetime

from hypothesis import given, settings
from hypothesis import strategies as some

from imageloop.domain import widths
from imageloop.domain.events import Drawn, Judged, Listed, Problem, Prompted, Started
from imageloop.domain.request import Request
from imageloop.domain.result import Image
from imageloop.domain.run import Run
from imageloop.domain.verdicts import checklist_score
from imageloop.workflows import decisions, inputs

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
odds = some.none() | some.sampled_from([0.0, 0.5, 0.8, 1.0]) | some.floats(0, 1)
QUESTIONS = ["All of it?", "A cat?", "Red?"]


@some.composite
def finished_runs(draw):
    """Plays the loop as the workflow does, with whatever the models might answer."""
    classic = draw(some.booleans())
    request = Request(
        prompt="a red cat",
        strategy="classic" if classic else "checklist",
        max_rounds=draw(some.integers(1, 8)),
        candidates=None if classic else draw(some.none() | some.integers(1, 4)),
        threshold=draw(
            some.none() | some.floats(0, 1) | some.lists(some.floats(0, 1), min_size=1, max_size=3)
        ),
        refine=draw(some.sampled_from(["always", "on_miss", "never"])),
        max_images=draw(some.none() | some.integers(1, 9)),
        patience=draw(some.none() | some.integers(1, 3)),
    )
    run = Run(
        "id", [Started(request=request, round=1, format=2), Listed(questions=[] if classic else QUESTIONS)]
    )
    for number in range(1, 100):
        if reason := decisions.stop_reason(run):
            run.apply(decisions.ending(run, reason, datetime.now(UTC)))
            return run
        if why := decisions.rewrite_reason(run):
            run.apply(Prompted(round=number, prompt=f"prompt {number}", reason=why))
        width = widths.fixed_width(request, run.setup, in_batch=False) or widths.chosen_width(
            run, number, widths.Recent()
        )
        for slot in range(1, min(width, run.images_left(run.played + 1)) + 1):
            place = {"round": number, "slot": slot}
            if fault := draw(some.sampled_from([None] * 12 + ["failed", "refused"])):
                run.apply(Problem(role="generator", kind=fault, message="no", **place))
                continue
            name = str(draw(some.integers(0, 30)))
            image = Image(uri=name, sha256=name, media_type="image/png", width=1, height=1)
            run.apply(Drawn(seed=0, image=image, **place))
            probabilities = [] if classic else [draw(odds) for _ in QUESTIONS]
            score = draw(odds) if classic else checklist_score(probabilities)
            run.apply(Judged(score=score, probabilities=probabilities, default_threshold=0.5, **place))
    raise AssertionError("the loop never ends")


@seeded
@given(finished_runs())
def test_the_bounds_hold(run):
    request, result = run.request, run.status()

    assert len(result.rounds) <= request.max_rounds
    assert result.usage.images <= (request.max_images or 10**9)
    assert result.usage.images <= widths.most_pictures(request, run.setup, in_batch=False)
    if request.patience and result.best:
        assert len(result.rounds) - result.best.round <= request.patience
    if request.refine == "never":
        assert not any(played.reason for played in result.rounds)


@seeded
@given(finished_runs())
def test_an_accepted_picture_outranks_every_other_and_ends_the_run(run):
    result, pictures = run.status(), run.since(1)
    accepted = [each for each in pictures if each.accepted]

    assert result.accepted == bool(accepted)
    assert (result.state == "failed") == (not pictures)
    if accepted:
        assert result.best in accepted and {each.round for each in accepted} == {len(result.rounds)}
        assert all(run.rank(each) < min(map(run.rank, accepted)) for each in pictures if not each.accepted)
    elif judged := [(each.passed, each.score) for each in pictures if each.score is not None]:
        assert (result.best.passed, result.best.score) == max(judged)


@seeded
@given(finished_runs())
def test_only_a_picture_that_met_the_threshold_everywhere_is_accepted(run):
    for picture in run.since(1):
        own = run.request.threshold_for(picture.round)
        numbers = [check.probability for check in picture.checks] or [picture.score]
        met = all(number is not None and number >= (0.5 if own is None else own) for number in numbers)
        assert picture.accepted == met
        assert picture.score is not None or not picture.accepted


@seeded
@given(some.integers(0, 2**32 - 1))
def test_no_two_pictures_of_a_run_share_a_seed(root):
    places = [
        (number, slot, redraw) for number in range(1, 21) for slot in range(1, 9) for redraw in range(3)
    ]
    seeds = [inputs.seed_for(root, *place) for place in places]

    assert seeds[0] == root and len(set(seeds)) == len(places) and max(seeds) < 2**32
