"""The networks that must run whole, from PyTorch and from ONNX.

`build(name)` gives a module that returns one tensor, and its inputs. The transformers have their
published weights, or seeded ones with TOMBAC_TEST_OFFLINE=1.
"""

import os

import torch
import torchvision
from models import build as build_classifier
from models import enliven
from torch import nn

CLASSIFIERS = ["resnet50", "resnext50_32x4d", "mobilenet_v2", "mobilenet_v3_large"]
CLASSIFIERS += ["efficientnet_b0", "convnext_tiny", "vit_b_16", "swin_t"]
VISION = [*CLASSIFIERS, "deeplabv3_resnet50", "unet"]
PUBLISHED = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "whisper_encoder": "openai/whisper-tiny",
    "detr": "facebook/detr-resnet-50",
}


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()
        pairs = list(zip(widths, widths[1:], strict=False))
        self.down = nn.ModuleList(self.block(*pair) for pair in [(3, widths[0]), *pairs])
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, thin, 2, 2) for thin, wide in pairs[::-1])
        self.merge = nn.ModuleList(self.block(wide, thin) for thin, wide in pairs[::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs, outputs):
        layer = torchvision.ops.Conv2dNormActivation
        return nn.Sequential(layer(inputs, outputs), layer(outputs, outputs))

    def forward(self, x):
        skips = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


class Pick(nn.Module):
    """Calls a model with named inputs, and joins some of its outputs."""

    def __init__(self, model, inputs, outputs, **fixed):
        super().__init__()
        self.model, self.inputs, self.outputs, self.fixed = model, inputs, outputs, fixed

    def forward(self, *values):
        results = self.model(**dict(zip(self.inputs, values, strict=True)), **self.fixed)
        return torch.cat([results[name] for name in self.outputs], -1)


def transformer(name):
    import transformers as t

    def load(kind, config):
        if os.environ.get("TOMBAC_TEST_OFFLINE") == "1":
            return kind(config())
        return kind.from_pretrained(PUBLISHED[name])

    tokens = torch.randint(1000, 20000, (2, 24))
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    text = ["input_ids", "attention_mask"]
    if name == "minilm":
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        model = load(t.BertModel, lambda: t.BertConfig(**sizes))
        return Pick(model, text, ["last_hidden_state"]), (tokens, mask)
    if name == "distilgpt2":
        model = load(t.GPT2LMHeadModel, lambda: t.GPT2Config(n_layer=6))
        return Pick(model, text, ["logits"], use_cache=False), (tokens, mask)
    if name == "whisper_encoder":
        model = load(t.WhisperModel, t.WhisperConfig).encoder
        return Pick(model, ["input_features"], ["last_hidden_state"]), (torch.randn(1, 80, 3000),)
    backbone = t.ResNetConfig(out_features=["stage4"])
    model = load(t.DetrForObjectDetection, lambda: t.DetrConfig(backbone_config=backbone))
    return Pick(model, ["pixel_values"], ["logits", "pred_boxes"]), (torch.randn(1, 3, 224, 288),)


def build(name):
    torch.manual_seed(0)
    if name in PUBLISHED:
        model, inputs = transformer(name)
        return model.eval(), inputs
    if name in CLASSIFIERS:
        return build_classifier(name), (torch.randn(1, 3, 224, 224),)
    if name == "unet":
        model = UNet()
    else:
        segmenter = torchvision.models.get_model(name, weights=None, weights_backbone=None)
        model = Pick(segmenter, ["x"], ["out"])
    return enliven(model, torch.randn(4, 3, 96, 128)), (torch.randn(1, 3, 96, 128),)


def conv_block():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
