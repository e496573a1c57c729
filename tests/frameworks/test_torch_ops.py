"""ATen ops against eager PyTorch on the CPU. Each family is one graph, to keep compiling short."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torchvision
from torch.nn import functional as F

import tombac
from tombac._torch import fx
from tombac._torch.rules import RULES

aten = torch.ops.aten
torch.manual_seed(0)
X, Y = torch.randn(2, 3, 4, 5)
IMAGE = torch.randn(2, 4, 7, 6)
COUNTS = torch.randint(-9, 10, (3, 4, 5))
INDEX = torch.tensor([[2, 0, 1], [1, 2, 0]])
INPUTS = X, Y, IMAGE, COUNTS, INDEX


def unary(x, y, image, n, index):
    small = x.abs() / 5 + 0.01
    names = "neg abs sign floor ceil round trunc exp expm1 sin cos tan atan sinh cosh tanh asinh"
    yield torch.stack([getattr(torch, name)(x) for name in (names + " erf sigmoid exp2").split()])
    names = "reciprocal sqrt rsqrt log log1p log2 log10 asin acos atanh"
    yield torch.stack(
        [getattr(torch, name)(small) for name in names.split()] + [(small + 1).acosh()]
    )
    names = "relu relu6 silu gelu hardsigmoid hardswish hardtanh elu selu leaky_relu softplus mish"
    yield torch.stack(
        [getattr(F, name)(x * 3) for name in names.split()] + [F.gelu(x, approximate="tanh")]
    )
    yield torch.stack([x.log().isnan(), (1 / x.relu()).isinf(), x.relu().logical_not(), ~(x > 0)])
    yield torch.stack([(x * 5).long(), ~n, n.clamp(-2, 3), n.to(torch.uint8).long()])
    yield from (x.half(), x.round(decimals=2), (x * 500).round(decimals=-2))
    yield x.bfloat16().float() + n.sqrt().nan_to_num()


def binary(x, y, image, n, index):
    m = n.abs() + 1
    floats = [
        x.add(y, alpha=2),
        x.sub(1, alpha=3),
        1 - x,
        x * n,
        n / m,
        x.fmod(y),
        x % y,
        x.atan2(y),
    ]
    floats += [
        x**2,
        2**x,
        x.abs() ** y,
        x.minimum(y),
        x.maximum(y),
        x.clamp(y, y + 1),
        x.lerp(y, 0.3),
    ]
    floats += [torch.where(n > 0, x, 0.5), x.masked_fill(n > 0, -torch.inf), torch.addcmul(x, x, y)]
    yield torch.stack(floats)
    yield torch.stack(
        [n // m, n.div(-m, rounding_mode="trunc"), n % 4, n & m, n | 2, n ^ m, m << 2, n >> 1]
    )
    yield torch.stack(
        [x < y, x <= 0, n == m - 1, n != 0, x > n, n >= 1, x.logical_xor(n), n.logical_and(x)]
    )


def factories(x, y, image, n, index):
    yield x + torch.arange(5, device=x.device) + torch.arange(1, -0.2, -0.25, device=x.device)
    yield torch.zeros_like(n) + x.new_ones(5) + torch.full_like(x, 2.5) + x.new_tensor([3.0])
    yield torch.eye(4, 5, device=x.device) + torch.linspace(0, 1, 5, device=x.device)
    yield x.tril() + x.triu(1) * 2 + F.dropout(y, training=False)
    for window in torch.hann_window, torch.hamming_window, torch.blackman_window:
        yield torch.cat([window(*form, device=x.device) for form in ([6], [7, False], [1])])
    for window in torch.bartlett_window, torch.kaiser_window:
        yield torch.cat([window(*form, device=x.device) for form in ([6], [7, False], [1])])
    yield torch.cat([f(5, 0.3, device=x.device) for f in (torch.fft.fftfreq, torch.fft.rfftfreq)])
    yield F.one_hot(index, 4)


def shapes(x, y, image, n, index):
    yield from (x.permute(2, 0, 1).reshape(5, -1), x[1, None, :, 1::2].expand(2, -1, -1), x.mT)
    yield from (
        *x.split([2, 3], -1),
        x.flip(0, 2),
        x.roll((1, -2), (1, 2)),
        x.roll(7),
        x.repeat(2, 1, 2, 1),
    )
    yield from (x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0), x.unfold(2, 2, 2), x[:, :0])
    yield torch.cat([x, n, x.new_empty(0)], 1)
    yield (x.mT + 1)[1:].as_strided((3, 2), (7, 2))
    yield torch.stack(
        [F.pad(image, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")]
    )
    yield F.pad(x, (-1, 2), value=3)
    yield F.pixel_shuffle(image, 2)
    yield x.repeat_interleave(2, 1)
    yield x.repeat_interleave(index[0], 0, output_size=3)
    z = x.clone()
    z[1], z[:, 1:3], z[..., ::2] = y[0], 7, y[..., 1:4]
    yield z
    yield from ((x[0] + 1).fill_diagonal_(7), (x[0].T + 1).fill_diagonal_(7))


def indexing(x, y, image, n, index):
    yield from (x[index], x[:, index, -index], x[index, :, index[0]], x.index_select(2, index[1]))
    yield from (x[0].gather(1, index), F.embedding(index, x[0]), x.masked_scatter(n > 0, y))
    yield from (
        x[0].scatter(1, index, y[0]),
        x[0].scatter(1, index, 2),
        x[0].scatter_add(0, index, y[0]),
    )
    for reduce in "mean", "amax", "prod":
        yield x[0].scatter_reduce(1, index // 2, y[0], reduce, include_self=reduce == "prod")
    yield x[0].scatter(1, index // 2, 3, reduce="multiply")
    yield x.index_reduce(-2, index[0] // 2, y[:, :3], "amin", include_self=False)
    yield from (x.index_add(1, index[0], y[:, :3], alpha=2), x.index_copy(-1, index[1], y[..., :3]))
    for reduction in "none", "mean", "sum":
        yield F.nll_loss(x[0, :2], index[:, 0], y[0, 0].abs(), ignore_index=2, reduction=reduction)
        yield F.nll_loss(x[0, 0], index[0, 0], reduction=reduction)
        yield F.cross_entropy(image[..., 0, :3], index, reduction=reduction)
    yield x.index_put((index, index), y[0, 0], accumulate=True)
    z = x.clone()
    z[:, index[0]] = y[:, :3]
    z[n > 3] = 9
    z[index[0], :, index[1]] = y[0, :, 0]
    yield z
    yield from (*x.sort(1, descending=True), *n.sort(stable=True), *x.topk(2), *x.topk(1, 0, False))
    yield F.embedding_bag(index.flatten(), x[0], index[0].sort()[0] * 2, mode="mean", padding_idx=1)


def reductions(x, y, image, n, index):
    yield from (
        x.sum(),
        n.sum((0, 2)),
        x.mean(-1, True),
        x.prod(1),
        x.amax((1, 2)),
        x.min(),
        *x.max(1),
    )
    yield from (
        x.argmin(),
        (n > 8).any(1),
        (n > -9).all(),
        n.cumsum(1),
        x.sum(1, dtype=torch.int32),
    )
    yield from (x.var(1), *torch.std_mean(x, (0, 2), correction=0), x.norm(dim=1), x.logsumexp(0))
    yield from (
        x.softmax(1),
        x.log_softmax(-1),
        F.normalize(x),
        torch.cdist(x, y),
        F.pdist(x[0], 1),
        x.dist(y, 3),
        (n > -9)._is_all_true(),
    )


def layers(x, y, image, n, index):
    vector, weight = y[0, :, 0], image[:, :, :3, :2]
    yield from (x @ y.mT, F.linear(x, y[0], vector), torch.einsum("abc,dbc->ad", x, y))
    yield torch.addmm(vector, x[0], y[0].T, beta=0.5, alpha=2)
    yield from (
        torch.addbmm(vector, x, y.mT, beta=2),
        F.bilinear(x[0], y[0, :, :4], x.mT, y[0, 0, :3]),
    )
    yield F.conv2d(image, weight[:, :2], vector[:2], (2, 1), (1, 0), (1, 2), 2)
    yield F.conv1d(x, weight[:, :, 0], padding="same")
    yield F.conv_transpose2d(image[:, :2], weight, vector, 2, 1, (1, 0))
    yield F.conv3d(image[:, None], weight[:, None, :2])
    yield from (F.layer_norm(x, (4, 5), y[0], y[1]), F.rms_norm(x, (5,), y[0, 0]))
    yield from (F.group_norm(image, 2, vector, vector), F.instance_norm(image, weight=vector))
    yield F.batch_norm(image, vector, vector.abs(), vector, vector)
    yield from aten.native_layer_norm(x, [5], None, None, 1e-5)
    yield F.scaled_dot_product_attention(x, y, y, is_causal=True)
    yield F.scaled_dot_product_attention(x, y, y, n[..., :4] > -7, scale=0.3)
    yield F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], enable_gqa=True)


def resampling(x, y, image, n, index):
    yield from (F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.max_pool1d(x, 2))
    yield from F.max_pool2d(image, (3, 2), 1, 1, (1, 2), return_indices=True)
    yield from F.adaptive_max_pool2d(image, (3, 4), return_indices=True)
    yield from F.max_pool3d(image, 2, return_indices=True)
    yield from (
        F.avg_pool2d(image, 3, 2, 1, True, False),
        F.avg_pool3d(image, 2, divisor_override=3),
    )
    yield from (F.adaptive_avg_pool2d(image, size) for size in (1, (7, 3), (3, 4), (9, 6)))
    yield from (F.interpolate(image, scale_factor=s) for s in (2, 1.7))
    yield F.interpolate(image, (4, 11), mode="nearest-exact")
    yield F.interpolate(image, scale_factor=(1.7, 0.6), mode="bilinear")
    yield F.interpolate(image, (12, 4), mode="bilinear", align_corners=True)
    yield F.interpolate(image, (5, 8), mode="bicubic")
    yield F.grid_sample(image, x[:2, :, :4].reshape(2, 4, 2, 2), align_corners=False)
    yield F.fold(F.unfold(image, 2), (7, 6), 2)


def ordering(x, y, image, n, index):
    holes = x.masked_fill(n > 7, torch.nan)
    yield from (*x.kthvalue(2, 1), *x.median(1, True), x.median(), holes.median(2)[0].isnan())
    yield from (*n.cummax(1), *x.cummin(-1), holes.cummax(2)[1], holes.fmax(y), y.fmin(holes))
    yield torch.searchsorted(n.sort()[0], n, right=True)
    yield torch.searchsorted(x[0, 0].sort()[0], y, out_int32=True)
    yield from (*n.mode(1), *n.mode(-1, True), torch.bucketize(y, x[0, 0].sort()[0]))
    yield torch.searchsorted(x, y, side="right", sorter=x.argsort())
    yield from (x.histc(5, -1, 1), x.hypot(y * 1e30), x.diagonal_scatter(y[0].T[:, :3], 0, 0, 1))
    yield torch.tril_indices(3, 4, 1, device=x.device)
    yield torch.triu_indices(4, 3, device=x.device)
    one, zero = x[0, 0, 0], index[0, 1]
    yield from (one.gather(0, zero), x[0, 0].gather(0, zero), one.index_select(0, zero[None]))
    yield from (one.scatter(0, zero, 2.0), one.scatter_add(0, zero, one))


def complex_numbers(x, y, image, n, index):
    z, w = torch.complex(x, y), torch.polar(y.abs() + 1, x)
    results = [z * w, z / w, x / w, z / 2j, 1j * x + w, z - 2, x * z.conj(), (z * 0.5).exp(), -z]
    results += [torch.where(n > 0, z, 1j), z.flip(1), x.to(torch.cfloat), z.roll(1, 2)]
    yield torch.view_as_real(torch.stack(results))
    yield from (z.abs(), z.angle(), z.conj().imag, (z @ w.mT).real, z.sum(1).imag)
    yield torch.view_as_complex(image.reshape(-1, 2)).chunk(2)[1].imag
    spectra = [
        torch.fft.rfft(x),
        torch.fft.fft(x, 6, 1, "ortho"),
        torch.fft.rfft2(image),
        torch.fft.ifftn(z),
        torch.stft(image.flatten(), 16, window=x.flatten()[:16], return_complex=True),
    ]
    yield from map(torch.view_as_real, spectra)
    yield from (torch.fft.irfft(z), torch.fft.irfft(z, 7, 1), torch.fft.irfft2(z, norm="ortho"))


def regions(x, y, index):
    """Some reach beyond the picture."""
    corners = x[0, :3, :2] * 6 + 4
    return torch.cat([index[0, :, None] % 2, corners, corners + y[0, :3, :2].abs() * 9], 1)


def vision(x, y, image, n, index):
    for mode, size, corners in ("bilinear", (3, 9), False), ("bicubic", (4, 2), True):
        yield F.interpolate(image, size, mode=mode, align_corners=corners, antialias=True)
    yield F.interpolate(image, scale_factor=0.6, mode="bicubic", antialias=True)
    yield aten.upsample_bilinear2d(image, [5, 9], False)
    for aligned in False, True:
        yield torchvision.ops.roi_align(image, regions(x, y, index), (2, 3), 0.5, 2, aligned)


def sampling(x, y, image, n, index):
    grid = x.reshape(2, 1, 2, 5, 3)
    for mode, border in ("bilinear", "zeros"), ("nearest", "border"), ("bilinear", "reflection"):
        for corners in False, True:
            yield F.grid_sample(image.reshape(2, 2, 2, 7, 6), grid, mode, border, corners)
    offsets = torch.cat([image, image.flip(1), -image], 1)[:, :, :4, :4]
    weight, window = x.reshape(10, 2, 3, 1), ((2, 2), (2, 1), (2, 1))
    yield torchvision.ops.deform_conv2d(image, offsets, weight, None, *window)
    bias, mask = y.flatten()[:10], offsets[:, :6].sigmoid()
    yield torchvision.ops.deform_conv2d(image, offsets[:, 6:], weight, bias, *window, mask[:, :3])


def matrices(x, y, image, n, index):
    a = (x[..., :4] / 4 + 2 * torch.eye(4, device=x.device)).roll(1, 1)  # needs its pivots
    yield from (a.inverse(), torch.linalg.inv(a[0]), a.det(), torch.linalg.det(a * (a > 9)))
    yield from (torch.linalg.solve(a, b) for b in (y, y[0], y[..., 0], y[0, :, 0]))
    yield torch.linalg.solve(a, y.mT, left=False)
    yield torch.linalg.solve_triangular(a.roll(-1, 1), y, upper=True)
    yield torch.linalg.solve_triangular(a, y.mT, upper=False, left=False, unitriangular=True)


def quantized(x, y, image, n, index):
    ops, scales, zeros = torch.ops.quantized_decomposed, y[0, :, 0].abs() / 9 + 0.01, n[0, :, 0]
    limits = -128, 127, torch.int8
    steps = ops.quantize_per_tensor(x, 0.013, 5, *limits)
    yield from (steps, ops.dequantize_per_tensor(steps, 0.013, 5, *limits))
    steps = ops.quantize_per_channel(x, scales, zeros, 1, *limits)
    yield from (steps, ops.dequantize_per_channel(steps, scales, zeros, 1, *limits))


def sized_by_data(x, y, image, n, index):
    frames = torch.complex(x, y).permute(0, 2, 1)
    yield torch.istft(frames, 8, window=torch.hamming_window(8))
    yield from (*n.unique(return_inverse=True, return_counts=True), x.masked_select(n[0] > 0))
    corners = x.reshape(-1, 2)
    boxes = torch.cat([corners, corners + 1 + y.reshape(-1, 2).abs()], 1)
    yield torchvision.ops.nms(boxes, y.flatten()[:30], 0.3)
    yield from (n.nonzero(), x[n > 0], x[:, n[0] > 0].sum(1), x.repeat_interleave(index[0], 0))
    yield from (n.flatten().abs().bincount(), index[0].bincount(x[0, 0, :3], minlength=5))
    yield from (n > 0).long().unique_consecutive(return_inverse=True, return_counts=True)
    yield torchvision.ops.roi_align(image, regions(x, y, index), (2, 3), 0.7)
    yield torchvision.ops.roi_pool(image, regions(x, y, index), (2, 3), 0.7)


def control(x, y, image, n, index):
    y = y + 1  # PyTorch takes no operands that share their storage

    def inner(x):
        return torch.cond(x[0, 0, 0] > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    yield torch.cond(n.sum() > 0, lambda x: x * y, inner, (x,))
    yield from torch.while_loop(
        lambda i, z: i < index[0, 0], lambda i, z: (i + 1, z * y), (index.new_zeros(()) - 1, x)
    )


class Family(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, *inputs):
        return tuple(self.cases(*inputs))


def check(results, expected):
    for number, (result, value) in enumerate(zip(results, expected, strict=True)):
        torch.testing.assert_close(result.cpu(), value, msg=f"result {number}: {{}}".format)


@pytest.mark.many_kernels
@pytest.mark.parametrize(
    "cases",
    [unary, binary, factories, shapes, indexing, reductions, layers, resampling]
    + [ordering, complex_numbers, vision, sampling, matrices],
)
def test_compile(cases, compile_, home):
    check(compile_(Family(cases))(*(x.to(home) for x in INPUTS)), cases(*INPUTS))


@pytest.mark.many_kernels
@pytest.mark.parametrize("cases", [shapes, layers, quantized, sized_by_data, matrices, control])
def test_export(cases, device):
    model = tombac.compile(torch.export.export(Family(cases), INPUTS), device)
    for inputs in INPUTS, (Y, X, IMAGE, -COUNTS, INDEX.flip(0)):
        check([torch.from_dlpack(x.to("cpu")) for x in model(*inputs)], cases(*inputs))


def test_core_aten_is_covered():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    parts = [name.removeprefix("aten::").partition(".") for name in names]
    ops = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    core = [op for op in ops if torch.Tag.core in op.tags and not op._schema.is_mutable]
    missing = {
        op.overloadpacket.__name__
        for op in core
        if fx.rule_name(op) not in RULES and op not in fx.decompositions()
    }
    for_training = {name for name in missing if "backward" in name}
    of_storage = {"sym_stride", "sym_storage_offset", "sym_is_contiguous"}
    assert missing - for_training - of_storage == {"rand", "randn", "randperm"}
