"""Runs the parts that have no result yet, and prints all results as one table."""

from benchmarks.parts import parser_for, print_table, rows_of
from benchmarks.quality import claims, generation, lora, perplexity, tasks
from benchmarks.quality.common import Setup

# The first builds the arXiv table, which the others use.
PARTS = {
    "lora": lora.run,
    "methods": perplexity.methods,
    "elsewhere": perplexity.elsewhere,
    "repetition": generation.repetition,
    "tasks": tasks.run,
    "larger": perplexity.larger,
    "claims": claims.run,
}

parser = parser_for(PARTS, "out/quality")
arguments = parser.parse_args()
rows = [["", "Without", "With", "Change, and its 95% interval"]]
for name in arguments.only:
    rows += rows_of(PARTS[name], Setup(arguments.data, arguments.out), arguments.out / f"{name}.json")
print_table(*rows)
