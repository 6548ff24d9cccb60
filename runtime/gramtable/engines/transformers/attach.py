"""Puts together a memory and its methods for a model, and refuses what can't work."""

import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from gramtable.decoding.memory import WHOLE, Memory, View, checked_strength
from gramtable.engines.attachment import Attachment, no_table
from gramtable.engines.transformers.architecture import checked_layer, stop_tokens_of, vocab_size_of
from gramtable.engines.transformers.attachment import ModelAttachment
from gramtable.engines.transformers.guessing import Guessing
from gramtable.engines.transformers.hooks import Hooks
from gramtable.engines.transformers.identity import calibration_for
from gramtable.engines.transformers.methods import BACK_OFF, methods_for, settings_by_name
from gramtable.engines.transformers.prefetch import Prefetch
from gramtable.engines.transformers.setup import Setup
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.phrases.table import Table
from gramtable.storage.handle import reader_of
from gramtable_schemas.arrays import Array


def attach_methods(
    model: Any,
    table: Table | None,
    tokenizer: Any,
    methods: Any,
    layer: int | None,
    prefetch: Prefetch,
    strength: float,
) -> Attachment:
    """Does what `gramtable.attach` does."""
    settings = settings_by_name(default_methods(table) if methods is None else methods)
    layer, strength = checked_layer(model, layer, "layer"), checked_strength(strength)
    if table is None:
        return ModelAttachment(
            model, Hooks(model, None, methods_for(Setup(model, settings, layer, None, strength)), False)
        )
    if not isinstance(table, Table):
        raise no_table(table)
    reader = reader_of(table)
    check_tokenizer(model, reader, tokenizer)
    calibration = calibration_for(model, reader.generation.calibrations())
    memory = memory_for(model, table, calibration.arrays if calibration else {}, settings, strength=strength)
    chosen = methods_for(setup := Setup(model, settings, layer, memory, strength))
    if any(method.reads_table for method in chosen):
        if calibration is None and settings.keys() != {"recall"}:
            warnings.warn(
                f"{reader.path} is not calibrated for this model, so it uses cautious default gates and no vectors. "
                + setup.how_to_calibrate(),
                stacklevel=3,
            )
        if prefetch.guess:
            chosen.append(Guessing(model, prefetch, calibration, chosen))
    return ModelAttachment(model, Hooks(model, memory, chosen, prefetch.known))


def attach_view(
    model: Any, table: Table, arrays: Mapping[str, Array], methods: Collection[str], view: View = WHOLE
) -> Attachment:
    """Attaches a part of a table, with arrays that were fitted to that part, for an evaluation."""
    settings = settings_by_name(methods)
    memory = memory_for(model, table, arrays, settings, view)
    return ModelAttachment(model, Hooks(model, memory, methods_for(Setup(model, settings, None, memory)), True))


def default_methods(table: Table | None) -> tuple[str, ...]:
    has_passages = isinstance(table, Table) and reader_of(table).passages is not None
    return "continuations", "vectors", BACK_OFF, *("recall",) * has_passages


def memory_for(
    model: Any,
    table: Table,
    arrays: Mapping[str, Array],
    names: Collection[str],
    view: View = WHOLE,
    strength: float = 1.0,
) -> Memory:
    vocab_size, stops = vocab_size_of(model), stop_tokens_of(model)
    return Memory(
        partial(reader_of, table), arrays, vocab_size, stops, back_off=BACK_OFF in names, strength=strength, view=view
    )
