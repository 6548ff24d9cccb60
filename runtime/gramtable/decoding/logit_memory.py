"""Puts together a memory that changes only logits, for an engine that shows no hidden states."""

import json
import re
import warnings
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from gramtable.decoding.continuations import Continuations
from gramtable.decoding.memory import Memory
from gramtable.decoding.recall.method import Recall
from gramtable.phrases.reader import PhraseReader
from gramtable.phrases.table import Table
from gramtable.storage.handle import reader_of
from gramtable_schemas.calibration import Calibration

_IN_HUB_CACHE = re.compile("/models--([^/]+)/snapshots/")


def default_methods(reader: PhraseReader) -> tuple[str, ...]:
    return "continuations", "back_off", *("recall",) * bool(reader.passages)


def logit_memory(
    table: Table,
    calibration: Calibration | None,
    vocab_size: int,
    stop_tokens: Iterable[int],
    methods: Collection[str],
    strength: float = 1.0,
) -> Memory:
    arrays, back_off = calibration.arrays if calibration else {}, "back_off" in methods
    memory = Memory(partial(reader_of, table), arrays, vocab_size, stop_tokens, back_off=back_off, strength=strength)
    kinds = {"continuations": Continuations, "recall": Recall}
    memory.methods += [kind(memory) for name, kind in kinds.items() if name in methods]
    return memory


def added_tokens(reader: PhraseReader) -> dict[int, bool]:
    """Tells of each token that was added to the table's vocabulary whether it is special."""
    return {token["id"]: token["special"] for token in json.loads(reader.tokenizer_json())["added_tokens"]}


def calibration_named(name: str | None, reader: PhraseReader) -> Calibration | None:
    """Finds a model's calibration by its name, if only one has it. A folder is calibrated under its absolute path."""
    cached = _IN_HUB_CACHE.search(name or "")  # offline, vLLM knows a model by this path alone
    names = (name, str(Path(name).resolve()), cached and cached[1].replace("--", "/")) if name else ()
    calibrations = reader.generation.calibrations()
    if len(named := [found for found in calibrations if found.model in names]) == 1:
        return named[0]
    models = ", ".join(found.model for found in calibrations) or "no model"
    if named:
        why = f"is calibrated for {len(named)} sets of weights named '{name}'"
        remedy = f"keep only the newest .calibration file for that model in {reader.generation.folder}"
    elif name:
        why = f"is not calibrated for '{name}' (but for: {models})"
        remedy = f"run: gramtable calibrate {reader.path} --model {name}"
    else:
        why, remedy = f"is calibrated for {models}, and the processor was told no model", "name yours as model="
    warnings.warn(f"{reader.path} {why}, so it uses cautious default gates. For the full gain {remedy}", stacklevel=4)
    return None
