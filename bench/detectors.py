"""Object detectors with random weights, and pictures on which they find varying numbers of boxes.

`python bench/detectors.py ssdlite` exports one and prints the path.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from models import cache_folder, enliven, write_onnx
from torch import nn
from torch.nn import functional
from torchvision.models import detection

SIDE = 320
Detections = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def picture(seed: int, side: int = SIDE) -> torch.Tensor:
    """Blotches of colour, whose size and contrast depend on the seed."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(1, 3, 8 + seed % 9, 8 + seed % 9, generator=generator)
    contrast = 0.7 + 0.3 * torch.rand((), generator=generator)
    return 0.5 + contrast * (functional.interpolate(coarse, side, mode="bilinear")[0] - 0.5)


class OnePicture(nn.Module):  # type: ignore[misc]
    """A detector of torchvision's, from one picture to its boxes, scores and labels."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, image: torch.Tensor) -> Detections:
        found = self.inner([image])[0]
        return found["boxes"], found["scores"], found["labels"]


class Yolo(nn.Module):  # type: ignore[misc]
    """MobileNetV3-small with a head like YOLOv8's at three scales, and Ultralytics' NMS."""

    CLASSES, THRESHOLD, OVERLAP, MOST = 80, 0.25, 0.45, 300

    def __init__(self) -> None:
        super().__init__()
        layers = torchvision.models.mobilenet_v3_small().features
        self.stages = nn.ModuleList([layers[:4], layers[4:9], layers[9:12]])
        self.necks = nn.ModuleList(
            torchvision.ops.Conv2dNormActivation(channels, 64, activation_layer=nn.SiLU)
            for channels in (24, 48, 96)
        )
        self.boxes, self.classes = nn.Linear(64, 4), nn.Linear(64, self.CLASSES)

    def forward(self, image: torch.Tensor) -> Detections:
        x, cells, centres, strides = image[None], [], [], []
        for level, (stage, neck) in enumerate(zip(self.stages, self.necks, strict=True)):
            x = stage(x)
            cells.append(neck(x)[0].flatten(1).T)
            rows, columns = (torch.arange(size, device=x.device) + 0.5 for size in x.shape[2:])
            centres.append(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2).view(-1, 2))
            strides.append(torch.full_like(centres[-1][:, :1], 8 << level))
        features, centre, stride = torch.cat(cells), torch.cat(centres), torch.cat(strides)
        reach = 8 * self.boxes(features).sigmoid()
        boxes = torch.cat([centre - reach[:, :2], centre + reach[:, 2:]], 1) * stride
        scores, labels = self.classes(features).sigmoid().max(1)
        likely = scores > self.THRESHOLD
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        apart = boxes + 8192.0 * labels[:, None]
        kept = torchvision.ops.nms(apart, scores, self.OVERLAP)[: self.MOST]
        return boxes[kept], scores[kept], labels[kept]


def _outputs(model: nn.Module, layer: nn.Module, side: int) -> torch.Tensor:
    """What the layer gives while the model sees a few pictures."""
    seen: list[torch.Tensor] = []
    hook = layer.register_forward_hook(
        lambda _, __, y: seen.append(y.movedim(1, -1).flatten(0, -2))
    )
    for seed in range(3):
        model(picture(seed, side))
    hook.remove()
    return torch.cat(seen)


def _spread(model: nn.Module, layer: nn.Module, side: int, deviation: float, mean: object) -> None:
    """Scales a head's last layer, so that its results have that deviation and mean."""
    found = _outputs(model, layer, side)
    centre = found.mean(0)
    gain = deviation / (found - centre).std()
    layer.weight *= gain
    layer.bias.copy_(gain * (layer.bias - centre) + mean)


def _class_priors(anchors: int, background: float) -> torch.Tensor:
    """A few of the 90 classes are likely, most are rare, and the background leads."""
    priors = torch.cat([torch.tensor([background]), -2.5 * torch.rand(90).sqrt()])
    return priors.repeat(anchors)


def _ssdlite(side: int) -> nn.Module:
    inner = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    inner.transform.fixed_size = (side, side)
    model = OnePicture(inner)
    heads = inner.head.classification_head.module_list, inner.head.regression_head.module_list
    enliven(_Trunk(inner.backbone, inner.head), 2 * _pictures(side) - 1)
    model.eval()
    for classes, boxes in zip(*heads, strict=True):
        _spread(model, classes[1], side, 1.0, _class_priors(6, 7.6))
        _spread(model, boxes[1], side, 1.0, 0)
    return model


class _Trunk(nn.Module):  # type: ignore[misc]
    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, x: torch.Tensor) -> object:
        return self.head(list(self.backbone(x).values()))


def _pictures(side: int) -> torch.Tensor:
    return torch.stack([picture(seed, side) for seed in range(6)])


def _faster_rcnn(side: int) -> nn.Module:
    inner = detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, min_size=side, max_size=2 * side
    )
    model = OnePicture(inner)
    enliven(inner.backbone, (_pictures(side) - 0.45) / 0.225)
    model.eval()
    _spread(model, inner.rpn.head.cls_logits, side, 1.5, -5.5)
    _spread(model, inner.rpn.head.bbox_pred, side, 0.3, 0)
    _spread(model, inner.roi_heads.box_predictor.cls_score, side, 1.5, _class_priors(1, 4.5))
    _spread(model, inner.roi_heads.box_predictor.bbox_pred, side, 1.0, 0)
    return model


def _yolo(side: int) -> nn.Module:
    model = Yolo()
    enliven(model, picture(0, side))
    _spread(model, model.boxes, side, 0.5, 0)
    _spread(model, model.classes, side, 1.0, -4.2)
    return model


DETECTORS: dict[str, Callable[[int], nn.Module]] = {
    "ssdlite": _ssdlite,
    "faster_rcnn": _faster_rcnn,
    "yolo": _yolo,
}


def build(name: str, side: int = SIDE) -> nn.Module:
    """With seeded weights, whose heads give about as many candidates as trained ones do."""
    torch.manual_seed(0)
    with torch.no_grad():
        return DETECTORS[name](side).eval()


def export(name: str, side: int = SIDE) -> Path:
    """The detector's ONNX file, with the input "image"; made on first use."""
    path = cache_folder() / f"{name}_{side}.onnx"
    if not path.exists():
        write_onnx(path, build(name, side), {"image": picture(0, side)}, {})
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or DETECTORS:
        print(export(wanted))
