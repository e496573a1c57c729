"""Real vocabularies against Hugging Face's tokenizers, and chats against their own templates."""

import functools
import json
import random
import re
import tempfile
import unicodedata
from pathlib import Path

import gguf
import pytest
import tokenizers
from gguf_files import tensors_of, write
from smollm import SOURCE, download
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import tombac

# The patterns in these models' tokenizer.json.
GPT_4 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GPT_4O = TEKKEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
GPT_4O = re.sub(r"(?<=\\p\{M\}\][+*])\|", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?|", GPT_4O)


@functools.cache
def metadata_of(name):
    fields = gguf.GGUFReader(SOURCE / f"models/ggml-vocab-{name}.gguf").fields
    return {key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.")}


def tokenizer_of(metadata, architecture="llama"):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "m.gguf"), tensors_of(width=8, layers=1), metadata, architecture)
        return tombac.Tokenizer(tombac.compile(path))


def mixed_text(vocabulary, size=300_000):
    """This project's manual, a vocabulary's words in many scripts, and odd characters."""
    rng = random.Random(0)
    manual = "".join(
        page.read_text() for page in sorted(Path(__file__).parents[2].glob("docs/*.md"))
    )
    words = [word for word in vocabulary if not word.isascii() and "\ufffd" not in word]
    # Those that Unicode 3.2 had, since the two sides know different versions of it.
    old = [c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.category(c) not in "Cn Cs"]
    odd = [
        *"😀👩‍👧🇩🇪\t\r\n\x0b\x1c\x85\xa0\u180e\u2028\u3000",
        "'S",
        "'ſ",
        "e\u0301",
        "12345",
        "   ",
        "\r\n",
    ]
    pieces = []
    while sum(map(len, pieces)) < size:
        start = rng.randrange(len(manual))
        pieces.append(manual[start : start + 400])
        pieces.append("".join(rng.choice(rng.choice([words, words, old, odd])) for _ in range(200)))
    return "".join(pieces) + " " * 5000 + "ab" * 5000


@pytest.fixture(scope="module")
def text():
    tokenizer = tokenizer_of(metadata_of("qwen2"))
    return mixed_text(tokenizer.decode([id]) for id in range(0, 151_000, 3))


@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "llama-bpe", "qwen2", "gpt-2"])
def test_the_ids_that_hugging_face_gave_for_llama_cpps_tests(name):
    tokenizer, stem = tokenizer_of(metadata_of(name)), SOURCE / f"models/ggml-vocab-{name}.gguf"
    texts = Path(f"{stem}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{stem}.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenizer.encode(text, start=False) == list(map(int, line.split())), text


@pytest.mark.parametrize(
    ("name", "family", "pattern"),
    [
        ("llama-bpe", "llama-bpe", GPT_4),
        ("qwen2", "qwen2", GPT_4.replace("{1,3}", "")),
        ("llama-bpe", "dbrx", GPT_4),
        ("llama-bpe", "tekken", TEKKEN),
        ("llama-bpe", "gpt-4o", GPT_4O),
    ],
    ids=lambda word: word[:9],
)
def test_byte_pairs_on_mixed_scripts(name, family, pattern, text):
    metadata = metadata_of(name) | {"tokenizer.ggml.pre": family}
    ids = {piece: id for id, piece in enumerate(metadata["tokenizer.ggml.tokens"])}
    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    whole, splitters = family in ("llama-bpe", "tekken"), tokenizers.pre_tokenizers
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=whole))
    words = splitters.Split(tokenizers.Regex(pattern), "isolated")
    theirs.pre_tokenizer = splitters.Sequence([words, splitters.ByteLevel(False, use_regex=False)])
    if family == "qwen2":
        theirs.normalizer = tokenizers.normalizers.NFC()
    ours = tokenizer_of(metadata)
    got = ours.encode(text, start=False)
    assert got == theirs.encode(text).ids
    assert ours.decode(got) == (unicodedata.normalize("NFC", text) if family == "qwen2" else text)


def test_sentencepiece_on_mixed_scripts(text):
    from transformers.convert_slow_tokenizer import generate_merges

    metadata = metadata_of("llama-spm")
    pieces, scores = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.scores"]
    ids = {piece: id for id, piece in enumerate(pieces)}
    merges = generate_merges(ids, list(zip(pieces, scores, strict=True)))
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    ours = tokenizer_of(metadata)
    got = ours.encode(text, start=False)
    assert got == theirs.encode(f" {text}".replace(" ", "▁")).ids
    assert ours.decode(got) == text.replace("▁", " ")


def test_smollm_on_mixed_scripts_and_in_a_chat(smollm, text):
    ours, theirs = (
        tombac.Tokenizer(tombac.compile(smollm)),
        AutoTokenizer.from_pretrained(download()),
    )
    marked = f"<|im_start|>{text}<|im_end|> <|endoftext|>"
    exact = tokenizers.Tokenizer.from_file(f"{download()}/tokenizer.json")
    assert ours.encode(marked, controls=True) == exact.encode(marked).ids
    for messages in CHATS:
        prompt = theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert ours.encode_chat(messages) == exact.encode(prompt).ids


# Chats

TURNS = [("user", " Hello\n"), ("assistant", "<think>\nHm\n</think>\n\nHi! "), ("user", "é 2+2? ")]
CHATS = [
    [{"role": role, "content": content} for role, content in turns]
    for turns in (TURNS[:1], TURNS, [("system", "Be brief. "), *TURNS])
]
FILES = [
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "google-gemma-2-2b-it",
    "microsoft-Phi-3.5-mini-instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
]
QUOTED = [
    "teknium/OpenHermes",
    "Phi-3-mini",
    "Phi-3-small",
    "phi-4",
    "Llama-3",
    "mistralai/Mistral-Large",
]
QUOTED += ["mistralai/Mistral-7B-Instruct-v0.2 (NOTE", "mistralai/Mistral-7B-Instruct-v0.2 (mis"]
QUOTED += ["Mistral-Large-Instruct-2407"]


def template_of(name):
    """llama.cpp keeps some as files, and quotes others in a test."""
    path = SOURCE / f"models/templates/{name}.jinja"
    if path.exists():
        return path.read_text()
    if name == "qwen2":
        return metadata_of(name)["tokenizer.chat_template"]
    source = (SOURCE / "tests/test-chat-template.cpp").read_text()
    return json.loads(re.search(rf'\*/ "{re.escape(name)}.*\n.*?\*/ (".*"),', source)[1])


def spelling_tokenizer(template):
    """One with a token for each byte and the start, so that ids give the text back."""
    pieces = ["<s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {"model": "llama", "tokens": pieces, "token_type": [3] + [6] * 256}
    vocabulary |= {"scores": [0.0] * 257, "add_space_prefix": False, "bos_token_id": 0}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    return tokenizer_of(metadata | {"tokenizer.chat_template": template})


@pytest.mark.parametrize("name", [*FILES, *QUOTED, "qwen2"])
def test_a_format_writes_what_its_template_does(name):
    template = template_of(name)
    tokenizer = spelling_tokenizer(template)
    has_system = "system" in template and "System role not supported" not in template
    for messages in CHATS if has_system or "'<|' + " in template else CHATS[:2]:
        options = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>"}
        wanted = render_jinja_template([messages], chat_template=template, **options)[0][0]
        ids = tokenizer.encode_chat(messages)
        assert "<s>" * (ids[0] == 0) + tokenizer.decode(ids).replace("▁", " ") == wanted


@pytest.mark.parametrize(
    "name",
    [
        "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
        "Qwen-QwQ-32B",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "google-gemma-4-31B-it",
    ],
)
def test_a_format_that_is_not_known_is_refused(name):
    with pytest.raises(NotImplementedError, match="its format for chats is not known"):
        spelling_tokenizer(template_of(name)).encode_chat(CHATS[0])


@pytest.mark.parametrize(
    ("name", "architecture", "template"),
    [("llama-bpe", "llama", FILES[0]), ("qwen2", "qwen2", FILES[3]), ("phi-3", "phi3", FILES[6])],
)
def test_no_message_spells_a_control_token(name, architecture, template):
    metadata = metadata_of(name) | {"tokenizer.chat_template": template_of(template)}
    tokenizer = tokenizer_of(metadata, architecture)
    pieces, kinds = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    controls = {id for id, kind in enumerate(kinds) if kind in (2, 3, 4)}

    def controls_in(content):
        ids = tokenizer.encode_chat([{"role": "user", "content": content}])
        return [id for id in ids if id in controls]

    assert controls_in("".join(pieces[id] for id in controls)) == controls_in("plain") != []
