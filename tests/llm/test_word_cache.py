"""The word cache gives the ids of the tokenizer itself, for each family of tokenizer."""

import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from pidlr.llm.word_cache import WordCache

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECES = [
    "the",
    "of",
    "a",
    "'s",
    "1979",
    "7",
    ",",
    ":",
    ")",
    ">",
    "é",
    "e\u0301",
    "東京",
    "<|user|>",
]
PIECES += ["\n", "\t", "\u00a0", "  ", *[", "] * 3, *[" "] * 12]


def generate_texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randrange(30))) for _ in range(count)]


def train_tokenizer(family):
    is_unigram = family == "unigram"
    tokenizer = Tokenizer(models.Unigram() if is_unigram else models.BPE())
    if family == "gpt2":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    elif family == "llama3":
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(LLAMA3_PATTERN), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=family != "tokens across words")
    trainer_class = trainers.UnigramTrainer if is_unigram else trainers.BpeTrainer
    trainer = trainer_class(vocab_size=120, show_progress=False)
    tokenizer.train_from_iterator([*generate_texts(0, 300), "bcd"], trainer)
    if family == "sentencepiece":  # trained on words, and applied to whole texts
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True)])
    return tokenizer


@pytest.mark.parametrize(
    "family", ["gpt2", "llama3", "sentencepiece", "tokens across words", "unigram"]
)
def test_ids_equal_those_of_the_whole_text(family):
    tokenizer = train_tokenizer(family)
    cache = WordCache(tokenizer)
    for text in generate_texts(1, 500):
        assert cache.encode_text(text).tolist() == tokenizer.encode(text).ids, repr(text)


def test_repeated_word_is_encoded_once(monkeypatch):
    cache = WordCache(train_tokenizer("llama3"))
    encoded_texts = []
    encode = cache._encode
    monkeypatch.setattr(cache, "_encode", lambda text: encoded_texts.append(text) or encode(text))
    cache.encode_text("the of of of of")
    cache.encode_text("the of")
    assert len(encoded_texts) == 2
