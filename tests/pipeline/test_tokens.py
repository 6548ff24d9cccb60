"""The fast ways between text and tokens give exactly what the tokenizer gives."""

import base64
import random

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from gramtable.pretrained.tokenizer import load_tokenizer, plain_tokenizer
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.tokens import vocabulary, windows, word_cache
from gramtable_pipeline.tokens.spelling import Speller
from gramtable_pipeline.tokens.word_cache import WordCache, splits_before_spaces
from gramtable_schemas.arrays import Ragged, offsets_of

BITS = [
    *[" "] * 12,
    *"\n\r\t\x0b\x1c\x7f\x85\xa0\u1680\u2003\u2028\u202f\u205f\u3000\u200b\u0301\u180e",
    *[
        "the",
        "The",
        "'s",
        "'LL",
        "'",
        "1",
        "2024",
        "3.5",
        ".",
        "?!",
        "-",
        "é",
        "e",
        "Москва",
        "東京",
        "の",
        "🙂",
        "“",
        "²",
    ],
    *["<|end|>", "<|endoftext|>", "<think>"],
]


def awkward_texts(seed, count):
    choose = random.Random(seed)
    return ["".join(choose.choices(BITS, k=choose.randrange(30))) for _ in range(count)]


def trained(*steps, normalizer=None, added=()):
    """On awkward text, so that any run that may be one token is one."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizers.Sequence(list(steps)), normalizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, special_tokens=["<|end|>"])
    tokenizer.train_from_iterator(awkward_texts(0, 3000), trainer)
    tokenizer.add_tokens(list(added))
    return plain_tokenizer(tokenizer.to_str())


def byte_level(**options):
    return pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | options)


def like_qwen(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return trained(split, byte_level(use_regex=False), normalizer=normalizers.NFC(), added=["<think>"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: load_tokenizer("HuggingFaceTB/SmolLM2-135M"),
        lambda: trained(byte_level()),
        lambda: trained(pre_tokenizers.Digits(individual_digits=True), byte_level()),
        *(lambda pattern=pattern: like_qwen(pattern) for pattern in word_cache._PATTERNS),
    ],
)
def test_words_tokenized_once_give_the_tokenizers_own_ids(make, texts, monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 2000)
    tokenizer = make()
    assert splits_before_spaces(tokenizer)
    cache = WordCache(tokenizer)
    for batch in (awkward_texts(1, 3000), texts, [""], [], awkward_texts(2, 500)):
        found = cache.encode(batch)
        expected = [encoding.ids for encoding in tokenizer.encode_batch(batch, add_special_tokens=False)]
        assert [found.run(number).tolist() for number in range(len(batch))] == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: trained(byte_level(use_regex=False)),
        lambda: trained(byte_level(add_prefix_space=True)),
        lambda: trained(byte_level(), added=["the the"]),
        lambda: trained(byte_level(), normalizer=normalizers.Strip()),
        lambda: like_qwen(r"\w+ ?"),
        lambda: trained(pre_tokenizers.Metaspace()),
    ],
)
def test_other_tokenizers_read_whole_texts(make):
    assert not splits_before_spaces(make())


def test_the_cache_of_words_counts_their_length(model_folder, monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 100)
    cache = WordCache(load_tokenizer(str(model_folder)))
    for number in range(20):
        cache.encode([f"{number}{'の' * 1000}"])
    assert len(cache._known) <= 2


@pytest.fixture
def small_windows(monkeypatch):
    for module in (vocabulary, windows):
        monkeypatch.setattr(module, "WINDOW_CHARACTERS", 1500)
    monkeypatch.setattr(windows, "_OVERLAP_CHARACTERS", 400)


def like_llama_2():
    """It puts a mark before each text, and merges across spaces."""
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return trained(byte_level(use_regex=False), normalizer=marks)


@pytest.mark.parametrize(
    "make",
    [
        lambda: load_tokenizer("HuggingFaceTB/SmolLM2-135M"),
        lambda: load_tokenizer("dslim/bert-base-NER"),
        lambda: like_qwen(word_cache._PATTERNS[0]),
        like_llama_2,
    ],
)
def test_long_texts_are_read_in_windows_with_the_same_ids(make, texts, small_windows, tmp_path):
    tokenizer, choose = make(), random.Random(0)
    long = [
        "\n".join(texts)[:9000],
        "".join(awkward_texts(4, 200)),
        base64.b64encode(choose.randbytes(4000)).decode(),
        "".join(choose.choices("0123456789", k=5000)),
        *(f"x{run * (5001 // len(run))}y" for run in ("e", " ", "\n", "2024", "東京の。", GAP, f"the{GAP}")),
        "short",
        "",
    ]
    found = vocabulary.stored_vocabulary(tokenizer, "model", tmp_path).encode(long)
    for number, text in enumerate(long):
        pieces = tokenizer.encode_batch(text.split(GAP), add_special_tokens=False)
        assert found.run(number).tolist() == [token for piece in pieces for token in (*piece.ids, -1)], text[:20]


def test_windows_that_agree_nowhere_lose_no_text(small_windows):
    def encode(text):  # each token depends on the length of the whole
        return np.array([ord(letter) + 256 * len(text) for letter in text])

    text = "".join(random.Random(0).choices("abc", k=5000))
    tokens = np.concatenate(list(windows.encode_in_windows(encode, text)))
    assert "".join(map(chr, tokens % 256)) == text


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M", "FacebookAI/xlm-roberta-base"])
def test_phrases_are_spelled_as_the_tokenizer_decodes_them(name):
    tokenizer, choose = load_tokenizer(name), random.Random(0)
    tokens = tokenizer.encode("".join(awkward_texts(3, 200)), add_special_tokens=False).ids
    phrases = [tokens[start : start + choose.randint(1, 5)] for start in range(len(tokens))]
    ragged = Ragged(np.concatenate(phrases), offsets_of(np.array(list(map(len, phrases)))))
    texts = Speller(tokenizer, tokenizer.get_vocab_size()).texts(ragged)
    expected = tokenizer.decode_batch(phrases, skip_special_tokens=False)
    assert [texts.run(number).tobytes().decode() for number in range(len(phrases))] == expected
