"""Turning a prompt into plain words for each back end, so that none of it is read as an instruction."""

import re

# <lora:name:1> and its kin, stable-diffusion.cpp's options, and special tokens such as <|endoftext|>.
_TAG = re.compile(r"<(?=\w+:|/?sd_cpp_|\|)")


def without_tags(text: str) -> str:
    return _TAG.sub("< ", text)


def for_images_api(text: str) -> str:
    """LocalAI starts the negative prompt at a pipe, and any host may turn out to be a LocalAI."""
    return without_tags(text).replace("|", ",")


def for_comfyui(text: str) -> str:
    return re.sub(r"[()]", r"\\\g<0>", without_tags(text)).replace("embedding:", "embedding :")


def for_horde(text: str) -> str:
    """The negative prompt starts at ###, and the volunteers' workers are built on ComfyUI."""
    return re.sub("#{2,}", "#", for_comfyui(text))


def for_a1111(text: str) -> str:
    # These have no escape: comments, and the Dynamic Prompts extension's {a|b} and __wildcards__.
    text = re.sub(r"[#{}]|_{2,}", " ", without_tags(text))
    text = re.sub(r"[\\()\[\]]", r"\\\g<0>", text)
    text = re.sub(r"\b(AND|BREAK)\b", lambda keyword: keyword[0].lower(), text)
    # A colon and a number at the very end, as in "a clock at 5:30", would weigh the whole prompt.
    _, colon, tail = text.rpartition(":")
    return f"{text}," if colon and re.fullmatch(r"[-+]?[\d.]+", tail.strip()) else text
