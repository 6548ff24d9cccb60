"""How much drafting speeds up greedy decoding.

Each output is cut where it starts to loop, because any drafter shines on a loop. Each way is set against the time that
the engine with no table takes for as many tokens. The prompt's step counts.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any, NamedTuple

import torch
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

import gramtable
from benchmarks.engines.setup import Setup
from benchmarks.quality.generation import repeats
from benchmarks.recall.setup import BASE, Row
from benchmarks.stepping import twin_of

PROMPT_TOKENS, NEW_TOKENS, LOOP, LOOKED_UP = 48, 64, 8, 10
TEXTS = {"corpus": "The corpus's documents", "unseen": "Unseen abstracts", "foreign": "Wikipedia"}
_MEMORY = ("continuations", "recall", "back_off")

Run = Callable[[list[int], int], tuple[list[int], list[float]]]  # so many tokens after a prompt, and when each came


class Way(NamedTuple):
    run: Run
    has_memory: bool


def before_loop(tokens: list[int]) -> list[int]:
    tokens = list(takewhile(bool, tokens))  # 0 ends a text
    return tokens[: min([NEW_TOKENS, *repeats(tokens, LOOP)])]


def _compare(
    setup: Setup,
    count: int,
    bare: Run,
    with_memory: Callable[[list[list[int]]], list[list[int]]],
    ways: dict[str, Way],
    engine: str,
) -> list[Row]:
    rows = [[engine, "Bare tokens/s", *ways, "Outputs unchanged"]]
    for kind, label in TEXTS.items():
        prompts, unchanged, speeds = setup.openings(kind, count, PROMPT_TOKENS), list[bool](), []
        seconds = {name: [0.0, 0.0] for name in ways}
        for prompt, helped in zip(prompts, with_memory(prompts), strict=True):
            plain, times = bare(prompt, NEW_TOKENS + LOOP)
            speeds.append(NEW_TOKENS / times[NEW_TOKENS - 1])
            for name, (run, has_memory) in ways.items():
                if expected := before_loop(helped if has_memory else plain):
                    tokens, own = run(prompt, len(expected))
                    seconds[name][0] += times[len(expected) - 1]
                    seconds[name][1] += own[-1]
                    unchanged += [tokens == expected] * ("lookup" not in name.lower())
        speedups = (f"{before / after:.2f}x" for before, after in seconds.values())
        rows.append([label, f"{sum(speeds) / len(speeds):.1f}", *speedups, f"{sum(unchanged)} of {len(unchanged)}"])
    return rows


class _Clock:
    """A streamer that notes when each token comes."""

    def __init__(self) -> None:
        self.started, self.times = time.perf_counter(), list[float]()

    def put(self, tokens: torch.Tensor) -> None:
        self.times += [time.perf_counter() - self.started] * tokens.numel()

    def end(self) -> None:
        self.times[-1] = time.perf_counter() - self.started


def _generating(model: Any, **options: Any) -> Run:
    def run(prompt: list[int], new: int) -> tuple[list[int], list[float]]:
        ids, clock = torch.tensor([prompt]), _Clock()
        asked = {"max_new_tokens": new, "eos_token_id": None, "streamer": clock, **options}
        output = model.generate(ids, attention_mask=torch.ones_like(ids), **asked)
        return output[0, len(prompt) :].tolist(), clock.times[len(prompt) :]

    return run


def in_transformers(setup: Setup) -> list[Row]:
    bare = setup.model(BASE)
    helped, drafted, alone = (twin_of(bare) for _ in range(3))

    def with_memory(prompts: list[list[int]]) -> Any:
        ids = torch.tensor(prompts)
        output = helped.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS + LOOP)
        return output[:, PROMPT_TOKENS:].tolist()

    with setup.table("arxiv") as table:
        gramtable.attach(helped, table)
        gramtable.attach(drafted, table, methods=(*_MEMORY, "vectors", "drafting"))
        gramtable.attach(alone, table, methods=("drafting", "back_off"))
        ways = {
            "The memory and drafting": Way(_generating(drafted), True),
            "The memory and prompt lookup": Way(_generating(helped, prompt_lookup_num_tokens=LOOKED_UP), True),
            "Drafting alone": Way(_generating(alone), False),
            "Prompt lookup alone": Way(_generating(bare, prompt_lookup_num_tokens=LOOKED_UP), False),
        }
        return _compare(setup, 12, _generating(bare), with_memory, ways, "transformers")


def in_bfloat16(setup: Setup) -> list[Row]:
    """On a CPU with instructions for bfloat16, a step of a few tokens costs no more than a step of one."""
    bare = replace(setup, dtype="bfloat16").model(BASE)
    with setup.table("arxiv") as table:
        gramtable.attach(drafted := twin_of(bare), table, methods=(*_MEMORY, "vectors", "drafting"))
        plain, run, seconds = _generating(bare), _generating(drafted), [0.0, 0.0]
        for prompt in setup.openings("unseen", 12, PROMPT_TOKENS):
            tokens, times = run(prompt, NEW_TOKENS + LOOP)
            if kept := len(before_loop(tokens)):
                seconds = [seconds[0] + plain(prompt, kept)[1][-1], seconds[1] + times[kept - 1]]
    return [["transformers, bfloat16", "The memory and drafting"], [TEXTS["unseen"], f"{seconds[0] / seconds[1]:.2f}x"]]


def _timed(llama: Any) -> Run:
    def run(prompt: list[int], new: int) -> tuple[list[int], list[float]]:
        llama.reset()
        started, tokens = time.perf_counter(), iter(llama.generate(prompt, temp=0))
        timed: Iterator[tuple[int, float]] = ((token, time.perf_counter() - started) for token in tokens)
        output, times = zip(*islice(timed, new), strict=True)
        return list(output), list(times)

    return run


def in_llama_cpp(setup: Setup) -> list[Row]:
    bare, helped, drafted, alone = (setup.llama() for _ in range(4))
    looking = setup.llama(draft_model=LlamaPromptLookupDecoding(num_pred_tokens=2), logits_all=True)  # 2 for a CPU

    def with_memory(prompts: list[list[int]]) -> list[list[int]]:
        return [_timed(helped)(prompt, NEW_TOKENS + LOOP)[0] for prompt in prompts]

    with setup.table("arxiv") as table, ExitStack() as attached:
        for llama, methods in ((helped, _MEMORY), (drafted, (*_MEMORY, "drafting")), (alone, ("drafting", "back_off"))):
            attached.enter_context(gramtable.attach(llama, table, methods=methods))
        ways = {
            "The memory and drafting": Way(_timed(drafted), True),
            "Drafting alone": Way(_timed(alone), False),
            "Prompt lookup alone": Way(_timed(looking), False),
        }
        return _compare(setup, 12, _timed(bare), with_memory, ways, "llama.cpp")
