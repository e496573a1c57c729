"""SmolLM2-135M-Instruct, converted and quantized by llama.cpp."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from smollm import PROGRAMS, download, quantize, run
from transformers import AutoModelForCausalLM, AutoTokenizer

import tombac

CONTEXT, CHUNKS = 256, 2


def test_greedy_text_is_that_of_transformers(smollm, device):
    tokenizer = AutoTokenizer.from_pretrained(download())
    model = AutoModelForCausalLM.from_pretrained(download(), dtype=torch.float32)
    generator = tombac.Generator(tombac.compile(smollm, device))
    for prompt in "The capital of France is", [{"role": "user", "content": "Name three birds."}]:
        ids = tokenizer.encode(prompt) if isinstance(prompt, str) else generator._encode(prompt)
        new = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=64)[0, len(ids) :]
        text = "".join(generator.generate(prompt, tokens=64, temperature=0))
        assert text == tokenizer.decode(new, skip_special_tokens=True) and len(text) > 20


def perplexity(path, device, text):
    """As llama-perplexity counts: over the second half of each chunk."""
    model = tombac.compile(path, device)
    ids = np.array(tombac.Tokenizer(model).encode(text)[: CONTEXT * CHUNKS]).reshape(CHUNKS, -1)
    kept = np.arange(CONTEXT // 2, CONTEXT - 1)
    (logits,) = model.state(capacity=CONTEXT)(ids, [0] * CHUNKS, logits_to_keep=kept)
    logits, targets = torch.tensor(logits), torch.tensor(ids[:, kept + 1])
    return float(torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets).exp())


@pytest.mark.full
@pytest.mark.parametrize(
    "kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "Q6_K"]
)
def test_perplexity_is_that_of_llama_cpp(kind, smollm, device):
    path = quantize(smollm, smollm.with_name(f"smollm2-135m-{kind}.gguf"), kind)
    page = Path(__file__).parents[2] / "docs/architecture.md"
    printed = run(
        PROGRAMS / "llama-perplexity", "-m", path, "-f", page, "-c", CONTEXT, "--chunks", CHUNKS
    )
    theirs = float(re.search(r"Final estimate: PPL = ([\d.]+)", printed)[1])
    ours = perplexity(path, device, page.read_text())
    print(f"{kind}: {ours:.3f} against {theirs:.3f}")
    assert ours == pytest.approx(theirs, rel=0.01)
