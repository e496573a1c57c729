"""ONNX's own node tests: each gives the right values, or one of a few clear refusals."""

import functools
import os
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tombac.onnx import backend

# By cause. Each matches one of the things that a refusal lists.
REFUSALS = {
    "text": r"type string|op (RegexFullMatch|String\w+|TfIdfVectorizer)",
    "ports that are not tensors": r"(sequence|optional) inputs and outputs",
    "other domains": r"op ai\.onnx\.(ml|preview)\.[\w.]+",
    "bytes as other things": r"op (BitCast|ImageDecoder)",
}

JUDGED_BY_ONNX_RUNTIME = (
    "test_resize_downsample_scales_(linear|cubic)_align_corners"
    "|test_maxunpool_export_with_output_shape"
)

DEVICES = os.environ.get("TOMBAC_TEST_DEVICES", "cpu").split(",")
CASES = {case.name: case for case in load_model_tests(kind="node")}
# Compiling kernels takes a device's driver a while, so the usual run tries a sample there.
SAMPLE = set(random.Random(0).sample(sorted(CASES), 24))


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def model_of(case):
    """Older versions of onnx keep the cases on disk, and newer ones make them in memory."""
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def data_sets(case):
    if case.model_dir is None:
        return case.data_sets
    return [
        [
            [onnx.load_tensor(path) for path in sorted(folder.glob(f"{kind}_*.pb"), key=number)]
            for kind in ("input", "output")
        ]
        for folder in Path(case.model_dir).glob("test_data_set_*")
    ]


def number(path):
    return int(path.stem.rpartition("_")[2])


def right_outputs(case, inputs, outputs):
    """The stored ones, but for the five cases that docs/onnx.md names."""
    if case.name.startswith("test_dft_inverse"):
        # They have 1.9e-7 for zero, which is past their own tolerance.
        signal = np.fft.ifft(as_array(inputs[0]).astype(float) @ [1, 1j], axis=1)
        return [np.stack([signal.real, signal.imag], -1).astype(np.float32)]
    if re.fullmatch(JUDGED_BY_ONNX_RUNTIME, case.name):
        proto = model_of(case)
        feed = {port.name: as_array(x) for port, x in zip(proto.graph.input, inputs, strict=True)}
        return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)
    return outputs


def is_random(name):
    """These store what NumPy's generator drew. test_onnx_random.py judges their ops' values."""
    return re.match("test_(bernoulli|training_dropout(?!_zero_ratio))", name) is not None


def assert_matches(got, expected, case):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if is_random(case.name):
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
        return
    # ONNX's runner allows bfloat16 two steps of its own.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, case.atol)


def assert_expected_refusal(message):
    listed = message.partition("tombac does not support ")[2]
    assert listed, message
    for item in listed.split(", "):
        assert any(re.fullmatch(cause, item) for cause in REFUSALS.values()), message


@functools.cache
def passes(name, device):
    """True for the right values and False for an expected refusal. Anything else raises."""
    case = CASES[name]
    try:
        prepared = backend.prepare(model_of(case), device)
        for inputs, outputs in data_sets(case):
            results = prepared.run([as_array(x) for x in inputs])
            for got, expected in zip(results, right_outputs(case, inputs, outputs), strict=True):
                assert_matches(got, as_array(expected), case)
    except NotImplementedError as refusal:
        assert_expected_refusal(str(refusal))
        return False
    return True


def marks(device, name):
    return () if device == "cpu" or name in SAMPLE else pytest.mark.full


@pytest.mark.parametrize(
    ("target", "name"),
    [pytest.param(d, name, marks=marks(d, name)) for d in DEVICES for name in sorted(CASES)],
)
def test_right_or_refused(target, name, record_property):
    right = passes(name, target)
    record_property("outcome", "right" if right else "refused")
    assert right or not passes(name, "cpu")


def test_most_are_right():
    """Any other device takes all that the CPU does."""
    assert sum(passes(name, "cpu") for name in CASES) >= 1662
