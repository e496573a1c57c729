"""MPS blobs with what the exporter cannot write, built from its schema's classes."""

import math
import struct

import torch
from executorch.backends.apple.mps.serialization import mps_graph_schema as schema
from executorch.backends.apple.mps.serialization.mps_graph_serialize import convert_to_flatbuffer
from executorch.backends.apple.mps.utils.mps_utils import edge_dtype_to_mps_dtype as mps_dtype
from exporting import op_names
from torch.nn import functional


class Blob:
    """Tensors are passed as ids. Every node's expected result becomes an output."""

    def __init__(self):
        self.graph = schema.MPSGraph(
            "0", [], [], [], [], [], schema.OpType.mps_graph, schema.DataSegment(0, 0)
        )
        self.inputs, self.outputs, self.data = [], [], b""

    def declare(self, tensor, size=0):
        empty = schema.Buffer(b"")
        shape = list(tensor.shape)
        self.graph.mps_values.append(
            schema.MPSTensor(
                mps_dtype(tensor.dtype), len(shape), shape, size, empty, len(self.data)
            )
        )
        return len(self.graph.mps_values) - 1

    def input(self, tensor):
        self.inputs.append(tensor)
        self.graph.input_ids.append(self.declare(tensor))
        return self.graph.input_ids[-1]

    def constant(self, tensor):
        self.graph.constant_ids.append(self.declare(tensor, tensor.nbytes))
        self.data += tensor.numpy().tobytes()
        return self.graph.constant_ids[-1]

    def node(self, op, expected, *operands, result="output_id", **fields):
        self.outputs.append(expected)
        self.graph.output_ids.append(self.declare(expected))
        fields |= {f"input{index}_id": id for index, id in enumerate(operands, 1)}
        fields[result] = self.graph.output_ids[-1]
        self.graph.mps_nodes.append(schema.MPSNode(getattr(schema, f"MPS{op}")(**fields)))

    def finish(self):
        """As `export`, and then the inputs and the outputs."""
        graph = convert_to_flatbuffer(self.graph)
        graph += bytes(-(24 + len(graph)) % 16)
        data = self.data + bytes(-len(self.data) % 16)
        header = struct.pack("<4x4sQQ", b"MP00", 24 + len(graph), len(data))
        return header + graph + data, op_names(self.graph), self.inputs, self.outputs


def fields(blob):
    x, y, i = torch.randn(3, 3) * 9, torch.randn(3, 3), torch.tensor([-7, 7, -8])
    nans, truth, two = torch.full((3,), math.nan), torch.tensor([True]), torch.tensor(2)
    x_id, i_id = blob.input(x), blob.input(i)
    # The bool leaves the constants after it at odd addresses.
    truth_id, y_id, nans_id, two_id = map(blob.constant, (truth, y, nans, two))
    for dtype in torch.int8, torch.float16, torch.bool:
        blob.node("Cast", x.to(dtype), x_id, dtype=mps_dtype(dtype))
    blob.node("Where", x, truth_id, x_id, y_id)
    blob.node("Addmm", torch.addmm(y, x, y, beta=2, alpha=3), y_id, x_id, y_id, beta=2, alpha=3)
    blob.node("Addmm", x @ y, nans_id, x_id, y_id, beta=0)
    blob.node("Div", i // 2, i_id, two_id)
    blob.node("Fmod", i % 2, i_id, two_id, rounding_mode="floor")
    blob.node("Full", torch.tensor(5), shape=[1], fill_value=5, dtype=mps_dtype(torch.float32))
    blob.node("Squeeze", truth.squeeze(), truth_id, dims=[0])
    blob.node("Unsqueeze", x[:, None], x_id, dim=-2)
    order = torch.tensor([2, 0, 1]).repeat_interleave(3)
    scattered = x.scatter(0, order.view(3, 3), y)
    blob.node("Scatter", scattered, x_id, idx_id=blob.constant(order), src_id=y_id)

    picture, weights = torch.randn(1, 4, 3, 4), torch.randn(2, 4, 2, 2)
    picture_id = blob.input(picture)
    nothing = blob.constant(torch.zeros(0, 4, 1, 1))
    blob.node("PixelShuffle", torch.zeros(0, 1, 2, 2), nothing, upscale_factor=2)
    blob.node("PixelShuffle", functional.pixel_shuffle(picture, 2), picture_id, upscale_factor=2)
    uneven = {"padding_left": 1, "padding_right": 0, "padding_top": 0, "padding_bottom": 1}
    padded = functional.pad(picture, (1, 0, 0, 1))
    ones = dict.fromkeys(["stride_x", "stride_y", "dilation_x", "dilation_y", "groups"], 1)
    convolved = functional.conv2d(padded, weights)
    blob.node("Conv2D", convolved, picture_id, blob.constant(weights), -1, **ones, **uneven)
    window = {
        f"{name}_{side}": size
        for name, size in (("kernel", 2), ("stride", 1), ("dilation", 1))
        for side in ("height", "width")
    }
    pooled = functional.avg_pool2d(padded, 2, 1)
    blob.node(
        "AvgPool2D", pooled, picture_id, result="output1_id", ceil_mode=False, **window, **uneven
    )


def int4(blob):
    """The exporter packs on a Mac's GPU, whose kernel leaves each pair's first in the low bits."""
    steps, scales = torch.randint(-8, 8, (3, 64), dtype=torch.int8), torch.rand(3, 2).half()
    weights = blob.constant(steps[:, ::2] & 15 | steps[:, 1::2] << 4)
    declared = blob.graph.mps_values[weights]
    declared.datatype, declared.dims = schema.MPSDataType.mps_data_type_int4, [3, 64]
    blob.node(
        "DequantizePerChannelGroup",
        steps * scales.repeat_interleave(32, 1),
        weights,
        scales_id=blob.input(scales),
        zero_points_id=-1,
        quant_min=-8,
        quant_max=7,
        dtype=mps_dtype(torch.int8),
        group_size=32,
        output_dtype=mps_dtype(torch.float16),
    )


# Blobs that are refused.


def wrong_shape(blob):
    blob.node("Slice", torch.zeros(2), blob.input(torch.zeros(5)), start=0, end=5)


def cycle(blob):
    blob.node("Neg", torch.zeros(2), 0)


def short_constant(blob):
    blob.node("Neg", torch.zeros(4), blob.constant(torch.zeros(4)))
    blob.graph.mps_values[0].constant_buffer_size = 15


def stray_constant(blob):
    blob.node("Neg", torch.zeros(4), blob.constant(torch.zeros(4)))
    blob.graph.mps_values[0].segment_offset = 2**64 - 4


def uneven_mask(blob):
    x = torch.zeros(3)
    mask, values = blob.input(x > 0), blob.input(x[:2])
    blob.node("IndexPut", x, blob.input(x), indices_id=[mask], values_id=values)


def float_index(blob):
    x = blob.input(torch.zeros(3))
    blob.node("IndexPut", torch.zeros(3), x, indices_id=[x], values_id=x)


def build(recipe):
    torch.manual_seed(0)
    blob = Blob()
    recipe(blob)
    return blob.finish()


RECIPES = [
    fields,
    int4,
    wrong_shape,
    cycle,
    short_constant,
    stray_constant,
    uneven_mask,
    float_index,
]
