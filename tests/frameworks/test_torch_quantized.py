"""Quantized programs from PyTorch and torchao, exported and through the ExecuTorch delegate."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from compare import relative_error
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from test_executorch import Function, load, lower, outline
from torch import nn
from torchao import quantization as ao
from torchao.quantization.pt2e import quantize_pt2e

import tombac

pytestmark = pytest.mark.many_kernels
GROUPS = ao.PerGroup(32)
# With the product that each must become, and the bits that a weight may then take.
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), "block_matmul", 9),
    "int8 in groups": (ao.Int8WeightOnlyConfig(granularity=GROUPS), "block_matmul", 10),
    "int4": (
        ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=GROUPS),
        "block_matmul",
        6,
    ),
    "fp8": (ao.Float8WeightOnlyConfig(), "block_matmul", 9),
    "int8 by int8": (ao.Int8DynamicActivationInt8WeightConfig(), "result i32", 9),
    "int8 by int4": (
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
        "block_matmul",
        6,
    ),
}


def quantized_layer(config):
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Linear(512, 256)).eval().requires_grad_(False)
    ao.quantize_(layer, config)
    return layer, torch.randn(5, 512)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x in ("int4", "fp8") else pytest.mark.full) for x in CONFIGS],
)
def test_torchao(name, device, tmp_path):
    config, product, bits = CONFIGS[name]
    layer, x = quantized_layer(config)
    rows = ({0: torch.export.Dim.DYNAMIC},)
    model = tombac.compile(torch.export.export(layer, (x,), dynamic_shapes=rows), device)
    assert relative_error(model(x.numpy())[0], layer(x)) < 1e-5
    assert product in model.describe()
    assert model.stats()["weight_bytes"] < 512 * 256 * bits / 8
    model.save(path := tmp_path / "layer.tombac")
    assert path.stat().st_size < 512 * 256 * 1.3
    assert relative_error(tombac.compile(path, device)(x[:3].numpy())[0], layer(x[:3])) < 1e-5


@pytest.mark.full
def test_torchao_in_the_delegate(device):
    layer, x = quantized_layer(CONFIGS["int8 by int4"][0])
    program = lower(layer, (x,))
    assert outline(program) == (["TombacBackend"], set())
    assert relative_error(load(program, device)(x)[0], layer(x)) < 1e-5


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_network_from_pt2e(dynamic, device):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(256, 9),
    )
    x = torch.randn(2, 3, 8, 8)
    config = xnnpack_quantizer.get_symmetric_quantization_config(True, is_dynamic=dynamic)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    module = torch.export.export(nn.Sequential(*layers).eval(), (x,)).module()
    module = quantize_pt2e.prepare_pt2e(module, quantizer)
    module(x)
    module = quantize_pt2e.convert_pt2e(module)
    module.eval = lambda: module
    model, program = tombac.compile(torch.export.export(module, (x,)), device), lower(module, (x,))
    # A sum that lies beside a tie may round the other way, by one step of 255.
    for y in model(x.numpy())[0], load(program, device)(x)[0]:
        assert relative_error(y, module(x).detach()) < 1 / 127
    assert "result i32" in model.describe()
    assert [op.name for op in program.executorch_program.execution_plan[0].operators] == []


def other_ops(x, steps, rows):
    ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
    scales, zeros = x[:, :2].abs() / 9 + 0.01, steps[:, :2].long() // 9
    for choose in ops.choose_qparams, ops.choose_qparams_symmetric:
        yield from choose.tensor(x, -128, 127, 1e-6, torch.int8)
    yield from ops.choose_qparams_per_token_asymmetric(x, torch.int8)
    yield ops.quantize_per_token(x, scales[:, :1], zeros[:, :1], *limits)
    yield ops.dequantize_per_token(steps, scales[:, :1], zeros[:, :1], *limits, torch.float32)
    yield ops.quantize_per_channel_group(x, scales, zeros, *limits, 16)
    yield ops.dequantize_per_channel_group(steps, scales, zeros, *limits, 16, torch.float32)
    yield ops.embedding_byte(steps, scales, None, -128, 127, rows)
    yield ops.embedding_4bit(steps.to(torch.uint8), scales, None, -8, 7, rows)
    yield ops.embedding_2bit(steps.to(torch.uint8), scales, None, -2, 1, rows)
    for mapping in "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC":
        yield from torch.ops.torchao.choose_qparams_affine(x, mapping, [2, 16], torch.int8)
    yield torch.ops.torchao.quantize_affine(x, [2, 16], scales[:2], zeros[:2], torch.int8, -8, 7)
    yield torch.ops.torchao.dequantize_affine(steps, [2, 16], scales[:2], zeros[:2], torch.int8)
    yield torch.ops.aten._weight_int8pack_mm(x, steps, scales[:, 0].contiguous())
    small = torch.ops.torchao.quantize_affine_float8_non_decomposed(x, scales[:, :1])
    yield torch.ops.torchao.dequantize_affine_float8_non_decomposed(small, scales)
    yield torch._scaled_mm(small, small.T, scales[0, 0], scales[0, 1], out_dtype=torch.float32)


def test_other_ops(device):
    torch.manual_seed(0)
    inputs = torch.randn(4, 32), torch.randint(-128, 128, (4, 32)).char(), torch.tensor([3, 0, 3])
    exported = torch.export.export(Function(lambda *x: [*other_ops(*x)]), inputs)
    results = tombac.compile(exported, device)(*(x.numpy() for x in inputs))
    for index, (y, right) in enumerate(zip(results, other_ops(*inputs), strict=True)):
        torch.testing.assert_close(
            torch.tensor(y), right, rtol=1e-5, atol=1e-5, msg=lambda m, i=index: f"{i}: {m}"
        )
