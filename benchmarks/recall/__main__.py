"""Runs the parts that have no result yet, and prints all results as one table."""

import argparse
from pathlib import Path

from benchmarks.parts import print_table, rows_of
from benchmarks.recall import answers, copying, costs, harms
from benchmarks.recall.setup import Setup

_PARTS = (answers.questions, answers.larger, answers.sciq, copying.quotations, copying.abbreviations)
_HARMS = (answers.absent, answers.tenfold, harms.perplexity, harms.repetition, harms.small_talk, harms.tasks)
PARTS = {part.__name__: part for part in (*_PARTS, *_HARMS, costs.size, costs.decoding)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds arxiv/, wikipedia/ and benchmarks/")
parser.add_argument("--out", type=Path, default=Path("out/recall"), help="remove a part's file here to run it again")
parser.add_argument("--split", choices=("dev", "test"), default="test")
parser.add_argument("--dtype", default="bfloat16", help="of the models that answer")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
arguments = parser.parse_args()
setup = Setup(arguments.data, arguments.out, arguments.split, arguments.dtype)
rows = [["", "Bare", "With the memory", "Best passage in the prompt"]]
for name in arguments.only:
    rows += rows_of(PARTS[name], setup, arguments.out / f"{name}-{arguments.split}.json")
print_table(*rows)
