"""A stand-in HTTP service on loopback that records what it is sent."""

import email
import io
import json
import random
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image


@dataclass
class Call:
    method: str
    path: str
    headers: dict  # Names in lower case
    body: bytes
    connection: object
    at: float = field(default_factory=time.monotonic)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        """A multipart body's parts, as a list of values for each name: text, or a file's bytes."""
        head = f"Content-Type: {self.headers['content-type']}\r\n\r\n".encode()
        parts = {}
        for part in email.message_from_bytes(head + self.body).get_payload():
            value = part.get_payload(decode=True)
            name = part.get_param("name", header="content-disposition")
            parts.setdefault(name, []).append(value if part.get_filename() else value.decode())
        return parts


@dataclass
class Answer:
    body: object = b""  # Bytes, text, or anything else as JSON
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Wire:
    """`with Wire(respond) as wire`: `respond(call)` gives an Answer or a body, or None to hang up."""

    def __init__(self, respond, port=0):
        self.respond, self.calls = respond, []
        wire = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_call(self):
                length = int(self.headers.get("content-length", 0))
                if len(body := self.rfile.read(length)) < length:
                    raise ConnectionError("the caller hung up")
                headers = {name.lower(): value for name, value in self.headers.items()}
                call = Call(self.command, self.path, headers, body, self.connection)
                wire.calls.append(call)
                answer = wire.respond(call)
                if answer is None:
                    self.close_connection = True
                    return
                answer = answer if isinstance(answer, Answer) else Answer(answer)
                data, kind = answer.body, "application/octet-stream"
                if isinstance(data, str):
                    data, kind = data.encode(), "text/html"
                elif not isinstance(data, bytes):
                    data, kind = json.dumps(data).encode(), "application/json"
                self.send_response(answer.status)
                for name, value in (
                    {"Content-Type": kind, "Content-Length": len(data)} | answer.headers
                ).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_DELETE = handle_call

            def log_message(self, *_):
                pass

        self.server = _Server(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


def png(seed=0, side=64):
    """A picture of noise, different for each seed."""
    buffer = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(side * side * 3)).save(buffer, "PNG")
    return buffer.getvalue()


def completion(content, finish_reason="stop", **choice):
    """A chat completion whose message is `content`, as JSON unless it is text."""
    message = {"role": "assistant", "content": content if isinstance(content, str) else json.dumps(content)}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason, **choice}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }
