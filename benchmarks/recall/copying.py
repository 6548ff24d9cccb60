"""Quotations that the memory should continue, and text that it should leave alone."""

import json
import random
import re
from collections import Counter
from collections.abc import Sequence

from transformers import AutoTokenizer

from benchmarks.common import table_bytes, texts_in
from benchmarks.quality import common as quality
from benchmarks.recall.setup import BASE, INSTRUCT, Row, Setup, half_model
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.evaluation.answering import greedy_replies, replies_to
from gramtable_pipeline.evaluation.questions import Question
from gramtable_pipeline.evaluation.text import evaluate_text
from gramtable_pipeline.evaluation.variants import with_and_without
from gramtable_pipeline.models.causal import load_model

QUOTATIONS, GIVEN_TOKENS, QUOTED_TOKENS, ABBREVIATIONS = 100, 12, 8, 150
SMALL_TALK = """Hi there!
How are you today?
Write a short poem about the sea.
What is a good name for a cat?
How do I boil an egg?
Can you help me plan a birthday party?
Tell me a joke.
What should I pack for a weekend trip?
Write a Python function that reverses a string.
I feel tired today. Any advice?
Translate "good morning" into Spanish.
What is 12 times 7?
Suggest three books for a long flight.
How can I sleep better?
Draft an email that asks for a day off.
Why is the sky blue?
What are you able to do?
Give me a recipe for pancakes.
Which is bigger, the Moon or the Earth?
Thanks, that was helpful!""".splitlines()


def _continued(setup: Setup, label: str, prompts: Sequence[list[int]], expected: Sequence[str]) -> list[Row]:
    model, tokenizer, shares = half_model(BASE), AutoTokenizer.from_pretrained(BASE), []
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


def perplexity(setup: Setup) -> list[Row]:
    rows, texts = [], quality.Setup(setup.data, setup.out)
    with setup.table("arxiv") as table, quality.layers_run_once(model := load_model(BASE)):
        for corpus in ("arxiv", "wikipedia"):
            result = evaluate_text(model, table, texts.text(model, table, corpus), with_and_without(model, table))
            label, bare, memory, change = quality.row(f"Perplexity on {corpus}, with the arXiv table", result)
            rows.append([label, bare, f"{memory}; {change}", ""])
    return rows


def small_talk(setup: Setup) -> list[Row]:
    model, asked, replies = half_model(INSTRUCT), [Question(text, []) for text in SMALL_TALK], []
    with setup.table() as table:
        alone = with_and_without(model, table, ["recall"])["memory"]
        for name, variant in {**with_and_without(model, table), "recall": alone}.items():
            with variant():
                replies.append(replies_to(model, asked, [""] * len(asked), True, name))
    (setup.out / "replies-small-talk.json").write_text(json.dumps([SMALL_TALK, *replies], indent=1))
    same, with_recall = (sum(map(str.__eq__, replies[0], others)) for others in replies[1:])
    label = f"Ordinary chat: of {len(asked)} replies, those that are the bare model's"
    return [[label, "", f"{same}; with recall alone {with_recall}", ""]]


def size(setup: Setup) -> list[Row]:
    with setup.table():
        folder = setup.out / "mixed"
    added = sum(table_bytes(folder, part) for part in ("passages", "postings", "spellings", "recall"))
    return [
        [
            "Bytes for each token of the corpus",
            "",
            f"{added / read_manifest(folder).counts['select']['tokens']:.1f}",
            "",
        ]
    ]
