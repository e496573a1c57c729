"""Between a language model's text and its tokens."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref
from typing import Any

from tombac import _api
from tombac._api import lib
from tombac._errors import ArgumentError, Owner, check, choose, create
from tombac._model import Model

Chat = Sequence[Mapping[str, str]]

_ROLES = _api.names("TB_ROLE_", "system user assistant")


def token_array(ids: Iterable[int]) -> Any:
    """An int32_t array. Unlike ctypes, this refuses a number that does not fit."""
    numbers = list(map(operator.index, ids))
    if wild := [number for number in numbers if not 0 <= number < 2**31]:
        raise ArgumentError(f"there is no token {wild[0]}")
    return (ctypes.c_int32 * len(numbers))(*numbers)


class Tokenizer(Owner):
    """The vocabulary of a model from a GGUF file. `stop_tokens` end its texts and its turns."""

    _free = lib.tb_tokenizer_free

    def __init__(self, model: Model) -> None:
        self._model = model
        self._handle = create(lib.tb_tokenizer_create, model._handle)
        stops = lib.tb_tokenizer_stop_tokens(self._handle).contents
        self.stop_tokens = frozenset(stops.ids[: stops.count])

    def _tokens(self, function: Any, *arguments: object) -> list[int]:
        tokens = _api.Tokens()
        check(function(self._handle, *arguments, byref(tokens)))
        ids: list[int] = tokens.ids[: tokens.count]
        lib.tb_tokens_free(byref(tokens))
        return ids

    def encode(self, text: str, *, start: bool = True, controls: bool = False) -> list[int]:
        """With `start`, the first is the token that starts a text, if the model has one.

        Only with `controls` is markup such as "<|im_end|>" read as a control token.
        """
        data = text.encode()
        flags = start * _api.TB_ADD_START | controls * _api.TB_READ_CONTROLS
        return self._tokens(lib.tb_tokenize, data, len(data), flags)

    def encode_chat(self, messages: Chat) -> list[int]:
        """The prompt for the next reply to messages that each have a "role" and a "content"."""
        native = (_api.Message * len(messages))()
        for given, message in zip(messages, native, strict=True):
            data = given["content"].encode()
            message.role = choose("a role", given["role"], _ROLES)
            message.text = _api.String(data, len(data))
        return self._tokens(lib.tb_tokenize_chat, len(native), native)

    def decode(self, ids: Iterable[int]) -> str:
        """Control tokens have no text."""
        return self._decode(ids, None)

    def _decode(self, ids: Iterable[int], stream: _api.TextStream | None) -> str:
        tokens, text, length = token_array(ids), ctypes.c_void_p(), ctypes.c_size_t()
        held = stream and byref(stream)
        check(
            lib.tb_detokenize(self._handle, len(tokens), tokens, held, byref(text), byref(length))
        )
        data = ctypes.string_at(text, length.value)
        lib.tb_text_free(ctypes.cast(text, ctypes.c_char_p))
        return data.decode()
