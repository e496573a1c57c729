"""ExecuTorch programs and MPS blobs that are beyond tombac, unclear or damaged."""

import struct
from pathlib import Path

import numpy as np
import pytest

import tombac

DATA = Path(__file__).parents[1] / "data" / "executorch"


def refusal(content):
    with pytest.raises(tombac.Error) as caught:
        tombac.compile(memoryview(content))
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("partly.pte", "left outside: aten::cumsum.out, aten::amax.out"),
        ("stateful.pte", "left outside: aten::copy_"),
        ("two_methods.pte", 'none of the program\'s 2 methods is named "forward"'),
        ("transposed.pte", "does not mark a transposed one"),
        ("volume.pte", "only 1-D and 2-D convolutions"),
        ("double_input.pte", "an input is float64"),
        ("double_weights.pte", "either float64 or one half of a float32 tensor"),
        ("unclear_number.pte", "either 1075838976 or 2.5"),
        ("stale_number.pte", "leaves a number out"),
        ("wrong_shape.mps", 'node "Slice_0": it gives shape [5] where the file declares [2]'),
        ("uneven_mask.mps", "a bool index must be one mask"),
        ("float_index.mps", "whether to integers or to a mask"),
        ("cycle.mps", "tensor 0 is used, but nothing has made it"),
        ("short_constant.mps", "a constant has 15 bytes, not 16"),
        ("stray_constant.mps", "an offset leads outside"),
    ],
)
def test_the_cause_is_named(name, words):
    assert words in refusal((DATA / name).read_bytes())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"ET12", b"ET13", "format is ET13"),
        (b"MPSBackend", b"QnnBackend", "left outside: a delegate for QnnBackend"),
        (b"\0\0\0\0MP00", b"\x1c\0\0\0MP00", "ExecuTorch 0.3 or older"),
        (b"\0\0\0\0MP00", b"\0\0\0\0MP01", "lacks its mark"),
    ],
)
def test_other_versions_and_delegates(old, new, words):
    assert words in refusal((DATA / "cnn.pte").read_bytes().replace(old, new, 1))


@pytest.mark.parametrize("name", ["cnn.pte", "fields.mps"])
def test_a_file_cut_anywhere_is_called_cut_off(name):
    content = (DATA / name).read_bytes()
    for size in range(8, len(content)):
        assert "cut off" in refusal(content[:size]), size


def blob_of(**parts):
    """An MPS blob from lists of words, in which a name stands for the offset to that part.

    All tables share one vtable that gives each of their eight slots a word.
    """
    head = struct.pack("<I4s10H", 28, b"MP00", 20, 36, *range(4, 36, 4))
    places, body = {}, []
    for name, words in parts.items():
        places[name] = len(body)
        if isinstance(words, tuple):
            body += [len(head) + 4 * len(body) - 8, *words, *[0] * (8 - len(words))]
        else:
            body += [len(words), *words]
    body = [4 * (places[w] - at) if isinstance(w, str) else w for at, w in enumerate(body)]
    graph = head + np.array(body, "<i4").tobytes()
    return struct.pack("<4x4sQQ", b"MP00", 24 + len(graph), 0) + graph


def concats(nodes=1, parts=2, tag=68, shape=(1,), dtype=2):
    """Every entry of the list of nodes leads to the same Cat of the input with itself."""
    return blob_of(
        graph=(0, "nodes", "tensors", "inputs", "outputs"),
        nodes=["node"] * nodes,
        tensors=["x", "y"],
        inputs=[0],
        outputs=[1],
        node=(tag, "cat"),
        cat=("parts", 1),
        parts=[0] * parts,
        x=(dtype, len(shape), "x_dims"),
        y=(dtype, 1, "y_dims"),
        x_dims=list(shape),
        y_dims=[parts],
    )


def test_tables_may_be_shared():
    assert tombac.compile(concats(nodes=2, parts=3))([7])[0].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes": 5000, "parts": 5000}, "the same bytes over and over"),
        ({"nodes": 2**19 + 1}, "more than 524288 nodes"),
        ({"shape": [1] * 9}, "9 axes, and the limit is 8"),
        ({"shape": [-1]}, "negative"),
        ({"shape": [2**30] * 2}, "elements"),
        ({"tag": 16}, "lacks the MPS op with tag 16"),
        ({"dtype": 5}, "lacks 4-bit tensors"),
        ({"dtype": 18}, "18 is no MPS data type"),
    ],
)
def test_limits(changes, words):
    assert words in refusal(concats(**changes))
