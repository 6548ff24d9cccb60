"""What the memory does to generated text, and how much drafting speeds it up."""

import json
import time
from collections import Counter
from contextlib import nullcontext
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

import gramtable
from benchmarks.quality.common import MODEL, Row, Setup, row
from gramtable_pipeline.evaluation.text import paired, tokenized
from gramtable_pipeline.evaluation.variants import with_and_without
from gramtable_pipeline.models.causal import load_model

PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 48, 48, 96
DECODINGS: dict[str, dict[str, Any]] = {"greedy": {}, "sampled": {"do_sample": True, "temperature": 0.8, "top_p": 0.95}}
DRAFTED_PROMPTS, DRAFTED_TOKENS, LOOP = 12, 48, 8


def _prompts(setup: Setup, table: gramtable.Table, count: int) -> torch.Tensor:
    documents = islice(tokenized(table, setup.documents("arxiv", "test"), PROMPT_TOKENS), count)
    return torch.from_numpy(np.stack([passages[0] for passages in documents])).long()


def _generate(model: Any, prompts: torch.Tensor, tokens: int, **options: Any) -> list[list[int]]:
    torch.manual_seed(0)
    stop, ids = model.generation_config.eos_token_id, prompts.to(model.device)
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, pad_token_id=stop, **options
    )
    return [list(takewhile(stop.__ne__, new)) for new in output[:, ids.shape[1] :].tolist()]


def _repeats(tokens: list[int], length: int) -> list[int]:
    """Where a run of that length starts that has occurred before."""
    runs = [tuple(tokens[start : start + length]) for start in range(len(tokens) - length + 1)]
    return [start for start, run in enumerate(runs) if run in runs[:start]]


def repetition(setup: Setup) -> list[Row]:
    """Also leaves the texts in samples.json, to be read."""
    rows, samples = [], {}
    with setup.table() as table:
        model, prompts = load_model(MODEL), _prompts(setup, table, PROMPTS)
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        for decoding, options in DECODINGS.items():
            rates = []
            for name, variant in with_and_without(model, table).items():
                with variant():
                    outputs = _generate(model, prompts, NEW_TOKENS, **options)
                rates.append(np.array([len(_repeats(tokens, 4)) / max(1, len(tokens) - 3) for tokens in outputs]))
                samples[f"{decoding}, {name}"] = [tokenizer.decode(tokens) for tokens in outputs]
            rows.append(
                row(f"Repeated 4-grams, {decoding}", {"rate": paired(rates[0], rates[1], np.ones(PROMPTS))}, "rate")
            )
    (setup.out / "samples.json").write_text(
        json.dumps({"prompts": tokenizer.batch_decode(prompts), **samples}, indent=1)
    )
    return rows


def drafting(setup: Setup) -> list[Row]:
    """Each output is cut where it starts to loop. The ways take turns on each prompt, and the prompt's step counts."""
    rows = []
    with setup.table() as table:
        model, prompts = load_model(MODEL), _prompts(setup, table, DRAFTED_PROMPTS)
        for label, memory in {"with the memory": ("continuations", "vectors", "back_off"), "bare model": ()}.items():
            with gramtable.attach(model, table, methods=memory) if memory else nullcontext():
                outputs = _generate(model, prompts, DRAFTED_TOKENS + LOOP)
            ways: dict[str, tuple[tuple[str, ...], dict[str, int]]] = {
                "plain": (memory, {}),
                "drafting": ((*memory, "drafting"), {}),
                "prompt lookup": (memory, {"prompt_lookup_num_tokens": 7}),
            }
            sums = {way: Counter[str]() for way in ways}
            for prompt, output in zip(prompts.split(1), outputs, strict=True):
                expected = output[: min([DRAFTED_TOKENS, *_repeats(output, LOOP)])]
                for way, (methods, options) in ways.items() if expected else ():
                    with gramtable.attach(model, table, methods=methods) if methods else nullcontext():
                        sums[way].update(_timed(model, prompt, expected, options))
            plain = sums.pop("plain")
            for way, own in sums.items():
                speeds = [f"{1e6 * each['tokens'] / each['microseconds']:.1f}" for each in (plain, own)]
                accepted = f"{(own['tokens'] - own['steps']) / max(1, own['drafted']):.0%} of {own['drafted']} accepted"
                speedup = f"{plain['microseconds'] / own['microseconds']:.2f}x"
                rows.append([f"Tokens/s by {way}, {label}", *speeds, f"{speedup}; {accepted}"])
    return rows


def _timed(model: Any, prompt: torch.Tensor, expected: list[int], options: dict[str, int]) -> dict[str, int]:
    checked: list[int] = []
    with model.register_forward_hook(lambda _model, _inputs, output: checked.append(output.logits.shape[1])):
        started = time.perf_counter()
        (output,) = _generate(model, prompt, len(expected), **options)
        microseconds = round(1e6 * (time.perf_counter() - started))
    if output != expected:
        raise SystemExit(f"Decoding with {options} gave other tokens than plain greedy decoding.")
    steps = len(checked)
    return {"tokens": len(output), "microseconds": microseconds, "steps": steps, "drafted": sum(checked) - steps}
