"""Hugging Face object detectors in this process. All here blocks, and importing it imports torch."""

from typing import Any

import torch
import transformers
from PIL.Image import Image as Picture

from imageloop.domain.result import Box
from imageloop.providers.local.chat_model import configuration, hardware
from imageloop.providers.local.detections import FAINT, Detection, boxes_of

OPEN_VOCABULARY = ("owlv2", "owlvit")
LEAST_SIDE = 384  # A small picture gains nothing from being enlarged further.

# COCO's list has these names, but none of its pictures were labelled with them.
UNTAUGHT = {
    "street sign",
    "hat",
    "shoe",
    "eye glasses",
    "plate",
    "mirror",
    "window",
    "desk",
    "door",
    "blender",
}

# DETR's weights are for timm's ResNet, which needs torchvision. transformers has the same network.
TIMM_RESNET = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{rf"\.layer{n + 1}\.": f".encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}


class ListDetector:
    """Knows a fixed list of things, as DETR does."""

    sure = 0.8

    def __init__(self, name: str, config: Any, device: Any) -> None:
        options = {}
        if config.model_type == "detr" and _has_plain_timm_resnet(config):
            config.backbone_config = transformers.ResNetConfig(out_indices=[1, 2, 3, 4])
            options["key_mapping"] = TIMM_RESNET
        self.model = _weights(transformers.AutoModelForObjectDetection, name, config, device, **options)
        self.processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        names = {label.casefold(): number for number, label in config.id2label.items()}
        untaught = UNTAUGHT if names.keys() >= UNTAUGHT else set()
        self.numbers = {label: number for label, number in names.items() if label not in untaught}

    def locate(self, picture: Picture, labels: list[str]) -> dict[str, list[Box]]:
        known = {
            label: self.numbers[label.casefold()] for label in labels if label.casefold() in self.numbers
        }
        if not known:
            return {}
        size = {name: side for name, side in dict(self.processor.size).items() if side}
        if "shortest_edge" in size:
            size["shortest_edge"] = min(size["shortest_edge"], max(LEAST_SIDE, min(picture.size)))
        inputs = self.processor(images=picture, size=size, return_tensors="pt").to(self.model.device)
        with torch.inference_mode():
            found = _in_pixels(self.processor, self.model(**inputs), picture)
        return {
            label: boxes_of(label, _detections(found, found["labels"] == number), picture.size, self.sure)
            for label, number in known.items()
        }


class WordsDetector:
    """Finds whatever a few English words name, as OWLv2 does."""

    sure = 0.2

    def __init__(self, name: str, config: Any, device: Any) -> None:
        self.model = _weights(transformers.AutoModelForZeroShotObjectDetection, name, config, device)
        self.processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self.longest = config.text_config.max_position_embeddings

    def locate(self, picture: Picture, labels: list[str]) -> dict[str, list[Box]]:
        tokenize = self.processor.tokenizer
        known = [label for label in labels if len(tokenize(label).input_ids) <= self.longest]
        if not known:
            return {}
        inputs = self.processor(images=picture, text=[known], return_tensors="pt").to(self.model.device)
        with torch.inference_mode():
            outputs = self.model(**inputs)
        places = _in_pixels(self.processor.image_processor, outputs, picture)["boxes"]
        scores, boxes = outputs.logits[0].sigmoid(), {}
        for number, label in enumerate(known):
            rivals = [at for at, other in enumerate(known) if at == number or _are_rivals(label, other)]
            own = scores[:, number] >= scores[:, rivals].amax(1)
            found = _detections({"scores": scores[:, number], "boxes": places}, own)
            boxes[label] = boxes_of(label, found, picture.size, self.sure)
        return boxes


def detector_class(config: Any) -> type[ListDetector | WordsDetector]:
    if config.model_type in OPEN_VOCABULARY:
        return WordsDetector
    if type(config) in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        return ListDetector
    raise ValueError("it is neither OWLv2 or OWL-ViT, nor a detector with a list of things, such as DETR")


def load(name: str, device: str | None) -> ListDetector | WordsDetector:
    config = configuration(name)
    return detector_class(config)(name, config, hardware(device)[0])


def _weights(loader: Any, name: str, config: Any, device: Any, **options: Any) -> Any:
    model, report = loader.from_pretrained(
        name, config=config, dtype=torch.float32, device_map=device, output_loading_info=True, **options
    )
    if report["missing_keys"]:  # transformers would make them up, and the boxes would be noise.
        raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    return model


def _has_plain_timm_resnet(config: Any) -> bool:
    return getattr(config.backbone_config, "backbone", None) == "resnet50" and not config.dilation


def _are_rivals(one: str, other: str) -> bool:
    """A cup may score as both "red cup" and "blue cup", and is only one. "Cup" is a rival of neither."""
    first, second = one.casefold().split(), other.casefold().split()
    return first[-1:] == second[-1:] and bool(set(first) - set(second)) and bool(set(second) - set(first))


def _in_pixels(processor: Any, outputs: Any, picture: Picture) -> Any:
    if not outputs.logits.isfinite().all():
        raise ValueError("its scores are not numbers")
    sizes = [(picture.height, picture.width)]
    return processor.post_process_object_detection(outputs, threshold=-1, target_sizes=sizes)[0]


def _detections(found: Any, chosen: Any) -> list[Detection]:
    chosen = chosen & (found["scores"] >= FAINT)
    return list(zip(found["scores"][chosen].tolist(), found["boxes"][chosen].tolist(), strict=True))
