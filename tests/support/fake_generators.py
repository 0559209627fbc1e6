"""Stand-ins for the back ends that draw within one call."""

import json
import threading
from base64 import b64encode

from tests.support.wire import Answer, Wire, png


def encoded(picture):
    return b64encode(picture).decode()


class FakeOvh(Wire):
    def __init__(self):
        super().__init__(self._respond)
        self.submissions = []

    def _respond(self, call):
        if call.method != "POST":
            return Answer({"detail": "Method Not Allowed"}, 405)
        self.submissions.append(call.json)
        return png()


class FakeImagesApi(Wire):
    FIELDS = {
        "openai": {"model", "prompt", "n", "size"},
        "together": {"model", "prompt", "n", "width", "height", "seed", "negative_prompt", "response_format"}
        | {"steps", "guidance_scale"},
        "localai": {"model", "prompt", "n", "size", "seed", "step", "response_format"},
    }

    def __init__(self, dialect):
        super().__init__(self._respond)
        self.dialect, self.submissions = dialect, []

    def _respond(self, call):
        if call.path == "/models":
            models = [{"id": "a-chat-model"}, {"id": "painter", "type": "image"}]
            return models if self.dialect == "together" else {"data": models}
        body = call.json
        if unknown := body.keys() - self.FIELDS[self.dialect]:
            return Answer({"error": {"message": f"Unknown parameter: {unknown}"}}, 400)
        if body.get("model") != "painter":
            return Answer({"error": {"message": "No such model"}}, 500 if self.dialect == "localai" else 404)
        assert body.get("response_format") == {"together": "base64", "localai": "b64_json"}.get(self.dialect)
        self.submissions.append(body)
        return {"data": [{"b64_json": encoded(png())}]}


class FakeA1111(Wire):
    """Jobs wait on one lock and outlive their callers, and an interrupted one still answers 200."""

    def __init__(self, webui=True):
        super().__init__(self._respond)
        self.webui, self.submissions = webui, []
        self.held, self.interrupts = False, 0
        self.running, self.pending = None, set()
        self.state = {"interrupted": False, "job_count": 0, "sampling_step": 0, "sampling_steps": 0}
        self._lock, self._changed = threading.Lock(), threading.Condition()

    def hold(self):
        self.held = True

    def release(self):
        with self._changed:
            self.held = False
            self._changed.notify_all()

    def interrupt(self):
        with self._changed:
            self.interrupts += 1
            self.state["interrupted"] = True
            self._changed.notify_all()

    def __exit__(self, *_):
        self.release()
        super().__exit__()

    def _respond(self, call):
        match call.path.removeprefix("/sdapi/v1/").partition("?")[0]:
            case "txt2img" | "img2img":
                return self._draw(call.json)
            case "interrupt":
                self.interrupt()
                return {}
            case "progress":
                return {"state": self.state}
            case "/internal/progress" if self.webui:
                task, share = call.json["id_task"], self.state["sampling_step"] / 30
                return {"active": task == self.running, "queued": task in self.pending, "progress": share}
            case "sd-models":
                return [
                    {"title": "sd_xl.safetensors [31e35c80fc]", "model_name": "sd_xl", "hash": "31e35c80fc"}
                ]
            case "samplers":
                return [{"name": "Euler", "aliases": ["k_euler"]}, {"name": "DPM++ 2M", "aliases": []}]
            case "schedulers":
                return [{"name": "karras", "label": "Karras"}]
            case "options":
                return {"sd_model_checkpoint": "sd_xl.safetensors [31e35c80fc]"}
        return Answer({"detail": "Not Found"}, 404)

    def _draw(self, body):
        self.pending.add(body["force_task_id"])
        self.submissions.append(body)
        with self._lock, self._changed:
            self.state = {"interrupted": False, "job_count": 1, "sampling_step": 6, "sampling_steps": 30}
            self.running = body["force_task_id"]
            self.pending.discard(self.running)
            self._changed.wait_for(lambda: not self.held or self.state["interrupted"])
            self.running, self.state["job_count"] = None, 0
        return {"images": [encoded(png())], "parameters": body, "info": json.dumps({"seed": body["seed"]})}
