"""Generators, tokenizers and the commands generate and chat, on a small model."""

import codecs
import itertools
import os
import pty
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from gguf_files import PIECES, VOCABULARY, logits_of, tensors_of, write

import tombac

TENSORS = tensors_of()
# An embedding that the output shares makes a model repeat its last token.
TENSORS["token_embd.weight"][1][...] *= 0.1
TENSORS["output_norm.weight"][1][...] *= 20
PROMPT = np.random.default_rng(2).integers(5, len(PIECES), 700).tolist()
GREEDY = {"temperature": 0, "stop_tokens": []}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("model") / "m.gguf", TENSORS)


@pytest.fixture(scope="module")
def model(path, device):
    return tombac.compile(path, device)


@pytest.fixture(scope="module")
def tokenizer(path):
    return tombac.Tokenizer(tombac.compile(path))


def greedy(prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits_of(TENSORS, ids)[-1].argmax()))
    return ids[len(prompt) :]


def finish(generator):
    """The tokens that each conversation still makes."""
    steps = list(iter(generator.step, {}))
    return [[step[i] for step in steps if i in step] for i in range(generator.conversations)]


def ids_of(*pieces):
    return [PIECES.index(piece) for piece in pieces]


# Generators


@pytest.mark.many_kernels
@pytest.mark.parametrize("length", [1, 2, 530])
def test_greedy_tokens_after_a_prompt_in_chunks(model, length):
    generator = tombac.Generator(model)
    generator.start(0, PROMPT[:length], tokens=3, **GREEDY)
    assert generator.ending() is None
    assert finish(generator) == [greedy(PROMPT[:length], 3)]
    assert generator.ending() == "tokens"


@pytest.mark.many_kernels
def test_a_shared_start_is_kept(model):
    generator = tombac.Generator(model, context=32)
    assert generator.start(0, PROMPT[:10], tokens=4, **GREEDY) == 0
    longer = PROMPT[:10] + finish(generator)[0] + PROMPT[:3]
    for prompt, kept in (longer, 13), (PROMPT[:6] + [7, 8], 6), (PROMPT[:4], 3):
        assert generator.start(0, prompt, tokens=2, **GREEDY) == kept
        assert finish(generator) == [greedy(prompt, 2)]


@pytest.mark.many_kernels
def test_conversations_come_and_go_within_a_batch(model):
    generator = tombac.Generator(model, conversations=3, context=32)
    prompts = PROMPT[:9], PROMPT[20:48], PROMPT[50:52]
    generator.start(0, prompts[0], tokens=9, **GREEDY)
    early = [generator.step()[0] for _ in range(2)]
    generator.start(1, prompts[1], **GREEDY)
    stop = greedy(prompts[2], 6)[-1]
    generator.start(2, prompts[2], temperature=0, stop_tokens=[stop])
    first, full, stopped = finish(generator)
    assert early + first == greedy(prompts[0], 9)
    assert full == greedy(prompts[1], 4)
    assert stopped == list(itertools.takewhile(stop.__ne__, greedy(prompts[2], 6)))
    assert list(map(generator.ending, range(3))) == ["tokens", "context", "stop"]
    # The full one sat in the batch meanwhile, and its cache is as it was.
    assert generator.start(1, prompts[1] + full[:3], **GREEDY) == 30
    assert finish(generator)[1] == full[3:]


@pytest.mark.many_kernels
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(0.5, 0, 1), (2, 5, 1), (1, 0, 0.3), (1.5, 12, 0.6)]
)
def test_tokens_come_as_often_as_they_should(model, temperature, top_k, top_p):
    logits = logits_of(TENSORS, PROMPT[:1])[0] / temperature
    order = np.argsort(-logits)[: top_k or None]
    chances = np.exp(logits[order]) / np.exp(logits[order]).sum()
    chances = chances[np.cumsum(chances) - chances < top_p]
    chances /= chances.sum()
    generator, counts, draws = tombac.Generator(model, 64, context=2), Counter(), 2048
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "stop_tokens": []}
    for seed in range(draws):
        generator.start(seed % 64, PROMPT[:1], seed=seed, **options)
        counts.update(generator.step().values() if seed % 64 == 63 else [])
    seen = np.array([counts[token] for token in order[: len(chances)]])
    assert seen.sum() == draws and len(chances) > 2
    assert np.all(abs(seen - draws * chances) < 5 * np.sqrt(draws * chances) + 2)


@pytest.mark.many_kernels
def test_a_seed_gives_the_same_tokens_in_any_company(model):
    generator = tombac.Generator(model, conversations=3, context=32)
    options = {"tokens": 12, "temperature": 2, "top_k": 0, "top_p": 1, "stop_tokens": []}

    def alone(**more):
        generator.start(1, PROMPT[:3], **options | more)
        return finish(generator)[1]

    wanted = alone(seed=7)
    assert alone(seed=8) != wanted != alone() != alone()
    generator.start(0, PROMPT[:5], **options | {"top_k": 3})
    generator.start(2, PROMPT[:5], tokens=2, **GREEDY)
    assert alone(seed=7) == wanted


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (PROMPT[:8], {}, "8 tokens, which leave no room in a context of 8"),
        ([], {}, "the prompt has no tokens"),
        ([5, 273], {}, "there is no token 273"),
        ([2**32 + 5], {}, "there is no token 4294967301"),
        ([5], {"temperature": -1}, "the temperature is -1"),
        ([5], {"temperature": np.nan}, "the temperature is nan"),
        ([5], {"top_p": 1.5}, "top_p is 1.5"),
        ([5], {"top_k": -1}, "top_k is negative"),
    ],
)
def test_a_refused_prompt_changes_nothing(path, prompt, options, message):
    generator = tombac.Generator(tombac.compile(path), context=8)
    generator.start(0, PROMPT[:3], tokens=2, **GREEDY)
    with pytest.raises(ValueError, match=message):
        generator.start(0, prompt, **options)
    assert finish(generator) == [greedy(PROMPT[:3], 2)]


def test_generators_that_cannot_be(path):
    with pytest.raises(ValueError, match="the model takes 1 to 1024"):
        tombac.Generator(tombac.compile(path), context=1025)
    graph = tombac.Graph()
    graph.output("y", -graph.input("x", (1,)))
    with pytest.raises(ValueError, match="only a language model from a GGUF file"):
        tombac.Generator(tombac.compile(graph))
    with pytest.raises(ValueError, match="no vocabulary"):
        tombac.Tokenizer(tombac.compile(graph))


def test_text_comes_from_an_iterator(path):
    generator = tombac.Generator(tombac.compile(path), conversations=2)
    texts = ["abc", "é ab"]
    wanted = []
    for text in texts:
        ids = greedy(generator.tokenizer.encode(text), 20)
        wanted.append(generator.tokenizer.decode(ids_of("a") + ids)[1:])
    assert "".join(generator.generate(texts[0], tokens=20, **GREEDY)) == wanted[0]
    pieces = list(generator.generate_batch(texts, tokens=20, **GREEDY))
    assert ["".join(text for i, text in pieces if i == own) for own in (0, 1)] == wanted
    stale = generator.generate("a")
    generator.generate("b")
    with pytest.raises(tombac.Error, match="another prompt"):
        next(stale)


# Tokenizers


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes(tokenizer):
    ids = ids_of("<s>", "▁ab", "c", "▁", "bc", "é", "<0xC3>", "<0xA8>", "<0x00>")
    assert tokenizer.encode("abc bcéè\0") == ids
    assert tokenizer.decode(ids) == "abc bcéè\0"
    assert tokenizer.encode("", start=False) == []


def test_typed_text_stays_text(tokenizer):
    text, (begin, end) = "a<|im_end|><s>", ids_of("<|im_start|>", "<|im_end|>")
    assert tokenizer.encode(text, start=False, controls=True) == ids_of("▁a", "<|im_end|>", "<s>")
    assert tokenizer.decode(tokenizer.encode(text)) == text
    ids = tokenizer.encode_chat([{"role": role, "content": text} for role in ("system", "user")])
    assert [id for id in ids if id < 5] == [begin, end, begin, end, begin]
    assert tokenizer.decode(ids).count(text) == 2


def test_a_stream_holds_back_part_of_a_character(tokenizer):
    """Python's decoder is the reference, also for what replaces broken characters."""
    alphabet = [*"a€😀".encode(), 0xC0, 0xC2, 0xE0, 0xED, 0xF4, 0xF5, 0x90, 0xA0, 0xBF]
    data = bytes(np.random.default_rng(0).choice(alphabet, 3000).tolist()) + "😀".encode()[:3]
    ids, stream = [5 + byte for byte in data], tombac._api.TextStream()
    pieces = [tokenizer._decode([id], stream) for id in ids] + [tokenizer._decode([], stream)]
    assert "".join(pieces) == tokenizer.decode(ids) == codecs.decode(data, errors="replace")
    assert [tokenizer._decode([5 + byte], stream) for byte in "€".encode()] == ["", "", "€"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenizer.ggml.model": "bert"}, "its tokenizer is 'bert'"),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "odd"}, "'odd', is not known"),
        ({"tokenizer.ggml.scores": [0.0]}, "scores does not have a number for each token"),
        ({"tokenizer.chat_template": "USER: {{ text }}"}, "its format for chats is not known"),
        ({"tokenizer.chat_template": 0}, "no format for chats"),
    ],
)
def test_an_unknown_vocabulary_or_format_is_refused(changes, message, tmp_path):
    model = tombac.compile(write(tmp_path / "m.gguf", metadata=VOCABULARY | changes))
    with pytest.raises(tombac.Error, match=message):
        tombac.Tokenizer(model).encode_chat([{"role": "user", "content": "a"}])


@pytest.mark.parametrize("roles", [[], ["system"], ["user", "user"], ["assistant", "user"], ["x"]])
def test_turns_must_alternate(tokenizer, roles):
    with pytest.raises(ValueError, match="must|a role is"):
        tokenizer.encode_chat([{"role": role, "content": "a"} for role in roles])


# The commands


def command(build, name, path, *arguments, **options):
    line = [build / "tombac", name, path, "-d", "cpu", "--temperature", "0", *arguments]
    return subprocess.run(line, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options)


def test_generate_prints_only_the_new_text(build, path, tmp_path):
    generator = tombac.Generator(tombac.compile(path))
    wanted = "".join(generator.generate("é ab", tokens=30, temperature=0)).encode()
    (tmp_path / "prompt.txt").write_text("é ab", "utf-8-sig")
    for prompt in ("--prompt", "é ab"), ("--prompt-file", tmp_path / "prompt.txt"):
        result = command(build, "generate", path, *prompt, "--tokens", "30")
        assert result.stdout == wanted
        assert (
            result.stderr.startswith(b"4 tokens of prompt in ") and b", 30 new (" in result.stderr
        )


def test_the_example_in_c(build, path):
    ours = subprocess.run(
        [build / "examples/generate", path, "ab"], capture_output=True, check=True
    )
    generator = tombac.Generator(tombac.compile(path, "auto"))
    assert ours.stdout.decode() == "".join(generator.generate("ab", tokens=32, temperature=0))


def test_a_terminal_gets_no_control_characters(build, path):
    options = (
        "--prompt",
        "a",
        "--tokens",
        "200",
        "--temperature",
        "100",
        "--top-k",
        "0",
        "--seed",
        "1",
    )
    piped = command(build, "generate", path, *options).stdout
    controls = set(piped) & set(range(1, 32)) - set(b"\t\n\r")
    ours, theirs = pty.openpty()
    command(build, "generate", path, *options, stdout=theirs)
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert controls and all(b"\\x%02x" % byte in shown and byte not in shown for byte in controls)


def test_chat_goes_on_from_its_replies(build, path):
    generator = tombac.Generator(tombac.compile(path))
    messages, wanted = [{"role": "system", "content": "b"}], ""
    for line in "ab", "<|im_end|>c":
        messages.append({"role": "user", "content": line})
        reply = "".join(generator.generate(messages, tokens=8, temperature=0))
        messages.append({"role": "assistant", "content": reply})
        wanted += reply + "\n"
    typed = b"ab\r\n\n<|im_end|>c"
    result = command(build, "chat", path, "--tokens", "8", "--system", "b", input=typed)
    assert (result.stdout.decode(), result.stderr) == (wanted, b"")


def test_mistakes_of_the_commands(cli, path):
    generate = "generate", path, "-d", "cpu"
    assert "no room in a context of 4" in cli(
        *generate, "--prompt", "cccc", "--context", "4", status=1
    )
    Path("latin.txt").write_bytes(b"caf\xe9")
    error = cli(*generate, "--prompt-file", "latin.txt", status=1)
    assert "latin.txt: the text is not UTF-8 at byte 3" in error
    assert "needs either --prompt" in cli(*generate, status=2)
    assert "--top-p needs a number" in cli("chat", path, "--top-p", "2", status=2)
