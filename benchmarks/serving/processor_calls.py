"""Times calls of `logits_processor`, in whichever version of gramtable this process imports."""

import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gramtable
from gramtable_schemas.manifest import MANIFEST_NAME

_ABOVE_ANY_CPU_CACHE = 256 << 20  # bytes


@functools.cache
def _prepared(table: Path, dram: int) -> tuple[Callable[[Any, Any], Any], Any]:
    opened = gramtable.open(table, dram=dram)
    model = json.loads((table / MANIFEST_NAME).read_bytes())["tokenizer"]["model"]
    return gramtable.logits_processor(opened, model=model), np.ones(_ABOVE_ANY_CPU_CACHE // 8)


def timed_call(table: Path, dram: int, tokens: Any, logits: Any, as_tensors: bool, is_cold: bool) -> tuple[float, Any]:
    """Returns the seconds and the new logits."""
    processor, ballast = _prepared(table, dram)
    arguments = [torch.from_numpy(array) if as_tensors else array for array in (tokens, logits)]
    processor(*arguments)  # so that every page of the index is mapped
    if is_cold:
        ballast += 1
    started = time.perf_counter()
    result = processor(*arguments)
    return time.perf_counter() - started, np.asarray(result)
