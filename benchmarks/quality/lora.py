"""The peer: LoRA of rank 16 on all linear layers, trained on the corpus for as long as the whole build takes."""

import random
import shutil
from itertools import cycle
from typing import Any

import peft
import torch

import gramtable
from benchmarks.quality.common import MODEL, TOKENS, Row, Setup, calibrate_briefly, layers_run_once, row
from gramtable.output import progress
from gramtable.pretrained.models import load_model
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.evaluation.text import Text, tokenized
from gramtable_pipeline.sources.source import documents_in
from gramtable_schemas.arrays import Array

RATES = (1e-3, 3e-3, 1e-2)
TRIAL_SHARE, TRIAL_DOCUMENTS = 1 / 6, 24  # of the time, for each rate; tuning is not charged to LoRA
PASSAGES_PER_STEP, WARM_UP = 2, 0.05


def trained(passages: list[Array], rate: float, seconds: float) -> Any:
    """The rate warms up, and then falls to zero as the time runs out."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load_model(MODEL), peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    weights, stream, tokens = [w for w in model.parameters() if w.requires_grad], cycle(passages), 0
    optimizer = torch.optim.AdamW(weights, rate)
    with progress.timed("lora", lambda: f"{tokens:,} tokens") as step:
        while step.seconds < seconds:
            for _ in range(PASSAGES_PER_STEP):
                ids = torch.from_numpy(next(stream)[None]).long().to(model.device)
                model(ids, labels=ids, use_cache=False).loss.backward()
                tokens += ids.numel()
            done = min(1, step.seconds / seconds)
            optimizer.param_groups[0]["lr"] = rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimizer.step()
            optimizer.zero_grad()
        step.result = f"{tokens:,} tokens at the rate {rate}"
    return model.merge_and_unload().eval()


def _training_text(setup: Setup, table: gramtable.Table) -> list[Array]:
    """Without the table's held-out documents, on which the two are calibrated together."""
    held_out = {tuple(passage.tolist()) for passage in table.reader.held_out()}
    documents = documents_in([str(setup.data / "arxiv" / "train")], IngestConfig())
    passages = [passage for document in tokenized(table, documents, None) for passage in document if len(passage) > 32]
    random.Random(0).shuffle(passages)
    return [passage for passage in passages if tuple(passage.tolist()) not in held_out]


def run(setup: Setup) -> list[Row]:
    for folder in ("arxiv", "arxiv.work"):
        shutil.rmtree(setup.out / folder, ignore_errors=True)
    seconds = setup.build("arxiv")
    with setup.table() as table:
        model, passages = load_model(MODEL), _training_text(setup, table)
        dev, test = (
            Text(model, table, setup.documents("arxiv", "dev"), TRIAL_DOCUMENTS, TOKENS),
            setup.text(model, table),
        )
        rate = min(RATES, key=lambda r: dev.score(trained(passages, r, TRIAL_SHARE * seconds), "dev").loss.sum())
        tuned = trained(passages, rate, seconds)
        with layers_run_once(model):
            bare = test.score(model, "bare")
            with gramtable.attach(model, table):
                memory = test.score(model, "memory")
        calibrate_briefly(tuned, table)
        with layers_run_once(tuned):
            lora = test.score(tuned, "lora")
            with gramtable.attach(tuned, table):
                both = test.score(tuned, "both")
    return [
        row(f"The table, built in {seconds:.0f} s", test.compare(bare, memory)),
        row(f"LoRA, trained for as long at the rate {rate}", test.compare(bare, lora)),
        row("The table against LoRA", test.compare(lora, memory)),
        row("LoRA and the table together", test.compare(bare, both)),
    ]
