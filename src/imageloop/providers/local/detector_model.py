"""Hugging Face object detectors in this process. All here blocks, and importing it imports torch."""

from typing import Any

import torch
import transformers
from PIL.Image import Image as Picture
from transformers.image_transforms import center_to_corners_format

from imageloop.domain.result import Box
from imageloop.providers.local.chat_model import configuration, hardware
from imageloop.providers.local.locator import FAINT, Detection, boxes_of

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
            outputs = self.model(**inputs)
        # Each name's own score, as the best guess at a sheep may look more like a dog.
        logits = _finite(outputs.logits[0])
        has_class_for_nothing = logits.shape[1] > self.model.config.num_labels
        scores = logits.softmax(1) if has_class_for_nothing else logits.sigmoid()
        places = center_to_corners_format(outputs.pred_boxes[0]) * logits.new_tensor(picture.size * 2)
        return {
            label: boxes_of(label, _detections(scores[:, number], places), picture.size, self.sure)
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
        scores, boxes = _finite(outputs.logits[0]).sigmoid(), {}
        # The processor allows for OWLv2's padding.
        places = self.processor.image_processor.post_process_object_detection(
            outputs, threshold=-1, target_sizes=[(picture.height, picture.width)]
        )[0]["boxes"]
        for number, label in enumerate(known):
            rivals = [at for at, other in enumerate(known) if at == number or _are_rivals(label, other)]
            own = scores[:, number] >= scores[:, rivals].amax(1)
            boxes[label] = boxes_of(
                label, _detections(scores[own, number], places[own]), picture.size, self.sure
            )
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


def _finite(logits: Any) -> Any:
    if not logits.isfinite().all():
        raise ValueError("its scores are not numbers")
    return logits


def _detections(scores: Any, places: Any) -> list[Detection]:
    kept = scores >= FAINT
    return list(zip(scores[kept].tolist(), places[kept].tolist(), strict=True))
