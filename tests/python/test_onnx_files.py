"""Loading ONNX files: as people save them, damaged, and hostile."""

import os
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_making import function, graph, model, node, port

import tombac
from tombac.onnx import backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = X[::-1] * 10


def adder(weights=W):
    return model(graph([node("Add", ["x", "w"], ["y"])], [port("x", [2, 3])], ["y"], w=weights))


def external(location, shape=W.shape, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write(path, proto):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
    return path


def assert_adds(path):
    np.testing.assert_array_equal(tombac.compile(path)(X)[0], X + W)


def refusal(path):
    with pytest.raises(tombac.Error) as caught:
        tombac.compile(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "mon modèle.bin", "model.tombac"])
def test_the_name_does_not_matter(tmp_path, name):
    assert_adds(write(tmp_path / name, adder()))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML><html></html>", "HTML page"),
        (b"<!-- sign in --><html></html>", "HTML page"),
        (b'{\n  "error": "Unauthorized"}', "JSON document"),
        (b"ir_version: 8\ngraph {}", "ONNX as text"),
        (b"\x80\x02}q\0.", "pickle"),
        (b"\x14\0\0\0ORTM" + bytes(20), ".ort file"),
        (b"PK\3\4" + bytes(40), "zip archive"),
        (b'\x10\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"Entry not found", "neither an ONNX model"),
        (b"\x08\x08\x3a\x02\xff\xff", "damaged"),
    ],
)
def test_other_files_are_named(tmp_path, content, words):
    assert words in refusal(write(tmp_path / "model.onnx", content))


@pytest.mark.parametrize("producer", ["ORTModule", "tfl3onnx", 'abcd{"'])
def test_a_producer_is_not_taken_for_the_mark_of_another_format(tmp_path, producer):
    proto = adder()
    proto.producer_name = producer
    assert_adds(write(tmp_path / "model.onnx", proto))


def test_things_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in refusal(tmp_path / "missing.onnx")
    assert "a folder" in refusal(tmp_path)
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_a_file_cut_anywhere_is_called_cut_off(tmp_path):
    proto = adder()
    del proto.opset_import[1:]
    whole = proto.SerializeToString()
    for size in range(1, len(whole)):
        assert "cut off" in refusal(write(tmp_path / "model.onnx", whole[:size]))


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    branch = graph([node("TfIdfVectorizer", ["x"], ["b"])], [], ["b"])
    nodes = [
        node("Mystery", ["x"], ["a"], domain="com.example"),
        node("Mystery", ["x"], ["a2"], domain="com.example"),
        node("If", ["x"], ["c"], then_branch=branch, else_branch=branch),
        node("Used", ["x"], ["d"], domain="local"),
        node("Cast", ["x"], ["y"], to=TensorProto.STRING),
        node("Gelu", ["x"], ["e"]),
    ]
    functions = [
        function("Used", ["i"], ["o"], [node("StringNormalizer", ["i"], ["o"])]),
        function("Unused", ["i"], ["o"], [node("RegexFullMatch", ["i"], ["o"])]),
    ]
    proto = model(graph(nodes, [port("x", ["n"])], ["y"]), functions=functions)
    assert refusal(write(tmp_path / "model.onnx", proto)).endswith(
        "tombac does not support op Gelu at opset 17 (only from 20), op StringNormalizer,"
        " op TfIdfVectorizer, op com.example.Mystery, type string"
    )


def test_a_later_opset_is_refused(tmp_path):
    assert "opset 99" in refusal(write(tmp_path / "model.onnx", model(adder().graph, 99)))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Add", ["x", "z"], ["y"], "sum")], 'node "sum": nothing defines "z"'),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], '"y" is defined twice'),
        ([node("Neg", ["a"], ["y"]), node("Abs", ["y"], ["a"])], "depends on its own output"),
        ([node("Add", ["x"], ["y"], "sum")], 'node "sum": Add: input 1 is missing'),
        ([node("Softmax", ["x"], ["y"], axis=2)], 'node "y": Softmax: axis 2 is out of range'),
        ([node("MatMul", ["x", "x"], ["y"], "product")], 'node "product": matmul'),
    ],
)
def test_errors_name_the_node_and_the_cause(tmp_path, nodes, words):
    proto = model(graph(nodes, [port("x", [2, 3])], ["y"]))
    assert words in refusal(write(tmp_path / "model.onnx", proto))


def test_unsorted_nodes_and_weights_among_the_inputs():
    branch = graph([node("Add", ["negative", "w"], ["sum"])], [], ["sum"])
    nodes = [
        node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch),
        node("Neg", ["x"], ["negative"]),
    ]
    body = graph(nodes, [port("w", [2, 3]), port("x", [2, 3])], ["y"], w=W, yes=True)
    np.testing.assert_array_equal(backend.run_model(model(body), X)["y"], W - X)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "float16", "float32", "float64", *"bBhHiIlL"],
)
def test_weights_in_typed_lists(dtype):
    values = np.arange(-10, 10).astype(dtype)
    element = helper.np_dtype_to_tensor_dtype(values.dtype)
    weights = helper.make_tensor("w", element, [20], values)
    assert not weights.raw_data
    (y,) = backend.run_model(
        model(graph([node("Identity", ["w"], ["y"])], [], ["y"], w=weights)), []
    )
    np.testing.assert_array_equal(y, values, strict=True)


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("raw", [False, True])
def test_large_weights_at_any_byte_of_the_file(device, shift, raw):
    table = np.arange(8192, dtype=np.float32).reshape(-1, 2)
    weights = helper.make_tensor("w", TensorProto.FLOAT, table.shape, table, raw)
    nodes = [
        node("Constant", [], ["c"], value=weights),
        node("Gather", ["w", "i"], ["rows"]),
        node("MatMul", ["c", "x"], ["product"]),
    ]
    ports = [port("i", [2], TensorProto.INT64), port("x", [2, 3])]
    proto = model(graph(nodes, ports, ["rows", "product"], w=weights))
    proto.producer_name = "p" * shift
    rows, product = backend.run_model(proto, [np.array([7, -1]), X], device)
    np.testing.assert_array_equal(rows, table[[7, -1]])
    np.testing.assert_array_equal(product, table @ X)


def test_weights_of_the_wrong_size(tmp_path):
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[2, 3], raw_data=bytes(20))
    message = refusal(write(tmp_path / "model.onnx", adder(weights)))
    assert 'tensor "w": it holds 20 bytes, but its shape takes 24' in message


@pytest.mark.parametrize("offset", [0, 1, 4096])
def test_external_weights(tmp_path, offset):
    write(tmp_path / "data" / "w..bin", bytes(offset) + W.tobytes())
    assert_adds(write(tmp_path / "model.onnx", adder(external("data/w..bin", offset=offset))))


@pytest.mark.parametrize("given", [str, Path, os.fsencode])
def test_paths_with_spaces_and_accents(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    write(Path("mes modèles", "größe 1.BIN"), W.tobytes())
    path = write(Path("mes modèles", "é x.ONNX"), adder(external("größe 1.BIN")))
    tombac.compile(given(path)).save(path.with_suffix(".TOMBAC"))
    assert_adds(given(path))
    assert_adds(given(path.with_suffix(".TOMBAC")))


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


@pytest.mark.parametrize("shared", [[], ["m.onnx"], ["w"], ["m.onnx", "w"]])
def test_external_weights_in_hugging_faces_cache(tmp_path, shared):
    repository = tmp_path / "models--owner--name"
    folder = repository / "snapshots" / "0123" / "onnx"
    for name, content in ("m.onnx", adder(external("w"))), ("w", W.tobytes()):
        blob = repository / "blobs" / name
        if name in shared:
            link(blob, write(tmp_path / "blobs" / name[0] / name, content))
        else:
            write(blob, content)
        link(folder / name, blob)
    assert_adds(folder / "m.onnx")
    for private in "private", "blobs2/private", "models--owner--name/private":
        (repository / "blobs" / "w").unlink()
        link(repository / "blobs" / "w", write(tmp_path / private, W.tobytes()))
        assert "must lie inside the model's folder" in refusal(folder / "m.onnx")


def test_external_weights_in_a_download_cache(tmp_path):
    write(tmp_path / "blobs" / "1", adder(external("model.onnx_data")))
    write(tmp_path / "blobs" / "2", W.tobytes())
    folder = tmp_path / "snapshots" / "main"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../blobs/1")
    (folder / "model.onnx_data").symlink_to("../../blobs/2")
    assert_adds(folder / "model.onnx")


@pytest.mark.parametrize("location", ["../private", "{root}/private", "link", "up/private", "near"])
def test_external_weights_stay_inside_the_folder(tmp_path, location):
    write(tmp_path / "private", W.tobytes())
    write(tmp_path / "model2" / "private", W.tobytes())
    path = write(tmp_path / "model" / "m.onnx", adder(external(location.format(root=tmp_path))))
    (path.parent / "link").symlink_to(tmp_path / "private")
    (path.parent / "near").symlink_to(tmp_path / "model2" / "private")
    (path.parent / "up").symlink_to(tmp_path)
    assert "must lie inside the model's folder" in refusal(path)


@pytest.mark.parametrize(
    ("content", "entries", "words"),
    [
        (None, {}, 'external file "w": No such file'),
        (bytes(4194304), {"offset": 0, "length": 11534336}, "cut off: it has 4194304 bytes"),
        (bytes(8), {"offset": 2**64 - 1}, "cut off"),
        (bytes(8), {"offset": -4}, 'its offset is "-4"'),
        (bytes(8), {"length": 8}, "its shape takes 11534336"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
    ],
    ids=["missing", "short", "far", "negative", "length", "pointer"],
)
def test_bad_external_weights(tmp_path, content, entries, words):
    if content:
        write(tmp_path / "w", content)
    proto = adder(external("w", [11534336 // 4], **entries))
    assert words in refusal(write(tmp_path / "model.onnx", proto))


@pytest.mark.parametrize("name", ["None", "", "?", None])
def test_placeholder_names_do_not_tie_dimensions(device, name):
    nodes = [node("Neg", ["a"], ["c"]), node("Abs", ["b"], ["d"])]
    body = graph(nodes, [port("a", [name]), port("b", [name])], [port(n, [name]) for n in "cd"])
    a, b = -X.flatten()[:2], -X.flatten()[:5]
    c, d = backend.run_model(model(body), [a, b], device)
    np.testing.assert_array_equal(c, -a, strict=True)
    np.testing.assert_array_equal(d, -b, strict=True)


def test_an_error_in_a_long_loop_is_named(tmp_path):
    step = [node("Identity", ["go"], ["more"]), node("Softmax", ["v"], ["never"], axis=9)]
    loop = node(
        "Loop", ["most", "yes", "x"], ["y"], body=graph(step, ["i", "go", "v"], ["more", "never"])
    )
    proto = model(graph([loop], [port("x", [2])], ["y"], most=200000, yes=True))
    assert "axis 9 is out of range" in refusal(write(tmp_path / "model.onnx", proto))


def test_a_deep_chain_in_reverse_order():
    nodes = [node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(20001))]
    (y,) = backend.run_model(model(graph(nodes, [port("v0", [2, 3])], ["v20001"])), X)
    np.testing.assert_array_equal(y, -X)
