"""Runs the parts that have no result yet, and prints each one's table."""

from benchmarks.engines import drafting, exported, llama, slow_drive
from benchmarks.engines.setup import Setup
from benchmarks.parts import parser_for, print_table, rows_of

PARTS = {
    "step": llama.step,
    "quality": llama.quality,
    "drafting": drafting.in_transformers,
    "bfloat16": drafting.in_bfloat16,
    "llama-drafting": drafting.in_llama_cpp,
    "exported": exported.run,
    "slow-drive": slow_drive.run,
}

parser = parser_for(PARTS, "out/recall")
parser.add_argument("--split", choices=("dev", "test"), default="test")
arguments = parser.parse_args()
setup = Setup(arguments.data, arguments.out, arguments.split, "float32")
for name in arguments.only:
    print_table(*rows_of(PARTS[name], setup, arguments.out / f"{name}-{arguments.split}.json"))
