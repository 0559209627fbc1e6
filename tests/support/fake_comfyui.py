"""A stand-in ComfyUI: its queue, history, output cache and websocket, as version 0.3.64 has them."""

import json
import threading
import uuid
import zlib
from base64 import b64encode
from contextlib import suppress
from hashlib import sha1
from urllib.parse import parse_qsl, urlsplit

from websockets.frames import Frame, Opcode

from tests.support.wire import Answer, Wire, png

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class FakeComfyUI(Wire):
    """`with FakeComfyUI() as comfy`. Jobs end at once, or between `hold()` and `release()` stay running.

    `submissions` has the body of each accepted `POST /prompt`. `results` scripts the next jobs: bytes are
    saved as the picture, and a string is an execution error. An `old` build makes up its own job ids, and
    interrupts whatever runs.
    """

    def __init__(self, checkpoints=("sd_xl_base_1.0.safetensors",), old=False, port=0):
        super().__init__(self._respond, port)
        self.old = old
        self.offers = {
            "ckpt_name": list(checkpoints),
            "lora_name": ["ink.safetensors"],
            "sampler_name": ["euler", "dpmpp_2m"],
            "scheduler": ["normal", "karras"],
        }
        self.submissions, self.results, self.interrupted = [], [], []
        self.queue, self.history, self.files, self.cache, self.sockets = [], {}, {}, {}, {}
        self.uploads = {}  # By the name that a loader must give
        self._held, self._lock = False, threading.RLock()

    def hold(self):
        self._held = True

    def release(self):
        with self._lock:
            self._held = False
            self._work()

    def restart(self):
        """Only the saved files survive."""
        with self._lock:
            self.queue, self.history, self.cache, self.sockets = [], {}, {}, {}

    def add_strangers_job(self):
        with self._lock:
            self.queue.append([0, str(uuid.uuid4()), {}, {"client_id": "a browser"}, []])
            return self.queue[-1][1]

    def finish_running_job(self, interrupted=False):
        with self._lock:
            job = self.queue.pop(0)
            result = self.results.pop(0) if self.results else None
            if interrupted:
                self.interrupted.append(job[1])
                outputs, event = {}, ["execution_interrupted", {}]
            elif isinstance(result, str):
                outputs, event = (
                    {},
                    ["execution_error", {"node_type": "KSampler", "exception_message": result}],
                )
            else:
                outputs, event = self._save(job[2], result), ["execution_success", {}]
            done = event[0] == "execution_success"
            status = {"status_str": "success" if done else "error", "completed": done, "messages": [event]}
            self.history[job[1]] = {"prompt": job, "outputs": outputs, "status": status}
            self._send(job, "executing", node=None)

    def report_step(self, done, total):
        with self._lock:
            self._send(self.queue[0], "progress", value=done, max=total, node="5")

    def _work(self):
        while self.queue and not self._held:
            self.finish_running_job()

    def _save(self, graph, picture):
        outputs = {}
        for name, node in graph.items():
            if node["class_type"] == "SaveImage":
                folder, _, prefix = node["inputs"]["filename_prefix"].rpartition("/")
                key = json.dumps([name, graph])
                if key not in self.cache:
                    self.cache[key] = file = f"{prefix}_{len(self.files) + 1:05}_.png"
                    self.files[folder, file] = picture or png(zlib.crc32(key.encode()))
                outputs[name] = {
                    "images": [{"filename": self.cache[key], "subfolder": folder, "type": "output"}]
                }
        return outputs

    def _respond(self, call):
        url = urlsplit(call.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/ws":
            return self._websocket(call, query["clientId"])
        with self._lock:
            return self._route(call, url.path.strip("/").split("/"), query)

    def _route(self, call, path, query):
        match call.method, *path:
            case "POST", "prompt":
                return self._submit(call.json)
            case "POST", "upload", "image":
                return self._upload(call)
            case "GET", "queue":
                return {"queue_running": self.queue[:1], "queue_pending": self.queue[1:]}
            case "POST", "queue":
                self.queue[1:] = [job for job in self.queue[1:] if job[1] not in call.json["delete"]]
                return b""
            case "POST", "interrupt":
                if self.queue and (self.old or call.json.get("prompt_id") in (None, self.queue[0][1])):
                    self.finish_running_job(interrupted=True)
                return b""
            case "GET", "history":
                return dict(self.history)
            case "GET", "history", prompt_id:
                return {prompt_id: self.history[prompt_id]} if prompt_id in self.history else {}
            case "GET", "view":
                return self.files.get((query["subfolder"], query["filename"]), Answer(status=404))
            case "GET", "models", "checkpoints" if not self.old:
                return self.offers["ckpt_name"]
            case "GET", "object_info", kind:
                inputs = {"required": {name: [values, {}] for name, values in self.offers.items()}}
                return {} if kind.startswith("Custom") else {kind: {"input": inputs}}
        return Answer("404: Not Found", 404)

    def _upload(self, call):
        [kind], [image], name = call.form["type"], call.form["image"], f"upload ({len(self.uploads)}).png"
        self.uploads[f"{name} [{kind}]"] = image
        return {"name": name, "subfolder": "", "type": kind}  # Renamed, as on a clash

    def _submit(self, body):
        errors = {}
        for number, node in body["prompt"].items():
            if node["class_type"].startswith("Custom"):
                return Answer({"error": {"message": "A node does not exist."}, "node_errors": {}}, 400)
            if node["class_type"].startswith("LoadImage") and node["inputs"]["image"] not in (
                *self.uploads,
                "pose.png",
            ):
                errors[number] = {"errors": [{"type": "custom_validation_failed"}]}
            for name, values in self.offers.items():
                if (value := node["inputs"].get(name)) not in (None, *values):
                    errors[number] = {
                        "errors": [{"type": "value_not_in_list", "details": f"{name}: {value}"}]
                    }
        if errors:
            return Answer(
                {"error": {"message": "Prompt outputs failed validation"}, "node_errors": errors}, 400
            )
        prompt_id = str(uuid.uuid4()) if self.old else body["prompt_id"]
        self.queue.append(
            [len(self.submissions), prompt_id, body["prompt"], {"client_id": body["client_id"]}, []]
        )
        self.submissions.append(body)
        self._work()
        return {"prompt_id": prompt_id, "number": len(self.submissions), "node_errors": {}}

    def _websocket(self, call, client):
        accept = b64encode(sha1((call.headers["sec-websocket-key"] + WEBSOCKET_GUID).encode()).digest())
        call.connection.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n%s"
            % (accept, Frame(Opcode.BINARY, b"preview").serialize(mask=False))
        )
        self.sockets[client] = call.connection
        call.connection.recv(1024)  # All that our client ever sends is its goodbye.

    def _send(self, job, kind, **data):
        message = json.dumps({"type": kind, "data": data | {"prompt_id": job[1]}}).encode()
        with suppress(KeyError, OSError):
            self.sockets[job[3]["client_id"]].sendall(Frame(Opcode.TEXT, message).serialize(mask=False))
