"""Runs the parts that have no result yet, and prints each one's table."""

import argparse
import json
from pathlib import Path

from benchmarks.engines import drafting, exported, llama, slow_drive
from benchmarks.engines.setup import Setup

PARTS = {
    "step": llama.step,
    "quality": llama.quality,
    "drafting": drafting.in_transformers,
    "bfloat16": drafting.in_bfloat16,
    "llama-drafting": drafting.in_llama_cpp,
    "exported": exported.run,
    "slow-drive": slow_drive.run,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds arxiv/, wikipedia/ and benchmarks/")
parser.add_argument("--out", type=Path, default=Path("out/recall"), help="remove a part's file here to run it again")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--split", choices=("dev", "test"), default="test")
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
for name in arguments.only:
    result = arguments.out / f"{name}-{arguments.split}.json"
    if not result.exists():
        rows = PARTS[name](Setup(arguments.data, arguments.out, arguments.split, "float32"))
        result.write_text(json.dumps(rows, indent=1))
    heading, *rows = json.loads(result.read_text())
    print(
        "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)), end="\n\n", flush=True
    )
