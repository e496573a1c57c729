"""The demo's pretrained ResNet-50, and a MobileNetV2 with seeded weights."""

import subprocess

import classify
import numpy as np
import onnxruntime
import pytest
import skimage
from compare import relative_error
from network import Network

import tombac

ESPRESSO = 967
# Expansion, channels, repeats and first stride of each stage.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
STAGES += [(6, 160, 3, 2), (6, 320, 1, 1)]


def write_mobilenet_v2(path):
    random, net = np.random.default_rng(0), Network()

    def weight(*shape):
        return random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def conv(x, inputs, outputs, size=1, stride=1, groups=1, clip=True):
        ranges = (0.9, 1.3), (-0.1, 0.3), (-0.2, 0.2), (0.8, 1.2)
        norm = [random.uniform(*bounds, outputs).astype(np.float32) for bounds in ranges]
        y = net.conv(x, weight(outputs, inputs // groups, size, size), norm, stride, groups)
        return net.node("Clip", y, np.array(0, "f4"), np.array(6, "f4")) if clip else y

    x, channels = conv("image", 3, 32, 3, 2), 32
    for expansion, outputs, repeats, stride in STAGES:
        for index in range(repeats):
            wide = channels * expansion
            y = conv(x, channels, wide) if expansion > 1 else x
            y = conv(y, wide, wide, 3, 1 if index else stride, wide)
            y = conv(y, wide, outputs, clip=False)
            x, channels = net.node("Add", x, y) if index else y, outputs
    net.save(path, conv(x, channels, 1280), weight(1000, 1280), weight(1000))


def spread_error(logits, expected):
    """ResNet-50's logits share a large offset, which flatters the plain relative error."""
    return relative_error(logits - expected.mean(), expected - expected.mean())


@pytest.fixture(scope="module")
def image():
    square = skimage.transform.resize(skimage.io.imread(classify.PHOTO)[:, 100:500], (224, 224))
    normalised = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return normalised.astype(np.float32).transpose(2, 0, 1)[None]


@pytest.fixture(
    scope="module",
    params=[pytest.param("resnet50", marks=pytest.mark.many_kernels), "mobilenet_v2"],
)
def classifier(request, models, image, tmp_path_factory):
    """A model's file, and ONNX Runtime's answer."""
    if request.param == "resnet50":
        path, _ = classify.fetch(models)
    else:
        path = tmp_path_factory.mktemp("models") / "mobilenet_v2.onnx"
        write_mobilenet_v2(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    logits, other = (session.run(None, {"image": x})[0] for x in (image, -image))
    assert spread_error(other, logits) > 0.05, "the input must matter for the test to mean much"
    assert request.param != "resnet50" or logits.argmax() == ESPRESSO
    return path, logits


def test_demo(build, models):
    arguments = classify.command(str(build / "tombac"), models)
    printed = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "espresso" in printed.splitlines()[0]


def test_matches_onnx_runtime(classifier, image, device):
    path, expected = classifier
    (logits,) = tombac.compile(path, device)(image)
    assert spread_error(logits, expected) < 1e-4


@pytest.mark.cuda
def test_half_precision(classifier, image):
    path, expected = classifier
    (logits,) = tombac.compile(path, "cuda", "fp16")(image)
    assert relative_error(logits, expected) < 1e-2
    assert logits.argmax() == expected.argmax()
