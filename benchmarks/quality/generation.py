"""What the memory does to generated text."""

import json
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

import gramtable
from benchmarks.quality.common import MODEL, Row, Setup, row
from gramtable.pretrained.models import load_model
from gramtable_pipeline.evaluation.text import paired, tokenized
from gramtable_pipeline.evaluation.variants import with_and_without

PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 48, 48, 96
DECODINGS: dict[str, dict[str, Any]] = {"greedy": {}, "sampled": {"do_sample": True, "temperature": 0.8, "top_p": 0.95}}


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


def repeats(tokens: list[int], length: int) -> list[int]:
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
                rates.append(np.array([len(repeats(tokens, 4)) / max(1, len(tokens) - 3) for tokens in outputs]))
                samples[f"{decoding}, {name}"] = [tokenizer.decode(tokens) for tokens in outputs]
            rows.append(
                row(f"Repeated 4-grams, {decoding}", {"rate": paired(rates[0], rates[1], np.ones(PROMPTS))}, "rate")
            )
    (setup.out / "samples.json").write_text(
        json.dumps({"prompts": tokenizer.batch_decode(prompts), **samples}, indent=1)
    )
    return rows
