"""New text from a language model."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import byref
from functools import cached_property
from typing import Any, cast

from tombac import _api
from tombac._api import lib
from tombac._errors import ArgumentError, Error, Owner, check, create
from tombac._model import Model, seed_pointer
from tombac._tokenizer import Chat, Tokenizer, token_array

Prompt = str | Chat | Sequence[int]

_ENDINGS = {
    _api.TB_GOING_ON: None,
    _api.TB_ENDED_BY_CALLER: "caller",
    _api.TB_ENDED_BY_STOP_TOKEN: "stop",
    _api.TB_ENDED_BY_MOST_TOKENS: "tokens",
    _api.TB_ENDED_BY_CONTEXT: "context",
}


def _is_chat(prompt: Prompt) -> bool:
    return len(prompt) > 0 and isinstance(prompt[0], Mapping)


class Generator(Owner):
    """Holds conversations with a model from a GGUF file, each of up to `context` tokens.

    `generate` and `generate_batch` give text. `start` and `step` are the same in tokens.
    """

    _free = lib.tb_generator_free

    def __init__(self, model: Model, conversations: int = 1, context: int | None = None) -> None:
        if not 0 < conversations < 2**31:
            raise ArgumentError(f"there cannot be {conversations} conversations")
        self.model, self.conversations = model, conversations
        self._lock = threading.RLock()  # the library takes one thread at a time
        self._speaker: object = None  # stands for the latest call of generate_batch
        desc = _api.GeneratorDesc(conversations=conversations, context=_api.dims([context or 0])[0])
        self._handle = create(lib.tb_generator_create, model._handle, byref(desc))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.model)

    def _encode(self, prompt: Prompt) -> Sequence[int]:
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt)
        if _is_chat(prompt):
            return self.tokenizer.encode_chat(cast(Chat, prompt))
        return cast(Sequence[int], prompt)

    def _index(self, conversation: int) -> int:
        if not 0 <= conversation < self.conversations:
            raise ArgumentError(f"there is no conversation {conversation}")
        return conversation

    def start(
        self,
        conversation: int,
        prompt: Prompt,
        *,
        tokens: int | None = None,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
    ) -> int:
        """Has the model read a prompt, and gives how many of its tokens were read already.

        A prompt is text, a list of messages as for `Tokenizer.encode_chat`, or token ids. The
        conversation ends after `tokens` new ones, or before one of `stop_tokens`, which are by
        default the model's own. A temperature of 0 takes the likeliest token; a `top_k` of 0 and a
        `top_p` of 1 keep all.
        """
        if tokens is not None and tokens < 1:
            raise ArgumentError(f"tokens is {tokens}, but must be 1 or more")
        if not top_p > 0:
            raise ArgumentError(f"top_p is {top_p}, but must be above 0")
        ids, kept = token_array(self._encode(prompt)), ctypes.c_int64()
        stops = token_array(self.tokenizer.stop_tokens if stop_tokens is None else stop_tokens)
        sampling = _api.Sampling(temperature=temperature, top_p=top_p, seed=seed_pointer(seed))
        sampling.top_k, sampling.most_tokens = _api.dims([top_k, tokens or 0])
        sampling.stop_count, sampling.stop_tokens = len(stops), stops
        arguments = self._index(conversation), len(ids), ids, byref(sampling), byref(kept)
        with self._lock:
            check(lib.tb_generator_start(self._handle, *arguments))
        return kept.value

    def step(self) -> dict[int, int]:
        """The next token of each conversation that goes on, by the conversation's number."""
        tokens = (ctypes.c_int32 * self.conversations)()
        with self._lock:
            check(lib.tb_generator_step(self._handle, tokens))
        return {index: token for index, token in enumerate(tokens) if token >= 0}

    def end(self, conversation: int = 0) -> None:
        with self._lock:
            lib.tb_generator_end(self._handle, self._index(conversation))

    def ending(self, conversation: int = 0) -> str | None:
        """What has ended it: "stop", "tokens", "context" or "caller". None while it goes on."""
        with self._lock:
            return _ENDINGS[lib.tb_generator_ending(self._handle, self._index(conversation))]

    def generate(self, prompt: Prompt, **options: Any) -> Iterator[str]:
        """The new text, in pieces of whole characters. The arguments are those of `start`."""
        return (text for _, text in self.generate_batch([prompt], **options))

    def generate_batch(
        self, prompts: Sequence[Prompt], **options: Any
    ) -> Iterator[tuple[int, str]]:
        """The same for a prompt in each conversation: gives its number with each piece."""
        if isinstance(prompts, str) or len(prompts) > self.conversations:
            raise ArgumentError(f"prompts must be a list of at most {self.conversations}")
        with self._lock:
            speaker = self._speaker = object()
            for index in range(self.conversations):
                self.end(index)
            for index, prompt in enumerate(prompts):
                self.start(index, prompt, **options)
        return self._pieces(speaker, list(map(_is_chat, prompts)))

    def _pieces(self, speaker: object, starts_reply: list[bool]) -> Iterator[tuple[int, str]]:
        streams = {index: _api.TextStream() for index in range(len(starts_reply))}
        while streams:
            with self._lock:
                if self._speaker is not speaker:
                    raise Error("the generator has been given another prompt since this one")
                tokens = self.step()
            for index, stream in list(streams.items()):
                text = self.tokenizer._decode([tokens[index]] if index in tokens else [], stream)
                if starts_reply[index]:
                    text, starts_reply[index] = text.removeprefix(" "), False
                if index not in tokens:
                    del streams[index]
                if text:
                    yield index, text
