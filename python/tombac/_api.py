"""The C API as ctypes sees it. Every call through `lib` releases the GIL."""

import ctypes
import operator
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from tombac import _bridge

_TYPES: dict[str, Any] = {
    "-": None,
    "b": c_bool,
    "i": c_int,  # also statuses, enums and values
    "q": c_int64,
    "u": c_uint64,
    "z": c_size_t,
    "d": c_double,
    "s": c_char_p,
    "p": c_void_p,
    "Q": POINTER(c_int64),
}

# The result, then the arguments, in the letters above.
SIGNATURES = {
    "tb_version": "s ",
    "tb_last_error": "s ",
    "tb_text_free": "- p",
    "tb_device_count": "i ",
    "tb_device_list": "i ip",
    "tb_device_open": "i sp",
    "tb_device_is_available": "b s",
    "tb_device_get_info": "i pp",
    "tb_device_driver_at_least": "b pii",
    "tb_memory_get_stats": "i pp",
    "tb_memory_empty_cache": "i p",
    "tb_memory_set_limits": "i puu",
    "tb_stream_create": "i pp",
    "tb_stream_wrap": "i ppp",
    "tb_stream_native": "p p",
    "tb_stream_synchronize": "i p",
    "tb_stream_check": "i p",
    "tb_stream_wait": "i pp",
    "tb_stream_free": "- p",
    "tb_event_create": "i pp",
    "tb_event_record": "i pp",
    "tb_event_query": "i pp",
    "tb_event_synchronize": "i p",
    "tb_event_elapsed": "i ppp",
    "tb_event_free": "- p",
    "tb_tensor_create_from": "i pp",
    "tb_tensor_free": "- p",
    "tb_tensor_data": "p p",
    "tb_tensor_host_data": "p p",
    "tb_tensor_read": "i ppzp",
    "tb_tensor_write": "i ppzp",
    "tb_tensor_read_image": "i ppp",
    "tb_tensor_write_image": "i ppp",
    "tb_graph_create": "p ",
    "tb_graph_free": "- p",
    "tb_graph_status": "i p",
    "tb_graph_label": "- ps",
    "tb_input": "i psiip",
    "tb_output": "- psi",
    "tb_constant": "i piipp",
    "tb_constant_borrow": "i piipp",
    "tb_bool": "i pb",
    "tb_int": "i pq",
    "tb_float": "i pd",
    "tb_value_dtype": "i pi",
    "tb_value_rank": "i pi",
    "tb_value_shape": "Q pi",
    "tb_value_fetch": "p pi",
    "tb_call_begin": "p p",
    "tb_use": "i pp",
    "tb_call_end": "i pip",
    "tb_call_get_stats": "i p",
    "tb_unary": "i pii",
    "tb_binary": "i piii",
    "tb_add": "i piii",
    "tb_sub": "i piii",
    "tb_where": "i piii",
    "tb_clamp": "i piii",
    "tb_cast": "i pii",
    "tb_arange": "i pq",
    "tb_reshape": "i piip",
    "tb_permute": "i piip",
    "tb_expand": "i piip",
    "tb_slice": "i piiqqq",
    "tb_as_strided": "i piippq",
    "tb_concat": "i pipi",
    "tb_pad": "i pippii",
    "tb_repeat": "i piip",
    "tb_repeat_interleave": "i piiiq",
    "tb_take": "i piii",
    "tb_gather": "i piii",
    "tb_scatter": "i piiiii",
    "tb_argsort": "i piib",
    "tb_reduce": "i piiipb",
    "tb_scan": "i piii",
    "tb_softmax": "i pii",
    "tb_log_softmax": "i pii",
    "tb_layer_norm": "i piiiid",
    "tb_rms_norm": "i piiid",
    "tb_batch_norm": "i piiiiid",
    "tb_group_norm": "i piqiid",
    "tb_matmul": "i pii",
    "tb_attention": "i piiiidb",
    "tb_conv": "i piiip",
    "tb_to_image": "i pii",
    "tb_from_image": "i piqi",
    "tb_pool": "i piip",
    "tb_compile": "i ppp",
    "tb_compile_source": "i ppp",
    "tb_compile_conv": "i pppppp",
    "tb_load": "i spp",
    "tb_load_memory": "i pzpp",
    "tb_model_free": "- p",
    "tb_model_input_count": "i p",
    "tb_model_output_count": "i p",
    "tb_model_input": "i pip",
    "tb_model_output": "i pip",
    "tb_model_prepare": "i pip",
    "tb_model_trim": "i p",
    "tb_model_get_stats": "i pp",
    "tb_model_describe": "i pip",
    "tb_model_profile": "i pipipp",
    "tb_model_save": "i ps",
}


class _Library:
    """Declares each function when it is first used, which keeps the import quick."""

    def __init__(self) -> None:
        self._exports = ctypes.CDLL(_bridge.__file__)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._exports, name)
        result, arguments = SIGNATURES[name].split(" ")
        function.restype = _TYPES[result]
        function.argtypes = [_TYPES[letter] for letter in arguments]
        setattr(self, name, function)
        return function


lib = _Library()


def pack(numbers: Sequence[int]) -> bytes:
    """An int64_t array. Unlike ctypes, this refuses a number that does not fit."""
    try:
        return struct.pack(f"{len(numbers)}q", *map(operator.index, numbers))
    except struct.error:
        raise OverflowError(f"{numbers} does not fit 64-bit integers") from None


def text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: object) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [("size", c_size_t)] + [(name, kind) for kind, names in groups for name in names.split()]


class DeviceInfo(Sized):
    _fields_ = _fields(
        (c_char_p, "id name arch unavailable"),
        (c_int, "kind index cores driver_major driver_minor"),
        (ctypes.c_uint32, "capabilities"),
        (c_uint64, "memory"),
    )


class MemoryStats(Sized):
    _fields_ = _fields((c_uint64, "current peak reserved"))


class CallStats(Sized):
    _fields_ = _fields((c_uint64, "hits misses"), (c_int, "entries capacity"))


class TensorDesc(Sized):
    _fields_ = _fields(
        (c_void_p, "device"),
        (c_int, "dtype rank"),
        (c_char_p, "shape strides"),
        (c_void_p, "data release user"),
        (c_bool, "host_shared"),
        (c_void_p, "stream"),
    )


class ConvDesc(Sized):
    _fields_ = _fields(
        (c_int, "data_layout weight_layout padding"),
        (c_bool, "transposed"),
        (c_int64, "groups"),
        (c_int64 * 3, "stride dilation pad_before pad_after output_padding"),
    )


class Activation(Sized):
    _fields_ = _fields((c_int, "op"), (c_bool, "clamp"), (c_double, "low high"))


class PoolDesc(Sized):
    _fields_ = _fields(
        (c_int, "data_layout padding"),
        (c_bool, "ceil_mode count_padding"),
        (c_int64 * 3, "window stride dilation pad_before pad_after"),
    )


class Options(Sized):
    _fields_ = _fields(
        (c_void_p, "device"),
        (c_int, "precision threads"),
        (c_bool, "tune no_fusion ignore_saved_code"),
        (c_void_p, "progress user"),
        (c_double, "timeout"),
    )


class Port(Sized):
    _fields_ = _fields(
        (c_char_p, "name"),
        (c_int, "dtype rank"),
        (POINTER(c_int64), "shape"),
        (POINTER(c_char_p), "dim_names"),
    )


BUILD = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_int))


class Source(Sized):
    _fields_ = _fields(
        (c_int, "input_count output_count"),
        (POINTER(Port), "inputs outputs"),
        (BUILD, "build"),
        (c_void_p, "release user"),
    )


class ModelStats(Sized):
    _fields_ = _fields((c_int, "kernels plans"), (c_uint64, "weight_bytes scratch_bytes"))


class KernelTime(Sized):
    _fields_ = _fields((c_char_p, "kernel nodes"), (c_double, "start seconds flops bytes"))


def counters(stats: Sized) -> dict[str, int]:
    return {field[0]: getattr(stats, field[0]) for field in stats._fields_[1:]}
