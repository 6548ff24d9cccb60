"""What the memory costs llama.cpp, and whether it gains there what it gains in transformers."""

import random
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import gramtable
from benchmarks.cold import evict_table
from benchmarks.common import table_bytes
from benchmarks.engines.setup import Setup
from benchmarks.recall.setup import BASE, Row
from gramtable.engines.attachment import overridden
from gramtable.engines.transformers.attach import attach_view
from gramtable_pipeline.evaluation.answering import prompt_for, replies_to, scored

DOCUMENTS, TOKENS, TIMED_DOCUMENTS, TURN, ANSWER_TOKENS = 64, 192, 8, 8, 10


def step(setup: Setup) -> list[Row]:
    """Decodes and samples each run of a few tokens twice, without and with the memory, in random order."""
    llama, folder, shuffler = setup.llama(), setup.built("arxiv"), random.Random(0)
    llama._sampler, bare_decode = llama._init_sampler(temp=0), llama._ctx.decode
    rows = [["llama.cpp, a step", "Bare", "With the memory", "Cost, and its standard error"]]
    cases: dict[str, tuple[int | str, Any]] = {
        "As opened by default": ("256MiB", None),
        "The same without recall": ("256MiB", ("continuations", "back_off")),
        "DRAM at 5% of the table, and the rest cold": (table_bytes(folder) // 20, None),
    }
    for label, (dram, methods) in cases.items():
        seconds: tuple[list[float], list[float]] = [], []
        with gramtable.open(folder, dram=dram) as table, gramtable.attach(llama, table, methods=methods):
            if isinstance(dram, int):
                evict_table(folder)
            for tokens in setup.openings("unseen", TIMED_DOCUMENTS, TOKENS):
                for first, is_attached in (
                    (n, way) for n in range(0, TOKENS, TURN) for way in shuffler.sample([0, 1], 2)
                ):
                    with nullcontext() if is_attached else overridden(llama._ctx, decode=bare_decode):
                        seconds[is_attached].append(_seconds_per_token(llama, first, tokens[first : first + TURN]))
        bare, helped = np.array(seconds)
        added = (helped - bare) / bare.mean()
        cost = f"{added.mean():+.1%} ± {100 * added.std() / len(added) ** 0.5:.1f}"
        rows.append([label, f"{1000 * bare.mean():.2f} ms", f"{1000 * helped.mean():.2f} ms", cost])
    return rows


def _seconds_per_token(llama: Any, first: int, tokens: list[int]) -> float:
    llama.n_tokens, started = first, time.perf_counter()
    for token in tokens:
        llama.eval([token])
        llama.sample()
    return (time.perf_counter() - started) / len(tokens)


@torch.no_grad()
def quality(setup: Setup) -> list[Row]:
    """transformers gets the GGUF's own weights, in float32, and the same calibration."""
    gguf, questions, documents = setup.gguf(), setup.questions(), setup.openings("unseen", DOCUMENTS, TOKENS)
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype="float32")
    model.load_state_dict(AutoModelForCausalLM.from_pretrained(gguf.parent, gguf_file=gguf.name).state_dict())

    def attached(table: gramtable.Table) -> Any:
        return attach_view(model, table.reader, table.reader.generation.calibrations()[0], None)

    def answers(llama: Any) -> list[str]:
        ask = partial(llama, max_tokens=ANSWER_TOKENS, temperature=0, stop="\n")
        return [ask(prompt_for(each.text, "", None, False))["choices"][0]["text"].strip() for each in questions]

    with setup.table("arxiv") as table:
        score = partial(_llama_logits, llama := setup.llama(logits_all=True))
        perplexities = [_perplexity(score, documents)]
        with gramtable.attach(llama, table), attached(table):
            perplexities += [
                _perplexity(score, documents),
                _perplexity(lambda ids: model(ids[None]).logits[0], documents),
            ]
    with setup.table() as table:
        replies = [answers(llama := setup.llama())]
        with gramtable.attach(llama, table), attached(table):
            replies += [answers(llama), replies_to(model, questions, [""] * len(questions), False, "answering")]
    return [
        ["In Q8_0", "llama.cpp, bare", "llama.cpp, with the memory", "transformers, with the memory"],
        [f"Perplexity on {len(documents)} abstracts", *(f"{value:.2f}" for value in perplexities)],
        [f"F1 on {len(questions)} questions", *(f"{100 * scored(own, questions)['f1']:.1f}" for own in replies)],
    ]


def _llama_logits(llama: Any, ids: torch.Tensor) -> torch.Tensor:
    llama.reset()
    llama.eval(ids.tolist())
    return torch.from_numpy(llama.scores[: len(ids)])


def _perplexity(logits_of: Callable[[torch.Tensor], torch.Tensor], documents: list[list[int]]) -> float:
    losses = [torch.nn.functional.cross_entropy(logits_of(ids[:-1]), ids[1:]) for ids in torch.tensor(documents)]
    return float(torch.stack(losses).mean().exp())
