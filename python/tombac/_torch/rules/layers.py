"""Products, convolution, normalisation and attention."""

from collections.abc import Sequence
from typing import Any

import tombac
from tombac import Tensor, linalg
from tombac._api import lib
from tombac._call import emit, ref
from tombac._errors import UnsupportedError
from tombac._ops.elementwise import cast
from tombac._ops.windows import conv_desc, convolve
from tombac._torch.rules.reductions import moments
from tombac._torch.rules.table import RULES, filled, rule, same_as

same_as("matmul linear rms_norm scaled_dot_product_attention")
RULES.update(
    {
        "mm.default": tombac.matmul,
        "bmm.default": tombac.matmul,
        "det": linalg.det,
        "inverse": linalg.inv,
        "_softmax": lambda x, dim, widen: tombac.softmax(x, dim, "float32" if widen else None),
        "_log_softmax": lambda x, dim, widen: tombac.log_softmax(
            x, dim, "float32" if widen else None
        ),
    }
)
RULES.update({f"linalg_{name}": getattr(linalg, name) for name in linalg.__all__})


@rule("addmm.default")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rule("addbmm")
def _addbmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    return _addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha)


@rule("bilinear")
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    halves = tombac.linear(a, weight.transpose(1, 2).flatten(0, 1))
    result = (halves.reshape(*a.shape[:-1], weight.shape[0], b.shape[-1]) * b[..., None, :]).sum(-1)
    return result if bias is None else result + bias


@rule("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    desc = conv_desc(
        rank,
        stride,
        padding,
        dilation,
        groups,
        transposed=transposed,
        output_padding=output_padding,
    )
    return convolve(rank, x, weight, bias, desc)


# The norms' statistics are rarely used, and cost nothing then: dead code is removed.
def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    variance, mean = moments(x, axes)
    return [mean, tombac.rsqrt(variance + eps)]


@rule("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Sequence[Tensor]:
    result = cast(tombac.layer_norm(x, shape, weight, bias, eps), x.dtype)
    return result, *_statistics(x, range(-len(shape), 0), eps)


@rule("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Sequence[Tensor]:
    statistics = _statistics(x.reshape(batch, groups, channels // groups * pixels), [2], eps)
    result = cast(tombac.group_norm(x, groups, weight, bias, eps), x.dtype)
    return result, *(value[..., 0] for value in statistics)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> Sequence[Tensor | None]:
    return cast(tombac.batch_norm(x, mean, variance, weight, bias, eps=eps), x.dtype), None, None


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Sequence[Tensor | None]:
    variance, mean = (value.flatten() for value in moments(x, [0, *range(2, x.ndim)]))
    result = _batch_norm(x, weight, bias, mean, variance, momentum, eps)[0]
    return result, mean, tombac.rsqrt(variance + eps)


@rule("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> Sequence[Any]:
    """What nn.MultiheadAttention calls when no gradients are needed."""
    q, k, v = (
        tombac.linear(x, in_weight[i * width :][:width], in_bias[i * width :][:width])
        .reshape(*x.shape[:2], heads, width // heads)
        .transpose(1, 2)
        for i, x in enumerate((query, key, value))
    )
    allowed = filled((), True, bool)
    if mask is not None:
        allowed = ~cast(mask[:, None, None] if mask_type == 1 else mask, bool)
    mixed = tombac.scaled_dot_product_attention(q, k, v, None if mask is None else allowed)
    result = tombac.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    weights = tombac.softmax(tombac.where(allowed, scores, float("-inf")), -1)
    return result, weights.mean(1) if average_weights else weights


@rule("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """What nn.TransformerEncoderLayer calls when no gradients are needed."""
    projections, (use_gelu, norm_first, eps), (mask, mask_type) = rest[:4], rest[4:7], rest[15:]
    norms, inner, outer = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]

    def attend(y: Tensor) -> Any:
        arguments: Any = y, y, y, width, heads, *projections, mask, False, False, mask_type
        return _multi_head_attention(*arguments)[0]

    def feed_forward(y: Tensor) -> Any:
        hidden = tombac.linear(y, *inner)
        return tombac.linear(tombac.gelu(hidden) if use_gelu else tombac.relu(hidden), *outer)

    for branch, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + branch(tombac.layer_norm(x, [width], weight, bias, eps))
        else:
            x = tombac.layer_norm(x + branch(x), [width], weight, bias, eps)
    return x


@rule("_grouped_mm transformers.grouped_mm_fallback.default")
def _grouped_matmul(
    x: Tensor, weights: Tensor, ends: Tensor | None, bias: Tensor | None = None, dtype: Any = None
) -> Tensor:
    """A mixture of experts."""
    if (x.ndim, weights.ndim) != (2, 3) or ends is None or bias is not None:
        raise UnsupportedError("it is not rows by groups, without a bias")
    return emit(lib.tb_grouped_matmul, ref(x), ref(weights), ref(ends))
