"""Classifies a photo with a pretrained ResNet-50: `python classify.py TOMBAC FOLDER`.

The weights come from huggingface.co, and are written to FOLDER as an ONNX file on first use.
"""

import importlib.resources
import json
import shlex
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from network import Network
from safetensors.numpy import load_file

REPOSITORY = "microsoft/resnet-50"
# A cup of espresso, photographed by Rachel Michetti (CC0). It comes with scikit-image.
PHOTO = Path(str(importlib.resources.files("skimage") / "data" / "coffee.png"))


def write_resnet50(path: Path) -> None:
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    net = Network()

    def conv(x: str, layer: str, stride: int = 1) -> str:
        parts = "weight", "bias", "running_mean", "running_var"
        norm = [weights[f"resnet.{layer}.normalization.{part}"] for part in parts]
        return net.conv(x, weights[f"resnet.{layer}.convolution.weight"], norm, stride)

    x = net.node("Relu", conv("image", "embedder.embedder", 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            block = f"encoder.stages.{stage}.layers.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            y = net.node("Relu", conv(x, f"{block}.layer.0"))
            y = net.node("Relu", conv(y, f"{block}.layer.1", stride))
            y = conv(y, f"{block}.layer.2")
            shortcut = conv(x, f"{block}.shortcut", stride) if index == 0 else x
            x = net.node("Relu", net.node("Add", y, shortcut))
    net.save(path, x, weights["classifier.1.weight"], weights["classifier.1.bias"])


def fetch(folder: Path) -> tuple[Path, Path]:
    """The model's file, and that of its labels."""
    model, labels = folder / "resnet50-imagenet.onnx", folder / "imagenet-labels.txt"
    if not (model.exists() and labels.exists()):
        print(f"Fetching {REPOSITORY} from huggingface.co (100 MB) into {model}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        config = Path(hf_hub_download(REPOSITORY, "config.json"))
        names = json.loads(config.read_bytes())["id2label"]
        labels.write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))), "utf-8")
        write_resnet50(model)
    return model, labels


def command(tombac: str, folder: Path) -> list[str]:
    model, labels = fetch(folder)
    return [tombac, "run", str(model), "-i", str(PHOTO), "--labels", str(labels), "--top", "3"]


if __name__ == "__main__":
    arguments = command(sys.argv[1], Path(sys.argv[2]))
    print(shlex.join(arguments), flush=True)
    sys.exit(subprocess.call(arguments))
