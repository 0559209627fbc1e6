"""The sandbox on loopback: OpenAI's chat completions and AUTOMATIC1111's txt2img and img2img."""

import json
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from imageloop.sandbox import canvas, editor
from imageloop.sandbox.chat import chat


def txt2img(request: Any) -> Any:
    size, references = (request["width"], request["height"]), map(b64decode, request.get("references", []))
    clear = request.get("transparent", False)
    return _reply(request, canvas.paint(request["prompt"], request["seed"], size, [*references], clear))


def img2img(request: Any) -> Any:
    picture = editor.edit(
        b64decode(request["init_images"][0]),
        b64decode(request.get("mask", "")),
        request.get("instruction") or request["prompt"],
        request["prompt"],
        request["seed"],
        request.get("edit_success", editor.SUCCESS),
        [*map(b64decode, request.get("references", []))],
        request.get("transparent", False),
    )
    return _reply(request, picture)


def _reply(request: Any, picture: bytes) -> Any:
    return {"images": [b64encode(picture).decode()], "info": json.dumps({"seed": request["seed"]})}


ROUTES: dict[str, Callable[[Any], Any]] = {
    "POST /v1/chat/completions": chat,
    "GET /v1/models": lambda _: {"data": [{"id": "sandbox"}]},
    "POST /sdapi/v1/txt2img": txt2img,
    "POST /sdapi/v1/img2img": img2img,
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


class SandboxServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_: Any) -> None:
        """A caller that has hung up is no news, and any other failure reaches it as a dropped connection."""


@contextmanager
def serving() -> Iterator[str]:
    """Yields the sandbox's URL."""
    with SandboxServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
