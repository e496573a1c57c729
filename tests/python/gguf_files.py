"""Small GGUF files with random weights, and a Llama in NumPy that reads the same weights."""

import gguf
import numpy as np

Type, Kind = gguf.GGMLQuantizationType, gguf.TokenType
HEADS, KEY_HEADS, EPSILON = 4, 2, 1e-5
# Where a block has its f16 scales, and a size for them that gives weights of about 0.05.
SCALES = {
    "Q4_0": ([0], 1e-2),
    "Q4_1": ([0, 2], 5e-3),
    "Q5_0": ([0], 5e-3),
    "Q5_1": ([0, 2], 3e-3),
    "Q8_0": ([0], 7e-4),
    "Q4_K": ([0, 2], 2e-4),
    "Q5_K": ([0, 2], 1e-4),
    "Q6_K": ([208], 4e-5),
}
CHATML = """{% for m in messages -%}
{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}
{%- endfor %}{{ '<|im_start|>assistant\\n' }}"""
WORDS = ["▁", "a", "b", "c", "ab", "▁ab", "▁a", "bc", "é", "<", "|", ">"]
PIECES = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
PIECES += [f"<0x{byte:02X}>" for byte in range(256)] + WORDS
KINDS = [Kind.UNKNOWN, *[Kind.CONTROL] * 4, *[Kind.BYTE] * 256, *[Kind.NORMAL] * len(WORDS)]
VOCABULARY = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": PIECES,
    "tokenizer.ggml.token_type": [int(kind) for kind in KINDS],
    "tokenizer.ggml.scores": [-float(i) for i in range(len(PIECES))],
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": CHATML,
}


def stored(kind, rows, columns, rng):
    """A matrix as the file holds it. Every bit of a quantized one is random."""
    if kind not in SCALES:
        values = rng.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)
        return gguf.quantize(values, Type[kind])
    block, size = gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = rng.integers(0, 256, (rows, columns // block, size), np.uint8)
    offsets, scale = SCALES[kind]
    for offset in offsets:
        scales = rng.normal(0, scale, (*blocks.shape[:2], 1)).astype(np.float16)
        blocks[..., offset : offset + 2] = scales.view(np.uint8)
    return blocks.reshape(rows, -1)


def tensors_of(kind="F32", width=32, layers=2, vocabulary=None):
    """Each tensor's type and contents, by its name."""
    rng, keys = np.random.default_rng(0), width // HEADS * KEY_HEADS
    vocabulary = vocabulary or len(PIECES)
    shapes = {"token_embd": (vocabulary, width), "output_norm": width}
    for i in range(layers):
        layer = {"attn_norm": width, "ffn_norm": width, "ffn_down": (width, 2 * width)}
        layer |= dict.fromkeys(["attn_q", "attn_output"], (width, width))
        layer |= dict.fromkeys(["attn_k", "attn_v"], (keys, width))
        layer |= dict.fromkeys(["ffn_gate", "ffn_up"], (2 * width, width))
        shapes |= {f"blk.{i}.{name}": shape for name, shape in layer.items()}
    return {
        f"{name}.weight": (kind, stored(kind, *shape, rng))
        if isinstance(shape, tuple)
        else ("F32", rng.uniform(0.5, 1.5, shape).astype(np.float32))
        for name, shape in shapes.items()
    }


def write(path, tensors=None, metadata=VOCABULARY, architecture="llama", **writer_options):
    tensors = tensors or tensors_of()
    width = len(tensors["output_norm.weight"][1])
    sizes = {
        "context_length": 1024,
        "embedding_length": width,
        "feed_forward_length": 2 * width,
        "block_count": sum(name.endswith("attn_norm.weight") for name in tensors),
        "attention.head_count": HEADS,
        "attention.head_count_kv": KEY_HEADS,
        "attention.layer_norm_rms_epsilon": EPSILON,
    }
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in ({f"{architecture}.{k}": v for k, v in sizes.items()} | metadata).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (kind, data) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def logits_of(tensors, ids):
    """For each token of one sequence, in f64."""
    weights = {
        name.removesuffix(".weight"): gguf.dequantize(data, Type[kind]).astype(np.float64)
        for name, (kind, data) in tensors.items()
    }

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * weights[name]

    def heads(x, name):
        depth = x.shape[1] // HEADS
        y = (x @ weights[name].T).reshape(len(x), -1, depth).transpose(1, 0, 2)
        return np.ascontiguousarray(y.repeat(HEADS // len(y), 0))

    def rotate(x):
        speeds = 1e4 ** -(np.arange(0, x.shape[2], 2) / x.shape[2])
        turns = np.exp(1j * np.outer(np.arange(x.shape[1]), speeds))
        return (x.view(np.complex128) * turns).view(np.float64)

    x = weights["token_embd"][ids]
    for layer in sorted({name[:6] for name in weights if name.startswith("blk.")}):
        q, k, v = (heads(norm(x, layer + "attn_norm"), f"{layer}attn_{each}") for each in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).transpose(0, 2, 1) / np.sqrt(q.shape[2])))
        y = (scores / scores.sum(-1, keepdims=True)) @ v
        x = x + y.transpose(1, 0, 2).reshape(x.shape) @ weights[layer + "attn_output"].T
        y = norm(x, layer + "ffn_norm")
        gate, up = y @ weights[layer + "ffn_gate"].T, y @ weights[layer + "ffn_up"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[layer + "ffn_down"].T
    return norm(x, "output_norm") @ weights["token_embd"].T
