"""Checklist against classic on the sandbox, judged by what it really drew."""

import io
import json
import random
from collections import Counter

from PIL import Image

from bench.rig import Figure, command, machine
from imageloop.domain.result import Candidate
from imageloop.sandbox.scene import COLOURS, FORMS, Shape, Want, wants

BUDGET = 4


def prompts(count):
    chance = random.Random(3)
    for _ in range(count):
        pairs = zip(chance.sample(FORMS, chance.randint(1, 2)), chance.sample(list(COLOURS), 2), strict=False)
        things = [
            Want(*pair, chance.choice([None, 2, 3]), chance.choice([None, "left", "right"])) for pair in pairs
        ]
        yield " and ".join(map(str, things))


async def measure(_options):
    with machine(IMAGELOOP_PROFILE="sandbox") as host:
        rows = [
            json.dumps({"prompt": prompt, "seed": 1000 * number})
            for number, prompt in enumerate(prompts(100))
        ]
        (host.folder / "prompts.jsonl").write_text("\n".join(rows))

        async def results(*flags):
            batch = await command(host, "batch", "prompts.jsonl", "--out", "out", "--json", *flags)
            return [json.loads(line) for line in batch.out.splitlines()]

        def tally(label, results, allowed):
            """What would have been delivered, had each prompt been `allowed` only so many pictures."""
            right = drawn = wrongly = 0
            for result, most in zip(results, allowed, strict=True):
                pictures = [Candidate(**played["candidates"][0]) for played in result["rounds"][:most]]
                best = max(pictures, key=lambda each: (each.accepted, each.passed, each.score or 0))
                correct = is_right(result["prompt"], (host.home / best.image.uri).read_bytes())
                right, drawn, wrongly = (
                    right + correct,
                    drawn + len(pictures),
                    wrongly + (best.accepted > correct),
                )
            return Figure(
                f"sandbox: correct of 100, {label}", right, f"{drawn} drawn, {wrongly} wrongly accepted"
            )

        classic = await results("--strategy", "classic", "--max-rounds", BUDGET)
        checklist = await results("--candidates", 1, "--max-rounds", BUDGET)
        yield tally(f"classic, up to {BUDGET} pictures each", classic, [BUDGET] * 100)
        yield tally(f"checklist, up to {BUDGET} pictures each", checklist, [BUDGET] * 100)

        # Round by round, until checklist has drawn as many in all as classic did.
        turns = [
            number for turn in range(BUDGET) for number, each in enumerate(checklist) if each["rounds"][turn:]
        ]
        allowed = Counter(turns[: sum(result["usage"]["images"] for result in classic)])
        yield tally(
            "checklist, stopped at classic's total", checklist, [allowed[number] for number in range(100)]
        )


def is_right(prompt, data):
    shapes = [Shape(**shape) for shape in json.loads(Image.open(io.BytesIO(data)).text["sandbox"])]
    return all(want.met_by(shapes) for want in wants(prompt))
