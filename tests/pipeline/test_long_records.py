"""A record of the greatest length fits a worker's memory."""

import pickle
import subprocess
import sys

import pytest

from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable_pipeline.sources.limits import RECORD_CHARACTERS
from gramtable_pipeline.tokens.vocabulary import stored_vocabulary

# It runs in a new process, whose peak is its own.
WORKER = """
import pickle, sys
import pyarrow as pa
from gramtable_pipeline.mining.ngrams import NgramSpec, count_chunk
from gramtable_pipeline.passages.cutting import Cutter
from gramtable_pipeline.stages.batching import token_chunks

vocabulary, unit, length = pickle.load(sys.stdin.buffer)
tokens = vocabulary.encode([unit * (length // len(unit))]).values
spec = NgramSpec(vocabulary.info.vocab_size, range(2, 3), 2)
for chunk, overlap in token_chunks([pa.record_batch({"tokens": [tokens.tobytes()]})]):
    list(count_chunk(chunk, spec, 4, overlap=overlap))
assert sum(len(cut.tokens) for cut in Cutter(tokens[:-1], vocabulary.spellings(), None)) == len(tokens) - 1
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slowest
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("unit", ["a", "これはいいです。"], ids=["letter", "japanese"])
def test_a_record_with_no_spaces_is_tokenized_mined_and_cut_within_a_workers_memory(unit, tmp_path):
    vocabulary = stored_vocabulary(load_tokenizer("HuggingFaceTB/SmolLM2-135M"), "model", tmp_path)
    task = pickle.dumps((vocabulary, unit, RECORD_CHARACTERS))
    peak_kib = int(subprocess.check_output([sys.executable, "-c", WORKER], input=task))
    assert peak_kib < 1.5 * (1 << 20)
