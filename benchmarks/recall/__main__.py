"""Runs the parts that have no result yet, and prints all results as one table."""

from benchmarks.parts import parser_for, print_table, rows_of
from benchmarks.recall import answers, copying, costs, harms
from benchmarks.recall.setup import Setup

_PARTS = (answers.questions, answers.larger, answers.sciq, copying.quotations, copying.abbreviations)
_HARMS = (answers.absent, answers.tenfold, harms.perplexity, harms.repetition, harms.small_talk, harms.tasks)
PARTS = {part.__name__: part for part in (*_PARTS, *_HARMS, costs.size, costs.decoding)}

parser = parser_for(PARTS, "out/recall")
parser.add_argument("--split", choices=("dev", "test"), default="test")
parser.add_argument("--dtype", default="bfloat16", help="of the models that answer")
arguments = parser.parse_args()
setup = Setup(arguments.data, arguments.out, arguments.split, arguments.dtype)
rows = [["", "Bare", "With the memory", "Best passage in the prompt"]]
for name in arguments.only:
    rows += rows_of(PARTS[name], setup, arguments.out / f"{name}-{arguments.split}.json")
print_table(*rows)
