"""Times a decoding step on a GPU, without and with the memory: `python -m benchmarks.gpu`.

The model has SmolLM2-135M's shape and random weights, and the table is the tests' own, so nothing is downloaded.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import gramtable
from benchmarks.stepping import twin_of
from benchmarks.turns import seconds_in_turns
from gramtable.output.progress import Activity
from gramtable.output.wording import columns
from gramtable.storage.handle import reader_of
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.config import CalibrateConfig

_FIXTURES = Path(__file__).parents[1] / "tests/fixtures/tiny"
_SHAPE = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
_PROMPT_TOKENS, _NEW_TOKENS, _REPEATS = 24, 48, 7


def _generate(model: Any, ids: torch.Tensor, cache: str | None) -> None:
    options = {"max_new_tokens": _NEW_TOKENS, "eos_token_id": None, "cache_implementation": cache}
    model.generate(ids, attention_mask=torch.ones_like(ids), **options).tolist()


def _row(name: str, models: list[Any], ids: torch.Tensor, cache: str | None) -> tuple[str, ...]:
    seconds = seconds_in_turns([partial(_generate, model, ids, cache) for model in models], _REPEATS)
    bare, helped = (1000 * statistics.median(own) / _NEW_TOKENS for own in seconds)
    return name, str(len(ids)), f"{bare:.2f}", f"{helped:.2f}", f"{helped / bare - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiled", action="store_true", help="also with a static cache, which is compiled")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        print("torch finds no GPU on this machine, so no step was timed.")
        return
    tokenizer = AutoTokenizer.from_pretrained(_FIXTURES / "llama")
    texts = [json.loads(line)["text"] for line in (_FIXTURES / "docstrings.jsonl").read_text().splitlines()]
    prompts = [ids[:_PROMPT_TOKENS] for ids in tokenizer(texts)["input_ids"] if len(ids) >= _PROMPT_TOKENS]
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=49_152, num_hidden_layers=30, bos_token_id=0, eos_token_id=0, **_SHAPE)
    config.name_or_path = tokenizer.name_or_path
    bare = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to("cuda").eval()
    models = [bare, twin_of(bare)]
    rows: list[tuple[str, ...]] = [("cache", "batch", "bare ms", "with memory ms", "cost")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        gramtable.open(shutil.copytree(_FIXTURES / "passage-table", Path(scratch, "table"))) as table,
    ):
        calibrate(bare, reader_of(table), CalibrateConfig(), Activity("calibrate"))
        with gramtable.attach(models[1], table):
            ids = torch.tensor(prompts[:16], device="cuda")
            rows += [_row("dynamic", models, ids[:size], None) for size in (1, 16)]
            rows += [_row("static, compiled", models, ids[:1], "static")] if arguments.compiled else []
    print(f"A step on {torch.cuda.get_device_name()}, in bfloat16\n{columns(rows)}")


if __name__ == "__main__":
    main()
