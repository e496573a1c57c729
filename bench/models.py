"""The networks that benchmarks and tests share, and their ONNX files.

`python bench/models.py resnet50 vit_b_16` exports them and prints the paths.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision

NAMES = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_b_16")
SIDE = 224
TOKENS = 128


class Function(torch.nn.Module):  # type: ignore[misc]
    """A plain function as a module, which is what torch.export takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class Bert(torch.nn.Module):  # type: ignore[misc]
    """BERT-base, from token ids to their last hidden states."""

    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.inner = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.inner(ids).last_hidden_state


def sample(name: str, batch: int) -> torch.Tensor:
    """A random input for the network."""
    if name == "bert_base":
        return torch.randint(30000, (batch, TOKENS))
    return torch.randn(batch, 3, SIDE, SIDE)


def enliven(model: torch.nn.Module, sample: torch.Tensor) -> torch.nn.Module:
    """Gives a freshly made network weights and statistics under which every layer matters.

    As initialised, activations die out or blow up, and some heads and residual branches are
    zero, so that a wrong kernel would not show in the output.
    """
    norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("layer_scale"):
                parameter.fill_(0.3)
            elif not parameter.any():
                parameter.normal_(std=0.02)
        model.eval()
        for norm in norms:
            # Random networks with unit gains and no shift are chaotic, which trained ones are not:
            # they would amplify rounding errors a hundredfold.
            norm.weight.uniform_(0.3, 0.7)
            norm.bias.uniform_(0.2, 0.8)
            norm.momentum = 1.0
            norm.train()
        if norms:
            model(sample)
    return model.eval()


def build(name: str) -> torch.nn.Module:
    """A torchvision classifier or "bert_base", with seeded random weights, in evaluation mode."""
    torch.manual_seed(0)
    model = Bert() if name == "bert_base" else torchvision.models.get_model(name, weights=None)
    return enliven(model, sample(name, 4))


def cache_folder() -> Path:
    """Where exported models are kept: $TOMBAC_MODELS, or the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    return Path(os.environ.get("TOMBAC_MODELS", cache / "tombac-dev" / "models"))


# Without gradients PyTorch's attention takes a fused path that cannot be exported.
@torch.enable_grad()  # type: ignore[untyped-decorator]
def write_onnx(
    path: Path,
    module: torch.nn.Module,
    inputs: dict[str, torch.Tensor],
    open_axes: dict[str, dict[int, str]],
) -> None:
    """The file appears only once it is whole. Its first output is called "output"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.part")
    torch.onnx.export(
        module,
        tuple(inputs.values()),
        str(partial),
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=open_axes,
        opset_version=17,
        dynamo=False,
    )
    partial.rename(path)


def export(name: str) -> Path:
    """The network's fp32 ONNX file, with input "input" of any batch; made on first use.

    BERT takes any length too.
    """
    axes = {0: "batch", 1: "tokens"} if name == "bert_base" else {0: "batch"}
    path = cache_folder() / f"{name}.onnx"
    if not path.exists():
        write_onnx(path, build(name), {"input": sample(name, 2)}, {"input": axes, "output": axes})
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or NAMES:
        print(export(wanted))
