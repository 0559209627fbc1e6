"""The sandbox on loopback: OpenAI's chat completions and AUTOMATIC1111's txt2img."""

import base64
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from imageloop.sandbox import canvas
from imageloop.sandbox.scene import Shape, wants


def txt2img(request: Any) -> Any:
    picture = canvas.paint(request["prompt"], request["seed"], (request["width"], request["height"]))
    return {"images": [base64.b64encode(picture).decode()], "info": json.dumps({"seed": request["seed"]})}


def chat(request: Any) -> Any:
    content = request["messages"][-1]["content"]
    parts: Any = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(part["text"] for part in parts if "text" in part)
    pictures = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    shapes = canvas.look(base64.b64decode(pictures[0])) if pictures else []
    lines = dict(reversed(re.findall(r"^([\w ]+): (.*)$", text, re.MULTILINE)))
    reply = json.dumps(_answer(request["response_format"]["json_schema"]["name"], lines, shapes))
    return {
        "model": "sandbox",
        "choices": [
            {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
        ],
        "usage": {"prompt_tokens": len(text) // 4, "completion_tokens": len(reply) // 4},
    }


def _answer(task: str, lines: dict[str, str], shapes: list[Shape]) -> Any:
    asked = ", ".join(lines[name] for name in ("Changes", "Request", "Must show") if name in lines)
    parts = [part for want in wants(asked) for part in want.parts()]
    if task == "prompt":
        again = ", exactly as described" if len(lines) > 1 else ""
        return {"prompt": f"{asked[:200]}, flat shapes on plain paper{again}", "negative_prompt": "blur"}
    if task == "checks":
        return {
            "questions": [f"Does it show {part}?" for part in parts if part.colour or part.count or part.side]
        }
    if task == "score":
        # One overall mark, the share of what was asked that is there. So one miss among many can pass.
        missing = [str(part) for part in parts if not part.met_by(shapes)]
        feedback = (
            f"The sandbox misses {'; '.join(missing)}." if missing else "The sandbox sees nothing wrong."
        )
        return {"feedback": feedback, "score": round(1 - len(missing) / max(len(parts), 1), 2)}

    def holds(question: str) -> bool:
        met = [want.met_by(shapes) for want in wants(question)]
        return not any(met) if question.startswith("Is the image free of") else all(met)

    return {
        name: "yes" if holds(line) else "no" for name, line in lines.items() if re.fullmatch(r"q\d+", name)
    }


ROUTES: dict[str, Callable[[Any], Any]] = {
    "POST /v1/chat/completions": chat,
    "GET /v1/models": lambda _: {"data": [{"id": "sandbox"}]},
    "POST /sdapi/v1/txt2img": txt2img,
    "GET /sdapi/v1/options": lambda _: {"sd_model_checkpoint": "sandbox"},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        route = ROUTES.get(f"{self.command} {self.path}")
        reply = json.dumps(route(json.loads(body or "{}")) if route else {"detail": "Not Found"}).encode()
        self.send_response(200 if route else 404)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = respond

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_: Any) -> None:
        """A caller that has hung up is no news, and any other failure reaches it as a dropped connection."""


@contextmanager
def serving() -> Iterator[str]:
    """Yields the sandbox's URL."""
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
