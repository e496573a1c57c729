"""The quantized files that benchmarks run, made from pretrained networks on first use.

`python bench/quantized_models.py resnet50-int8` prints the path. The pictures' networks go through
ONNX Runtime's static quantizer, which is calibrated on photos that come with scikit-image.
"""

from __future__ import annotations

import importlib.resources
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image

FOLDER = Path(os.environ.get("TOMBAC_MODELS", "build"))
# "-int8" has a scale for each filter, and "-int8-tensor" one for each tensor, which is the default.
PICTURE_MODELS = tuple(
    f"{network}-int8{kind}" for network in ("resnet50", "mobilenet_v2") for kind in ("", "-tensor")
)
NAMES = (*PICTURE_MODELS, "minilm-int8")
CALIBRATION = "astronaut.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"
EXPORT_MOBILENET = """import sys, timm, torch
model = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval()
torch.onnx.export(model, torch.zeros(1, 3, 224, 224), sys.argv[1], input_names=["image"],
                  dynamic_axes={"image": {0: "batch"}}, opset_version=17, dynamo=False)"""


def photo(name: str) -> Any:
    """One of scikit-image's, as ImageNet's networks take it."""
    picture = Image.open(str(importlib.resources.files("skimage") / "data" / name))
    pixels = np.asarray(picture.convert("RGB").resize((224, 224))) / 255
    pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


class Photos(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.feeds = ({"image": photo(name)} for name in CALIBRATION)

    def get_next(self) -> Any:
        return next(self.feeds, None)


def float_file(name: str, exporter: str) -> Path:
    """The file that the quantized one is made of."""
    if name.startswith("minilm"):
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if name.startswith("resnet50"):
        sys.path.append(str(Path(__file__).parents[1] / "examples/demo"))
        import classify

        return Path(classify.fetch(FOLDER)[0])
    path = FOLDER / "mobilenet_v2-imagenet.onnx"
    if not path.exists():
        subprocess.run([exporter, "-c", EXPORT_MOBILENET, path], check=True)
    return path


def quantized_file(name: str, exporter: str) -> Path:
    """`exporter` is a Python that has timm."""
    if name == "minilm-int8":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    path = FOLDER / f"{name}.onnx"
    if path.exists():
        return path
    source = float_file(name, exporter)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        folded, draft = Path(folder, "folded.onnx"), Path(folder, "quantized.onnx")
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        # Unsigned activations are the form that the peers run fastest on x86.
        quantization.quantize_static(
            folded,
            draft,
            Photos(),
            per_channel=not name.endswith("-tensor"),
            activation_type=quantization.QuantType.QUInt8,
        )
        draft.rename(path)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or NAMES:
        print(quantized_file(wanted, os.environ.get("TORCH_PYTHON", sys.executable)))
