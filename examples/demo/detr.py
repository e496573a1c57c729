"""Writes the detector DETR as an ONNX file, from its published weights.

Its inputs are a normalised "image" of any size, and the "positions" of that image's features. It
gives the "boxes", "scores" and "labels" of the objects that it is sure of, however many they are.
"""

from pathlib import Path

import numpy as np
from network import Array, Network, tensor
from onnx import TensorProto

WIDTH, HEADS, LAYERS = 256, 8, 6
STRIDE = 32  # pixels from one feature to the next
LEAST_SCORE = 0.9


def positions(height: int, width: int) -> Array:
    """Sines and cosines of each feature's row and column, for an image of this size."""
    rows, columns = -(-height // STRIDE), -(-width // STRIDE)
    turns = (np.indices([rows, columns]).reshape(2, -1).T + 1) / [rows, columns]
    angles = 2 * np.pi * turns[..., None] / 10000 ** np.linspace(0, 1, WIDTH // 4, endpoint=False)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, WIDTH).astype(np.float32)


class Detr(Network):
    """A `layer` is the start of its weights' names."""

    def __init__(self, published: dict[str, Array]) -> None:
        super().__init__()
        self.published = published

    def parameters(self, layer: str, parts: str = "weight bias") -> list[Array]:
        return [self.published[f"{layer}.{part}"] for part in parts.split()]

    def normalised_conv(self, x: str, conv: str, norm: str, stride: int = 1) -> str:
        resnet = "model.backbone.conv_encoder.model"
        statistics = self.parameters(f"{resnet}.{norm}", "weight bias running_mean running_var")
        return self.conv(x, self.published[f"{resnet}.{conv}.weight"], statistics, stride)

    def backbone(self, x: str) -> str:
        """A ResNet-50, whose last features become rows."""
        x = self.node("Relu", self.normalised_conv(x, "conv1", "bn1", 2))
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate((3, 4, 6, 3), 1):
            for index in range(depth):
                block, stride, y = f"layer{stage}.{index}", 2 if stage > 1 and not index else 1, x
                for i, step in enumerate((1, stride, 1), 1):
                    y = self.normalised_conv(y, f"{block}.conv{i}", f"{block}.bn{i}", step)
                    y = self.node("Relu", y) if i < 3 else y
                if not index:
                    shortcut = f"{block}.downsample"
                    x = self.normalised_conv(x, f"{shortcut}.0", f"{shortcut}.1", stride)
                x = self.node("Relu", self.node("Add", x, y))
        x = self.node("Conv", x, *self.parameters("model.input_projection"))
        return self.node("Transpose", self.node("Flatten", x, axis=2))

    def linear(self, x: str, layer: str) -> str:
        return self.node("Gemm", x, *self.parameters(layer), transB=1)

    def add_and_norm(self, x: str, y: str, layer: str) -> str:
        return self.node("LayerNormalization", self.node("Add", x, y), *self.parameters(layer))

    def attend(self, x: str, x_places: str, source: str, source_places: str, layer: str) -> str:
        """Queries and keys know their places, and values do not."""

        def heads(rows: str, role: str, order: list[int]) -> str:
            projected = self.linear(rows, f"{layer}.{role}_proj")
            split = self.node("Reshape", projected, np.array([0, HEADS, -1]))
            return self.node("Transpose", split, perm=order)

        queries = heads(self.node("Add", x, x_places), "q", [1, 0, 2])
        keys = heads(self.node("Add", source, source_places), "k", [1, 2, 0])
        scale = np.array((WIDTH / HEADS) ** -0.5, np.float32)
        shares = self.node("Softmax", self.node("Mul", self.node("MatMul", queries, keys), scale))
        y = self.node("MatMul", shares, heads(source, "v", [1, 0, 2]))
        y = self.node("Flatten", self.node("Transpose", y, perm=[1, 0, 2]))
        return self.add_and_norm(x, self.linear(y, f"{layer}.out_proj"), f"{layer}_layer_norm")

    def feed_forward(self, x: str, layer: str) -> str:
        y = self.linear(self.node("Relu", self.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
        return self.add_and_norm(x, y, f"{layer}.final_layer_norm")

    def transformer(self, features: str) -> str:
        """Gives a row for each of the model's guesses at an object."""
        for layer in (f"model.encoder.layers.{i}" for i in range(LAYERS)):
            x = self.attend(features, "positions", features, "positions", f"{layer}.self_attn")
            features = self.feed_forward(x, layer)
        guesses = self.published["model.query_position_embeddings.weight"]
        x, places = (self.node("Identity", rows) for rows in (np.zeros_like(guesses), guesses))
        for layer in (f"model.decoder.layers.{i}" for i in range(LAYERS)):
            x = self.attend(x, places, x, places, f"{layer}.self_attn")
            x = self.attend(x, places, features, "positions", f"{layer}.encoder_attn")
            x = self.feed_forward(x, layer)
        return self.node("LayerNormalization", x, *self.parameters("model.decoder.layernorm"))


def write_detr(path: Path, published: dict[str, Array]) -> None:
    """A box is its centre and its size, in parts of the image's width and height."""
    net = Detr(published)
    x = boxes = net.transformer(net.backbone("image"))
    for i, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        boxes = net.node(activation, net.linear(boxes, f"bbox_predictor.layers.{i}"))
    # The last class means that there is no object.
    chances = net.node("Softmax", net.linear(x, "class_labels_classifier"))
    chances = net.node("Slice", chances, np.array([0]), np.array([-1]), np.array([1]))
    scores = net.node("ReduceMax", chances, axes=[1], keepdims=0)
    labels = net.node("ArgMax", chances, axis=1, keepdims=0)
    sure = net.node("Greater", scores, np.array(LEAST_SCORE, np.float32))
    for name, guesses in {"boxes": boxes, "scores": scores, "labels": labels}.items():
        net.node("Compress", guesses, sure, axis=0)
        net.name_result(name)
    inputs = [tensor("image", 1, 3, "height", "width"), tensor("positions", "features", WIDTH)]
    outputs = [tensor("boxes", "objects", 4), tensor("scores", "objects")]
    net.write(path, inputs, [*outputs, tensor("labels", "objects", dtype=TensorProto.INT64)])
