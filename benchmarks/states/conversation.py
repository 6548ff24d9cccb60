"""Questions about a conversation's early turns, from a store and from the whole history in the prompt."""

import copy
import random
import statistics
import tempfile
import time
from itertools import product

import torch
from transformers import AutoTokenizer

import gramtable
from benchmarks.parts import Row
from benchmarks.search.sets import Setup
from gramtable.pretrained.models import CHAT_MODEL, load_for_serving

_PEOPLE = "sister brother mother father aunt uncle cousin neighbour manager dentist"
_FACTS = {
    ("My {} lives in {}.", "Where does my {} live?"): "Lisbon Oslo Quito Perth Cairo Lima Turin Kyoto Accra Denver",
    ("My {} drives a {}.", "What does my {} drive?"): "Volvo Fiat Honda Skoda Tesla Kia Mazda Ford Audi Jeep",
    (
        "My {} plays the {}.",
        "What instrument does my {} play?",
    ): "cello flute piano harp drums oboe banjo tuba viola sitar",
    ("My {} was born in {}.", "In what year was my {} born?"): "1951 1958 1962 1967 1970 1974 1979 1983 1986 1990",
    ("My {} is allergic to {}.", "What is my {} allergic to?"): "nuts pollen cats dust eggs milk soy bees wool latex",
    ("My {} has a dog called {}.", "What is my {}'s dog called?"): "Rex Milo Luna Otto Ziggy Nala Bruno Pip Koda Juno",
    (
        "My {} is learning {}.",
        "What language is my {} learning?",
    ): "Dutch Hindi Greek Czech Thai Welsh Zulu Farsi Irish Malay",
    (
        "My {} collects {}.",
        "What does my {} collect?",
    ): "stamps coins maps shells clocks comics dolls fossils hats keys",
    (
        "My {} loves eating {}.",
        "What food does my {} love?",
    ): "sushi tacos curry pasta ramen pizza paella soup figs rice",
    (
        "My {} goes {} on Sundays.",
        "What does my {} do on Sundays?",
    ): "rowing hiking sailing skiing fishing running diving cycling climbing skating",
}
_ASKED, _REPLY_TOKENS = 25, 12


@torch.no_grad()
def conversation(setup: Setup) -> list[Row]:
    """A hundred made-up facts, ten about each person. The history is read once, which only makes this quicker."""
    model, tokenizer = load_for_serving(CHAT_MODEL), AutoTokenizer.from_pretrained(CHAT_MODEL)
    turns = [
        (statement.format(person, value := values.split()[number]), question.format(person), value)
        for (number, person), ((statement, question), values) in product(enumerate(_PEOPLE.split()), _FACTS.items())
    ]
    random.Random(setup.split).shuffle(turns)
    options, right, waits = {"max_new_tokens": _REPLY_TOKENS, "do_sample": False}, [0, 0], []
    with tempfile.TemporaryDirectory() as folder, gramtable.ConversationMemory(folder, model) as store:

        def wait_for(question: str) -> float:
            started = time.perf_counter()
            store.generate(model, store.question_ids(question), store.open(question), max_new_tokens=1)
            return time.perf_counter() - started

        for number, (statement, _, _) in enumerate(turns, 1):
            store.add(statement)
            if number in (10, len(turns)):
                waits.append(statistics.median(wait_for(question) for _, question, _ in turns[:9]))
        history = list(store._prompter.first("".join(f"{statement}\n\n" for statement, _, _ in turns)))
        started = time.perf_counter()
        cache, reading = model(torch.tensor([history]), logits_to_keep=1).cache, time.perf_counter() - started
        for _, question, value in turns[:_ASKED]:
            ids = store.question_ids(question)
            ours = store.generate(model, ids, store.open(question), **options)[0, len(ids) :]
            whole = model.generate(torch.tensor([history + ids]), cache=copy.deepcopy(cache), **options)
            for side, reply in enumerate((ours, whole[0, len(history + ids) :])):
                right[side] += value.lower() in tokenizer.decode(reply).lower()
    return [
        [f"Right answers about the first {_ASKED} of 100 turns: the store, and the whole history", str(right)[1:-1]],
        [
            "The first token after 10 and 100 turns, and reading the history",
            ", ".join(f"{own:.2f} s" for own in (*waits, reading)),
        ],
    ]
