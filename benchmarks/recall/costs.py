"""The bytes and the time that recall takes."""

from benchmarks.common import table_bytes
from benchmarks.recall.setup import Row, Setup
from benchmarks.serving.decoding import step_costs
from gramtable.storage.generation import read_manifest


def size(setup: Setup) -> list[Row]:
    folder = setup.built()
    added = sum(table_bytes(folder, part) for part in ("passages", "postings", "spellings", "recall"))
    tokens = read_manifest(folder).counts["select"]["tokens"]
    return [["Bytes for each token of the corpus", "", f"{added / tokens:.1f}", ""]]


def decoding(setup: Setup) -> list[Row]:
    costs = step_costs(setup.built(), str(setup.data / f"arxiv/{setup.split}.jsonl"))
    return [
        [f"A step at batch {batch}, with DRAM at 5%", f"{bare} ms", f"{memory} ms; {cost} ± {error}", ""]
        for batch, bare, memory, cost, error in costs
    ]
