"""A tiny model of each architecture, converted by llama.cpp, against transformers."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from conversion import get_model_class
from smollm import quantize

import tombac

SIZES = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
SHORT = {"original_max_position_embeddings": 256}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG_ROPE = {"rope_type": "longrope", "partial_rotary_factor": 0.75} | {
    "long_factor": np.linspace(1, 8, 24).tolist(),
    "short_factor": np.linspace(1, 2, 24).tolist(),
}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}


def rotary(**parameters):
    return {"rope_parameters": {"rope_theta": 5e4} | parameters}


CASES = {
    "smollm": ("Llama", {"tie_word_embeddings": True}),
    "llama with biases": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("Llama", rotary(**LLAMA_3, **SHORT)),
    "mistral": ("Mistral", {"head_dim": 32, "sliding_window": None}),
    "qwen2": ("Qwen2", {}),
    "qwen2 with yarn": ("Qwen2", rotary(rope_type="yarn", factor=8.0, **SHORT)),
    "qwen3": ("Qwen3", {"head_dim": 128}),
    "gemma3": (
        "Gemma3Text",
        {"num_hidden_layers": 7, "sliding_window": 100, "rope_parameters": GEMMA_ROPE}
        | {"head_dim": 32, "query_pre_attn_scalar": 32, "final_logit_softcapping": 3.0},
    ),
    "phi3": ("Phi3", {"sliding_window": 100}),
    "phi3 with long rope": ("Phi3", SHORT | rotary(**LONG_ROPE, **SHORT)),
}
IDS = np.random.default_rng(0).integers(0, SIZES["vocab_size"], 1100)


def made(case, folder, kind="ALL_F32"):
    """The model in transformers, and its file."""
    torch.manual_seed(0)
    family, options = CASES[case]
    config = getattr(transformers, family + "Config")(**SIZES | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for name, weights in model.named_parameters():
            # A norm's weights start as ones, or in Gemma as zeros that stand for ones.
            weights.normal_(0, 0.06) if "norm" not in name else weights.add_(
                torch.rand_like(weights) - 0.5
            )
            weights.copy_(weights.bfloat16())  # so that a file of halves has the same weights
    model.save_pretrained(folder)
    # Gemma's converter counts the tokens.
    vocabulary = {"model": {"vocab": list(range(SIZES["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(vocabulary))
    converter = get_model_class(type(model).__name__)(
        folder, gguf.LlamaFileType[kind], folder / "model.gguf", eager=True
    )
    converter.set_vocab = lambda: converter.gguf_writer.add_tokenizer_model("none")
    converter.write()
    return model, folder / "model.gguf"


def distance(model, path, device, count):
    """The worst of a prompt, a chunk after it, and single tokens."""
    with torch.no_grad():
        wanted = model(torch.tensor(IDS[None, :count])).logits.numpy()
    state = tombac.compile(path, device).state(capacity=count)
    starts = [0, count - 50, count - 2, count - 1, count]
    return max(
        np.linalg.norm(state([IDS[a:b]], [a])[0] - wanted[:, a:b]) / np.linalg.norm(wanted[:, a:b])
        for a, b in zip(starts, starts[1:], strict=False)
    )


@pytest.mark.parametrize("case", CASES)
def test_logits_over_a_long_context(case, device, tmp_path):
    assert distance(*made(case, tmp_path), device, len(IDS)) < 2e-4


def test_long_rope_within_the_original_context(device, tmp_path):
    assert distance(*made("phi3 with long rope", tmp_path), device, 256) < 2e-4


@pytest.mark.parametrize(("kind", "limit"), [("MOSTLY_F16", 1e-2), ("MOSTLY_BF16", 6e-2)])
@pytest.mark.parametrize("case", ["llama 3", "gemma3"])
def test_halves(case, kind, limit, device, tmp_path):
    assert distance(*made(case, tmp_path, kind), device, 300) < limit


def take_weights(model, exact, rounded):
    """Gives the model the weights of the file `rounded`. The converter only permutes rows."""
    rows = {}
    for old, new in zip(
        *(sorted(gguf.GGUFReader(f).tensors) for f in (exact, rounded)), strict=True
    ):
        if old.data.ndim == 2:
            values = gguf.dequantize(new.data, new.tensor_type)
            rows |= {row.tobytes(): value for row, value in zip(old.data, values, strict=True)}
    for weights in model.parameters():
        if weights.ndim == 2:
            weights.data = torch.tensor(
                np.stack([rows[row.tobytes()] for row in weights.data.numpy()])
            )


@pytest.mark.parametrize(
    "kind", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "Q6_K"]
)
@pytest.mark.parametrize("case", ["llama 3", "qwen2", "qwen3", "gemma3", "phi3"])
def test_quantized_types(case, kind, device, tmp_path):
    model, exact = made(case, tmp_path)
    rounded = quantize(exact, tmp_path / "rounded.gguf", kind)
    take_weights(model, exact, rounded)
    assert distance(model, rounded, device, 300) < 5e-2
