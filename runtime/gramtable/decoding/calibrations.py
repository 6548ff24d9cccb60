"""Joins a table with a model's calibration and the methods that change logits, for any engine."""

import json
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from gramtable.decoding.continuations import Continuations
from gramtable.decoding.recall.method import Recall
from gramtable.decoding.step import WHOLE, CalibratedTable, Method, View
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.held_out import how_to_give_text

_IN_HUB_CACHE = re.compile("/models--([^/]+)/snapshots/")
LOGIT_METHODS: dict[str, Callable[[CalibratedTable], Method]] = {"continuations": Continuations, "recall": Recall}


def calibrated_table(
    reader: PhraseReader,
    calibration: Calibration | None,
    vocab_size: int,
    stop_tokens: Iterable[int],
    methods: Collection[str],
    strength: float = 1.0,
    view: View = WHOLE,
) -> CalibratedTable:
    """Gives it those of the `methods` that change only logits. An engine adds the others."""
    arrays, back_off = calibration.arrays if calibration else {}, "back_off" in methods
    table = CalibratedTable(reader, arrays, vocab_size, stop_tokens, back_off=back_off, strength=strength, view=view)
    table.methods += [make(table) for name, make in LOGIT_METHODS.items() if name in methods]
    return table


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
    if named:
        model = f"one of the {len(named)} sets of weights named '{name}'"
        remedy = f"For the full gain keep only its newest .calibration file in {reader.generation.folder}"
    elif name:
        model, remedy = f"'{name}'", how_to_calibrate(reader, name)
    else:
        model, remedy = "a model with no name", "For the full gain name yours as model="
    warn_uncalibrated(reader, model, remedy, stacklevel=5)
    return None


def warn_uncalibrated(reader: PhraseReader, model: str, remedy: str, stacklevel: int = 4) -> None:
    others = ", ".join(found.model for found in reader.generation.calibrations()) or "no model"
    problem = f"{reader.path} is not calibrated for {model} (but for: {others})"
    warnings.warn(f"{problem}, so it uses cautious default gates and no vectors. {remedy}", stacklevel=stacklevel)


def how_to_calibrate(reader: PhraseReader, model: str) -> str:
    if "held_out" not in reader.manifest.files:
        return f"It has no held-out text. {how_to_give_text(reader.path)} --model {model or 'MODEL'}"
    return f"Run: gramtable calibrate {reader.path} --model {model or 'MODEL'}"
