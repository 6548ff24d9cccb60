"""Puts together what the chosen methods need, and refuses what can't work."""

import warnings
from collections.abc import Mapping
from typing import Any

from gramtable.decoding.memory import WHOLE, Head, Memory, View
from gramtable.engines.transformers.architecture import stop_tokens_of
from gramtable.engines.transformers.attachment import Attachment
from gramtable.engines.transformers.drafting import drafting
from gramtable.engines.transformers.guessing import Guesser
from gramtable.engines.transformers.hooks import Schedule
from gramtable.engines.transformers.identity import calibration_for
from gramtable.engines.transformers.options import Methods, Prefetch
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.phrases.table import Table
from gramtable.storage.handle import reader_of
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import HOW_TO_HOLD_OUT


def attach_methods(model: Any, table: Table | None, tokenizer: Any, methods: Methods, prefetch: Prefetch) -> Attachment:
    if table is None and not (methods.applies_table or methods.drafting):
        return Attachment(model, Schedule(model, methods, prefetch, None, None))
    if not isinstance(table, Table):
        raise Error(
            f"gramtable.attach takes a table from gramtable.open, not {type(table).__name__}. Only NGM needs none."
        )
    reader = reader_of(table)
    check_tokenizer(model, reader, tokenizer)
    calibration = calibration_for(model, reader.generation.calibrations())
    if methods.applies_table:
        remedy = f"Run: gramtable calibrate {reader.path} --model {model.name_or_path or 'MODEL'}"
        if "held_out" not in reader.manifest.files:
            remedy = f"It has no held-out text to calibrate on. {HOW_TO_HOLD_OUT}"
        if (methods.tf_engram or not methods.continuations) and not reader.dim:
            raise Error(f"{reader.path} has no vectors. Build it with embed.max_vectors above 0, or use continuations.")
        if calibration is None and (methods.tf_engram or not methods.continuations):
            raise Error(f"{reader.path} is not calibrated for this model, which its vectors need. {remedy}")
        if calibration is None:
            warnings.warn(
                f"{reader.path} is not calibrated for this model, so it uses cautious default gates and no vectors. "
                + remedy,
                stacklevel=3,
            )
    memory = Memory(table, calibration.arrays if calibration else {}, methods, head_of(model))
    guesser = Guesser(model, prefetch, calibration) if prefetch.guess and methods.applies_table else None
    schedule = Schedule(model, methods, prefetch, memory if methods.applies_table else None, guesser)
    return Attachment(model, schedule, [drafting(model, memory)] if methods.drafting else [])


def attach_view(
    model: Any, table: Table, arrays: Mapping[str, Array], methods: Methods, view: View = WHOLE
) -> Attachment:
    """For evaluations: a part of a table, with arrays that were fitted to that part."""
    memory = Memory(table, arrays, methods, head_of(model), view)
    return Attachment(model, Schedule(model, methods, Prefetch(), memory, None))


def head_of(model: Any) -> Head:
    weight = model.get_output_embeddings().weight
    return Head(len(weight), weight.device, stop_tokens_of(model))
