"""GGUF files as models: each type of weights, split files, and what is refused."""

import struct
from pathlib import Path

import numpy as np
import pytest
from gguf_files import SCALES, VOCABULARY, logits_of, tensors_of, write

import tombac

IDS = np.random.default_rng(1).integers(0, 270, 21)


def distance(got, wanted):
    return np.linalg.norm(np.asarray(got) - wanted) / np.linalg.norm(wanted)


# Quantized products may round their data to 8 bits. One wrong bit of a code costs 0.1 or more.
@pytest.mark.many_kernels
@pytest.mark.parametrize(
    ("kind", "limit"), [("F32", 1e-5), ("F16", 4e-3), ("BF16", 3e-2), *((k, 3e-2) for k in SCALES)]
)
def test_a_prompt_and_then_single_tokens(kind, limit, device, tmp_path):
    tensors = tensors_of(kind, width=256, layers=1)
    state = tombac.compile(write(tmp_path / "m.gguf", tensors), device).state(capacity=32)
    wanted = logits_of(tensors, IDS)
    for first, end in (0, 19), (19, 20), (20, 21):
        (logits,) = state([IDS[first:end]], [first])
        assert distance(logits[0], wanted[first:end]) < limit


def test_rows_of_a_batch_have_their_own_lengths(device, tmp_path):
    state = tombac.compile(write(tmp_path / "m.gguf"), device).state(capacity=24)
    state([IDS[:20], IDS[:20]], [0, 0])
    (logits,) = state([IDS[5:8], IDS[18:21]], [5, 18], logits_to_keep=[2, 0])
    assert distance(logits, logits_of(tensors_of(), IDS)[[[7, 5], [20, 18]]]) < 1e-5


@pytest.mark.parametrize(
    ("ids", "past", "message"),
    [
        ([1, 273], 0, "there is no token 273"),
        ([-1, 1], 0, "there is no token -1"),
        ([1, 1], 7, "no room for the tokens after a past of 7"),
        ([1, 1], -1, "after a past of -1"),
        ([1] * 9, 0, "no room for 9 tokens"),
    ],
)
def test_a_bad_run_is_refused(ids, past, message, device, tmp_path):
    state = tombac.compile(write(tmp_path / "m.gguf"), device).state(capacity=8)
    with pytest.raises(tombac.Error, match=message):
        state([ids], [past])


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_split_files(small_first_shard, tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=8, small_first_shard=small_first_shard)
    first, second, *_ = sorted(tmp_path.iterdir())
    (logits,) = tombac.compile(first).state(capacity=32)([IDS], [0])
    assert distance(logits[0], logits_of(tensors_of(), IDS)) < 1e-5
    with pytest.raises(ValueError, match="part 2 of a model: open the first"):
        tombac.compile(second)
    with pytest.raises(OSError, match="whose name ends in -00001-of-0000"):
        tombac.compile(first.read_bytes())
    second.unlink()
    with pytest.raises(OSError, match=f"{second.name}: No such file"):
        tombac.compile(first)


def without(name):
    return {key: value for key, value in tensors_of().items() if key != name}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"architecture": "mamba"}, "its architecture is 'mamba'"),
        ({"metadata": {"llama.expert_count": 8}}, "a mixture of experts"),
        ({"metadata": {"llama.rope.scaling.type": "odd"}}, "its rotary scaling is 'odd'"),
        ({"metadata": {"llama.attention.head_count": 0}}, "head_count must be one number from 1"),
        ({"metadata": {"llama.block_count": "two"}}, "block_count must be one number"),
        (
            {"metadata": {"llama.feed_forward_length": 48}},
            r"ffn_gate.weight.: its shape is \[64, 32\], but the metadata asks for \[48, 32\]",
        ),
        ({"tensors": without("blk.1.attn_v.weight")}, "blk.1.attn_v.weight is missing"),
        (
            {"tensors": tensors_of() | {"blk.0.extra.weight": ("F32", np.ones(4, np.float32))}},
            "what the tensor blk.0.extra.weight is for",
        ),
        (
            {"tensors": tensors_of() | {"output.weight": ("Q2_K", np.ones((1, 84), np.uint8))}},
            "tensor output.weight: its type is Q2_K",
        ),
    ],
)
def test_what_cannot_run_is_refused_by_name(options, message, tmp_path):
    with pytest.raises(tombac.Error, match=message):
        tombac.compile(write(tmp_path / "m.gguf", **options))


def test_damage_is_refused(tmp_path):
    whole = Path(write(tmp_path / "m.gguf", tensors_of(width=8, layers=1), VOCABULARY)).read_bytes()
    for size in range(24, len(whole) - 32, 97):
        with pytest.raises(tombac.Error, match="ends too early"):
            tombac.compile(memoryview(whole[:size]))
    for at, number, message in (4, 1, "version is 1"), (4, 3 << 24, "big-endian"), (20, 1, "keys"):
        with pytest.raises(tombac.Error, match=message):
            tombac.compile(whole[:at] + struct.pack("<I", number) + whole[at + 4 :])
