"""Quotations and abbreviations that the memory should continue."""

import random
import re
from collections import Counter
from collections.abc import Sequence

from transformers import AutoTokenizer

from benchmarks.common import texts_in
from benchmarks.recall.setup import BASE, Row, Setup
from gramtable_pipeline.evaluation.answering import greedy_replies
from gramtable_pipeline.evaluation.variants import with_and_without

QUOTATIONS, GIVEN_TOKENS, QUOTED_TOKENS, ABBREVIATIONS = 100, 12, 8, 150


def _continued(setup: Setup, label: str, prompts: Sequence[list[int]], expected: Sequence[str]) -> list[Row]:
    model, tokenizer, shares = setup.model(BASE), AutoTokenizer.from_pretrained(BASE), []
    with setup.table() as table:
        for name, variant in with_and_without(model, table).items():
            with variant():
                replies = greedy_replies(model, tokenizer, prompts, QUOTED_TOKENS + 4, name)
            right = (text.strip().lower() in reply.lower() for reply, text in zip(replies, expected, strict=True))
            shares.append(f"{sum(right) / len(prompts):.0%}")
    return [[label, *shares, ""]]


def _abstracts(setup: Setup) -> list[str]:
    texts = texts_in(str(setup.data / "arxiv/train"))
    random.Random(setup.split).shuffle(texts)
    return texts


def quotations(setup: Setup) -> list[Row]:
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    halves = [ids[len(ids) // 2 :] for ids in tokenizer(_abstracts(setup)[:QUOTATIONS])["input_ids"]]
    expected = [tokenizer.decode(ids[GIVEN_TOKENS:][:QUOTED_TOKENS]) for ids in halves]
    label = f"Quotations: of {QUOTATIONS}, the next {QUOTED_TOKENS} tokens after {GIVEN_TOKENS} from mid-abstract"
    return _continued(setup, label, [ids[:GIVEN_TOKENS] for ids in halves], expected)


def abbreviations(setup: Setup) -> list[Row]:
    pattern = re.compile(r"((?:[A-Z][a-z]+[ -]){3,5})\(([A-Z]{3,5})\)")
    found = [pair for text in _abstracts(setup) for pair in set(pattern.findall(text))]
    times = Counter(short for _, short in found)
    pairs = [pair for pair in found if times[pair[1]] == 1 and re.sub("[^A-Z]", "", pair[0]) == pair[1]][:ABBREVIATIONS]
    prompts = AutoTokenizer.from_pretrained(BASE)([f"The abbreviation {short} stands for" for _, short in pairs])
    label = f"Abbreviations: of {len(pairs)} that one abstract defines"
    return _continued(setup, label, prompts["input_ids"], [long for long, _ in pairs])
