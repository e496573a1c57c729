"""Draws boxes round the objects in a photo: `python detect.py TOMBAC FOLDER RESULT [PHOTO]`.

DETR's weights come from huggingface.co, and are written to FOLDER as an ONNX file on first use.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from classify import PHOTO
from detr import positions, write_detr
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont, ImageOps
from safetensors.numpy import load_file

REPOSITORY = "facebook/detr-resnet-50"
LONGEST_SIDE = 1333  # that the model was trained on
COLOURS = "yellow", "cyan", "lime", "magenta", "orange", "white"


@dataclass
class Found:
    label: str
    score: float
    box: tuple[float, ...]  # left, top, right and bottom, in pixels


def fetch(folder: Path) -> tuple[Path, Path]:
    """The model's file, and that of its labels."""
    model, labels = folder / "detr-resnet-50.onnx", folder / "coco-labels.json"
    if not (model.exists() and labels.exists()):
        print(f"Fetching {REPOSITORY} from huggingface.co (170 MB) into {model}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        labels.write_bytes(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
        write_detr(model, load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    return model, labels


def detect(tombac: str, folder: Path, photo: Image.Image) -> list[Found]:
    model, labels = fetch(folder)
    small = photo.copy()
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image = (np.asarray(small) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with tempfile.TemporaryDirectory() as work:
        inputs = Path(work, "inputs.npz")
        places = positions(small.height, small.width)
        np.savez(inputs, image=image.transpose(2, 0, 1)[None], positions=places)
        command = [tombac, "run", str(model), "-i", str(inputs), "-o", work]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        boxes, scores, classes = (np.load(f"{work}/{n}.npy") for n in ("boxes", "scores", "labels"))
    names = json.loads(labels.read_bytes())["id2label"]
    centres, sizes = boxes[:, :2] * photo.size, boxes[:, 2:] * photo.size
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return [
        Found(names[str(number)], score, tuple(box))
        for number, score, box in zip(classes, scores, corners, strict=True)
    ]


def draw(photo: Image.Image, objects: list[Found]) -> None:
    pen, line = ImageDraw.Draw(photo), max(photo.width // 300, 1)
    font = ImageFont.load_default(8 * line)
    for i, found in enumerate(objects):
        colour, caption = COLOURS[i % len(COLOURS)], f" {found.label} {found.score:.0%} "
        corner = max(found.box[0], 0), max(found.box[1], 0)
        pen.rectangle(found.box, outline=colour, width=line)
        pen.rectangle((*corner, *pen.textbbox(corner, caption, font)[2:]), fill=colour)
        pen.text(corner, caption, "black", font)


def main(tombac: str, folder: str, result: str, path: str | Path = PHOTO) -> None:
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    objects = detect(tombac, Path(folder), photo)
    for found in objects:
        print(f"{found.score:4.0%}  {found.label}")
    draw(photo, objects)
    photo.save(result)
    print(f"The boxes are drawn in {result}")


if __name__ == "__main__":
    main(*sys.argv[1:])
