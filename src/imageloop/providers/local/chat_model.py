"""A Hugging Face chat model in this process. Everything here blocks, and importing it imports torch."""

import copy
from collections.abc import Callable
from threading import Event
from typing import Any

import torch
import transformers
from PIL.Image import Image as Picture

from imageloop.pictures import side_by_side
from imageloop.providers.base import Ask, Reply
from imageloop.providers.local.json_form import fill

QUESTIONS_AT_ONCE = 8  # Each holds a copy of the picture's cache.

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def hardware(device: str | None) -> tuple[Any, Any]:
    """The device, and the narrowest type that it is quick at."""
    chosen = torch.device(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    if chosen.type == "cpu":
        # Emulated bfloat16 is several times slower than float32.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return chosen, torch.bfloat16 if native else torch.float32
    narrow = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return chosen, torch.bfloat16 if narrow else torch.float16


def configuration(name: str) -> Any:
    return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def sees(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


class LocalModel:
    def __init__(self, name: str, device: str | None) -> None:
        config = configuration(name)
        device, dtype = hardware(device)
        self.sees = sees(config)
        if self.sees:
            self.processor = _still_processor(name, config)
            self.tokenizer, loader = self.processor.tokenizer, transformers.AutoModelForImageTextToText
        else:
            self.processor = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.tokenizer, loader = self.processor, transformers.AutoModelForCausalLM
        if not self.processor.chat_template:
            raise ValueError("it has no chat template; choose an instruction-tuned model")
        self.model = loader.from_pretrained(name, config=config, dtype=dtype, device_map=device)
        self.control_tokens = [token for token in self.tokenizer.get_added_vocab() if token.strip()[1:]]
        self.yes, self.no = self._first_tokens("yes"), self._first_tokens("no")

    def complete(self, ask: Ask, stop: Event) -> Reply:
        if ask.seed is not None:
            torch.manual_seed(ask.seed)
        read = written = 0
        picture = side_by_side(ask.pictures) if ask.pictures else None

        def carry_on(opening: str, is_done: Callable[[str], bool]) -> str:
            nonlocal read, written
            if stop.is_set() or written >= ask.max_tokens:
                return ""
            inputs = self._inputs(ask.text, picture, opening)
            length = inputs["input_ids"].shape[1]

            def text(ids: Any) -> str:
                return str(self.tokenizer.decode(ids[0, length:], skip_special_tokens=True))

            def done(ids: Any, _scores: Any, **_: Any) -> Any:
                return torch.tensor([stop.is_set() or is_done(text(ids))], device=ids.device)

            ids = self.model.generate(
                **inputs,
                **(
                    {"do_sample": True, "temperature": ask.temperature}
                    if ask.temperature
                    else {"do_sample": False}
                ),
                max_new_tokens=ask.max_tokens - written,
                stopping_criteria=[done],
            )
            read, written = read + length, written + ids.shape[1] - length
            return text(ids)

        reply = fill(ask.schema, carry_on)
        return Reply(reply, cut_off=written >= ask.max_tokens, input_tokens=read, output_tokens=written)

    def log_odds(self, picture: Picture, questions: list[str], stop: Event) -> tuple[list[float], int]:
        """For each question, log(P(yes) / P(no)) as the reply's first word; and the tokens read.

        The picture goes through the model once, and every question continues from its cache.
        """
        inputs = self._inputs(questions[0], picture)
        tails = self._tails(questions)
        whole = inputs["input_ids"]
        shared = whole.shape[1] - len(tails[0])
        if whole[0, shared:].tolist() != tails[0]:
            raise ValueError("its chat template must put the picture before the question")
        head = {
            name: value[:, :shared] if value.shape == whole.shape else value for name, value in inputs.items()
        }

        found: dict[int, float] = {}
        by_length = sorted(range(len(tails)), key=lambda index: len(tails[index]))
        with torch.inference_mode():
            cache = self.model(**head, use_cache=True, logits_to_keep=1).cache
            for start in range(0, len(tails), QUESTIONS_AT_ONCE):
                if stop.is_set():
                    return [], 0
                batch = by_length[start : start + QUESTIONS_AT_ONCE]
                found.update(zip(batch, self._answer(cache, [tails[index] for index in batch]), strict=True))
        return [found[index] for index in range(len(tails))], shared + sum(map(len, tails))

    def _answer(self, cache: Any, tails: list[list[int]]) -> list[float]:
        device, longest = self.model.device, max(map(len, tails))
        cache = copy.deepcopy(cache)
        cache.reorder_cache(torch.zeros(len(tails), dtype=torch.long, device=device))  # A copy for each
        # Padding on the right needs no mask: no token looks ahead.
        ids = torch.tensor([tail + tail[-1:] * (longest - len(tail)) for tail in tails], device=device)
        ends = torch.tensor([len(tail) - 1 for tail in tails], device=device)
        logits = self.model(input_ids=ids, cache=cache, logits_to_keep=ends).logits.diagonal().T.float()
        return list((logits[:, self.yes].logsumexp(1) - logits[:, self.no].logsumexp(1)).tolist())

    def _tails(self, questions: list[str]) -> list[list[int]]:
        """Each question's tokens, from where it parts from an empty one to the start of the reply."""
        conversations = [self._conversation(text, {"type": "image"}) for text in ("", *questions)]
        rows = self.tokenizer.apply_chat_template(
            conversations, chat_template=self.processor.chat_template, **_TEMPLATE
        )["input_ids"]
        parting = next(at for at, tokens in enumerate(zip(*rows, strict=False)) if len(set(tokens)) > 1)
        return [row[parting:] for row in rows[1:]]

    def _inputs(self, text: str, picture: Picture | None, opening: str = "") -> Any:
        messages = self._conversation(text, *([{"type": "image", "image": picture}] if picture else []))
        if opening:
            messages += self._conversation(opening, role="assistant")
        options = _TEMPLATE | {"add_generation_prompt": not opening, "continue_final_message": bool(opening)}
        inputs = self.processor.apply_chat_template(messages, return_tensors="pt", **options)
        return inputs.to(self.model.device)

    def _conversation(self, text: str, *pictures: dict[str, Any], role: str = "user") -> list[dict[str, Any]]:
        # A user's "<image>" must stay text, and not every processor honours `sanitize_control_tokens`.
        for token in self.control_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return [{"role": role, "content": [*pictures, {"type": "text", "text": text}] if self.sees else text}]

    def _first_tokens(self, word: str) -> list[int]:
        spellings = (space + form for space in ("", " ") for form in (word, word.title()))
        firsts = {self.tokenizer.encode(spelling, add_special_tokens=False)[0] for spelling in spellings}
        return sorted(token for token in firsts if self.tokenizer.decode(token).strip())


_TEMPLATE = {
    "add_generation_prompt": True,
    "tokenize": True,
    "return_dict": True,
    "enable_thinking": False,
}


def _still_processor(name: str, config: Any) -> Any:
    """The model's processor without its video half, which would need torchvision."""
    full = transformers.PROCESSOR_MAPPING[type(config)]
    parts = [part for part in full.get_attributes() if part != "video_processor"]
    still: Any = type(full.__name__, (full,), {"get_attributes": classmethod(lambda _: parts)})
    processor = still.from_pretrained(name, trust_remote_code=False)
    if getattr(processor.image_processor, "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # 17 tiles of a small copy show nothing more.
    return processor
