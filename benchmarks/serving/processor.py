"""A call of logits_processor beside the last release's, from DRAM, on the logits of the table's own model."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.common import passages_of, table_bytes
from benchmarks.release import ROOT, process_importing_from, unpack_release
from benchmarks.serving.processor_calls import timed_call
from gramtable.output.wording import columns
from gramtable.pretrained.models import load_model
from gramtable.storage.generation import read_manifest

PASSAGES, TOKENS, EVERY = 16, 160, 8
CASES = {  # the batch, whether it is in tensors, and whether the CPU's caches are emptied
    "batch 1, tensors, cold": (1, True, True),
    "batch 1, arrays, cold": (1, False, True),
    "batch 1, tensors, warm": (1, True, False),
    "batch 16, tensors, cold": (16, True, True),
}
_RELEASE = "9607bc8"  # the first


def run(table: Path, text: str, scratch: Path) -> None:
    tokenizer, dram = read_manifest(table).tokenizer, 2 * table_bytes(table)
    assert tokenizer
    tokens = np.stack([passage for passage in passages_of(table, text, TOKENS) if len(passage) == TOKENS][:PASSAGES])
    tokens, ends = tokens.astype(np.int64), torch.arange(EVERY - 1, TOKENS, EVERY)
    with torch.inference_mode():
        logits = load_model(tokenizer.model)(torch.from_numpy(tokens), logits_to_keep=ends).logits.float().cpu().numpy()

    rows: list[tuple[str, ...]] = [("", f"{_RELEASE}: median us", "now", "ratio", "largest difference")]
    with process_importing_from(unpack_release(scratch, _RELEASE)) as released, process_importing_from(ROOT) as current:
        for name, (size, *options) in CASES.items():
            seconds, difference = [], 0.0
            for first in range(0, len(tokens), size):
                for place, end in enumerate(ends.tolist()):
                    batch = tokens[first : first + size, : end + 1], logits[first : first + size, place]
                    (before, old), (now, new) = (
                        worker.submit(timed_call, table, dram, *batch, *options).result()
                        for worker in (released, current)
                    )
                    seconds.append((before, now))
                    difference = max(difference, np.abs(new - old).max())
            before, now = 1e6 * np.median(seconds, axis=0)
            rows.append((name, f"{before:.0f}", f"{now:.0f}", f"{now / before:.3f}", f"{difference:.1e}"))
    print(columns(rows))
