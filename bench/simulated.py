"""Simulated model services: assumed latencies, recorded verdicts, and a critic that is always right."""

import base64
import io
import json
import random
import re
import threading
import time
from collections import Counter, defaultdict
from itertools import count

from PIL import Image, ImageFilter

from tests.support.wire import Answer, Wire, completion

PICTURE_SECONDS = 6
UNCAPPED = {"prompt": 480, "negative_prompt": 120, "feedback": 360}
CORNER = 128  # The grey of a picture's corner says which of its prompt's four verdicts it stands for.


def chat_seconds(input_tokens, output_tokens):
    return 0.4 + 0.0003 * input_tokens + 0.025 * output_tokens


def photo(verdict):
    """A 1024 px JPEG about as heavy as a real one."""
    noise = Image.frombytes("RGB", (256, 256), random.Random(verdict).randbytes(256 * 256 * 3))
    picture = noise.filter(ImageFilter.GaussianBlur(1)).resize((1024, 1024))
    picture.paste((verdict * 80,) * 3, (0, 0, CORNER, CORNER))
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def verdict_in(data):
    """Which verdict a picture stands for, and its number of pixels."""
    picture = Image.open(io.BytesIO(data))
    pixels = picture.width * picture.height
    picture.draft("L", (32, 32))
    return round(picture.getpixel((1, 1)) / 80), pixels


def made_up_outcomes(prompts=100):
    """With no recorded verdicts: one to three requirements a prompt, each met three times in four."""
    chance, outcomes = random.Random(1), {}
    for number in range(prompts):
        things = chance.sample(
            ["kettle", "violin", "ladder", "lantern", "tractor", "pumpkin"], 1 + number % 3
        )
        verdicts = [
            {f"present: {thing}": float(chance.random() < 0.75) for thing in things} for _ in range(4)
        ]
        pictures = [{"correct": all(each.values()), "requirements": each} for each in verdicts]
        outcomes[f"photo {number} of a {' and a '.join(things)}"] = pictures
    return outcomes


def always_wrong(*prompts):
    return {
        prompt: [{"correct": False, "requirements": {f"present: {prompt}": 0.0}}] * 4 for prompt in prompts
    }


def padded(text, length, filler):
    return (text + f" {filler}" * length)[:length]


class Simulated(Wire):
    """`limits` maps "generate" or a model's name to its calls a minute; a call over that gets a 429."""

    def __init__(self, outcomes, *, instant=False, limits=None):
        super().__init__(self._respond)
        self.outcomes, self.instant, self.limits = outcomes, instant, limits or {}
        self.photos, self.serial, self.lock = (
            [photo(verdict) for verdict in range(4)],
            count(),
            threading.Lock(),
        )
        self.drawn, self.requirement_of, self.admitted = Counter(), {}, defaultdict(list)
        self.tokens = self.refused = 0

    @property
    def environment(self):
        """The `ovh` profile's variables. With a key its limits are 400 calls a minute, and without one 2."""
        urls = {"MODEL_URL": f"{self.url}/v1", "SD_URL": f"{self.url}/api/text2image"}
        return {f"OVH_AI_ENDPOINTS_{name}": url for name, url in urls.items()}

    @property
    def unlimited(self):
        return self.environment | {
            f"IMAGELOOP_{role}__RATE_PER_MINUTE": "0" for role in ("REFINER", "GENERATOR", "CRITIC")
        }

    def is_correct(self, prompt, data):
        return self.outcomes[prompt][verdict_in(data)[0]]["correct"]

    def _respond(self, call):
        request, draws = call.json, call.path.endswith("/text2image")
        self.calls.clear()  # They hold pictures.
        name = "generate" if draws else request["model"]
        with self.lock:
            recent = [at for at in self.admitted[name] if call.at - at < 60]
            if len(recent) >= self.limits.get(name, 10**9):
                self.refused += 1
                return Answer(
                    {"message": "API rate limit exceeded"},
                    429,
                    {"Retry-After": int(recent[0] + 61 - call.at)},
                )
            self.admitted[name].append(call.at)
            answer, seconds = self._draw(request) if draws else self._chat(request)
        time.sleep(0 if self.instant else max(call.at + seconds - time.monotonic(), 0))
        return answer

    def _draw(self, request):
        prompt = request["prompt"].partition(" ~")[0]
        self.drawn[prompt] += 1
        # Bytes after a JPEG's end give each picture a hash of its own.
        return self.photos[(self.drawn[prompt] - 1) % 4] + b"%d" % next(self.serial), PICTURE_SECONDS

    def _chat(self, request):
        content = request["messages"][-1]["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        text = "\n".join(part["text"] for part in parts if "text" in part)
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        verdict, pixels = verdict_in(base64.b64decode(urls[0].partition(",")[2])) if urls else (0, 0)
        format_ = request["response_format"]["json_schema"]
        reply = json.dumps(self._answer(format_["name"], format_["schema"]["properties"], text, verdict))
        usage = {
            "prompt_tokens": len(text) // 4 + round(pixels / 28**2),
            "completion_tokens": len(reply) // 4,
        }
        self.tokens += sum(usage.values())
        return completion(reply) | {"usage": usage}, chat_seconds(*usage.values())

    def _answer(self, task, fields, text, verdict):
        def full(field, start):  # A free-text field runs to its cap.
            return padded(start, fields[field].get("maxLength", UNCAPPED[field]), "detail")

        if task == "answers":
            questions = dict(re.findall(r"^(q\d+): (.*)$", text, re.MULTILINE))
            prompt = re.search(r'"(.*)"', questions["q1"])[1]
            picture = self.outcomes[prompt][verdict]

            def holds(question):
                requirement = self.requirement_of.get((prompt, question))
                return picture["correct"] or bool(requirement and picture["requirements"][requirement] > 0.5)

            return {key: "yes" if holds(question) else "no" for key, question in questions.items()}

        prompt = re.search(r"^Request: (.*)$", text, re.MULTILINE)[1]
        if task == "prompt":
            start = f"{prompt} ~ take {next(self.serial)},"
            return {"prompt": full("prompt", start), "negative_prompt": full("negative_prompt", "blur")}
        if task == "score":
            return {
                "feedback": full("feedback", "Look"),
                "score": 0.9 if self.outcomes[prompt][verdict]["correct"] else 0.3,
            }
        cap, questions = fields["questions"]["items"]["maxLength"], []
        for requirement in self.outcomes[prompt][0]["requirements"]:
            start = f"Is there {requirement.partition(': ')[2]}"
            questions.append(start + " a" * ((cap - 1 - len(start)) // 2) + "?")  # As long as it may be
            self.requirement_of[prompt, questions[-1]] = requirement
        return {"questions": questions}
