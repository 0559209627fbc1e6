"""What a person typed and what is wrong with it, field by field; and the form that starts a run."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fastapi import Request as HttpRequest
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from imageloop.client import Client, new_id
from imageloop.domain.model import InputT
from imageloop.domain.request import PICTURE_URI, Request
from imageloop.domain.text import digest
from imageloop.errors import BadInput, Conflict, ImageLoopError, NotFound, Unavailable
from imageloop.gateway.pictures import store_upload
from imageloop.gateway.runs import start_checked
from imageloop.views.fields import FIELDS, in_page_words, in_words, texts_of, value_of

WHOLE_FORM = ""


@dataclass
class Form:
    texts: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def filled(self) -> list[str]:
        """The fields that hold something other than a list's first choice."""
        usual = {name: next(iter(each.choices), "") for name, each in FIELDS.items()}
        return [name for name, text in self.texts.items() if text not in ("", usual.get(name))]

    def type_in(self, name: str, text: str) -> None:
        """Browsers send each line break as two characters."""
        self.texts[name] = text.replace("\r\n", "\n")

    def checked(self, model: type[InputT], values: Mapping[str, object]) -> InputT | None:
        """None if anything in the form is wrong."""
        try:
            checked = model.model_validate(values, strict=False)
        except ValidationError as error:
            for problem in error.errors():
                place = problem["loc"]
                self.refuse(f"{place[0]}: {in_words(problem)}" if place else in_words(problem))
            return None
        return None if self.errors else checked

    def refuse(self, why: ImageLoopError | str) -> None:
        """A message that starts with the name of one of the form's fields goes beside that field."""
        name, _, message = str(why).partition(": ")
        if name not in self.texts:
            name, message = WHOLE_FORM, str(why)
        message = in_page_words(message)
        sentence = message[:1].upper() + message[1:].replace("`", "").removesuffix(".") + "."
        self.errors.setdefault(name, sentence)


def fresh_form(request: Request | None = None) -> Form:
    return Form({"id": new_id()} | (texts_of(request) if request else {}))


async def read_form(http: HttpRequest, client: Client) -> Form:
    """Files are stored at once, and stand in the form as their uris, so a mistake elsewhere loses none."""
    form = Form()
    async with http.form() as sent:
        for name in ("id", "from_round", *FIELDS):
            texts = [each for each in sent.getlist(name) if isinstance(each, str)]
            if name in FIELDS and FIELDS[name].kind in ("picture", "pictures"):
                form.texts[name], texts = "", list(filter(PICTURE_URI.fullmatch, texts))
                for file in sent.getlist(name):
                    if isinstance(file, UploadFile) and file.filename:
                        texts += await _stored(client, form, name, file)
                texts = texts[-1:] if FIELDS[name].kind == "picture" else list(dict.fromkeys(texts))
            form.type_in(name, "\n".join(texts))
    return form


async def _stored(client: Client, form: Form, name: str, file: UploadFile) -> list[str]:
    try:
        return [(await store_upload(client, f"{name}: “{file.filename}”", file)).uri]
    except BadInput as error:
        form.refuse(error)
        return []


def values_in(texts: dict[str, str]) -> dict[str, object]:
    return {name: value_of(texts.get(name, ""), each.kind) for name, each in FIELDS.items()}


async def start_from(client: Client, form: Form, values: dict[str, object]) -> str | None:
    """The new run's id; or None, and the form says why."""
    if not (request := form.checked(Request, values)):
        return None
    try:
        return await start_checked(client, request, await _run_id(client, form, request))
    except (BadInput, Conflict, Unavailable) as error:
        form.refuse(error)
        return None


async def _run_id(client: Client, form: Form, request: Request) -> str:
    """A double click starts one run. The same form with other words, or after its run, starts another."""
    stem = form.texts["id"] if re.fullmatch(r"[a-z0-9-]{1,40}", form.texts["id"]) else new_id()
    for attempt in itertools.count():
        run_id = stem + digest(f"{attempt} {request.model_dump_json()}")[:3]
        try:
            if (await client.status(run_id)).state == "running":
                break
        except NotFound:
            break
    return run_id
