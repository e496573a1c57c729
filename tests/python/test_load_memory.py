"""Models that are opened from memory."""

import os

import numpy as np
import onnx
import pytest
from onnx_making import graph, model, node, port

import tombac

W = np.arange(5000, dtype=np.float32)


def adder():
    return model(graph([node("Add", ["x", "w"], ["y"])], [port("x", ["n", W.size])], ["y"], w=W))


@pytest.mark.parametrize("saved", [False, True])
def test_the_bytes_are_not_needed_afterwards(device, tmp_path, saved):
    content = adder().SerializeToString()
    if saved:
        tombac.compile(content).save(tmp_path / "m.tombac")
        content = (tmp_path / "m.tombac").read_bytes()
    memory = bytearray(content)
    compiled = tombac.compile(memory, device)
    memory[:] = bytes(len(memory))
    for rows in (1, 3):
        (y,) = compiled(np.ones((rows, W.size), np.float32))
        np.testing.assert_array_equal(y, np.tile(W + 1, (rows, 1)))


@pytest.mark.parametrize("name", ["é.onnx", "two\nlines.onnx"])
def test_bytes_may_still_spell_a_path(tmp_path, name):
    onnx.save(adder(), tmp_path / name)
    assert tombac.compile(os.fsencode(tmp_path / name)).inputs[0].name == "x"


def test_a_model_without_a_zero_byte_is_no_path():
    proto = model(graph([node("Neg", ["x"], ["y"])], [port("x", [1])], [port("y", [1])]))
    proto.opset_import[0].ClearField("domain")
    content = proto.SerializeToString()
    assert b"\0" not in content
    assert tombac.compile(content)([2])[0] == [-2]


def test_external_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(adder(), "m.onnx", save_as_external_data=True, location="w.bin")
    with pytest.raises(tombac.Error, match="external weights loads from its path"):
        tombac.compile((tmp_path / "m.onnx").read_bytes())


@pytest.mark.parametrize(
    "content, cause",
    [
        (bytearray(), "empty file"),
        (b"", "empty file"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>" + b"x" * 5000, "HTML page"),
    ],
    ids=["bytearray", "bytes", "pointer", "page"],
)
def test_a_failed_download_is_named(content, cause):
    with pytest.raises(tombac.Error, match=cause):
        tombac.compile(content)
