"""Runs the parts that have no result yet, and prints all results as one table."""

import argparse
import json
from pathlib import Path

from benchmarks.recall import answers, copying, costs, harms
from benchmarks.recall.setup import Setup

_PARTS = (answers.questions, answers.larger, answers.chat, answers.sciq, copying.quotations, copying.abbreviations)
_HARMS = (answers.absent, answers.tenfold, harms.perplexity, harms.repetition, harms.small_talk, harms.tasks)
PARTS = {part.__name__: part for part in (*_PARTS, *_HARMS, costs.size, costs.decoding)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds arxiv/, wikipedia/ and benchmarks/")
parser.add_argument("--out", type=Path, default=Path("out/recall"), help="remove a part's file here to run it again")
parser.add_argument("--split", choices=("dev", "test"), default="test")
parser.add_argument("--dtype", default="bfloat16", help="of the models that answer")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
setup = Setup(arguments.data, arguments.out, arguments.split, arguments.dtype)
rows = [["", "Bare", "With the memory", "Best passage in the prompt"], ["---"] * 4]
for name in arguments.only:
    result = arguments.out / f"{name}-{arguments.split}.json"
    if not result.exists():
        result.write_text(json.dumps(PARTS[name](setup), indent=1))
    rows += json.loads(result.read_text())
print("\n".join(f"| {' | '.join(row)} |" for row in rows))
