"""Puts together a memory and its methods for a model, and refuses what can't work."""

import warnings
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from gramtable.decoding.memory import WHOLE, Memory, View
from gramtable.engines.transformers.architecture import checked_layer, stop_tokens_of
from gramtable.engines.transformers.attachment import Attachment
from gramtable.engines.transformers.guessing import Guessing
from gramtable.engines.transformers.hooks import Hooks
from gramtable.engines.transformers.identity import calibration_for
from gramtable.engines.transformers.methods import BACK_OFF, methods_for, settings_by_name
from gramtable.engines.transformers.prefetch import Prefetch
from gramtable.engines.transformers.setup import Setup, no_table
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.phrases.table import Table
from gramtable.storage.handle import reader_of
from gramtable_schemas.arrays import Array


def attach_methods(
    model: Any, table: Table | None, tokenizer: Any, methods: Any, layer: int | None, prefetch: Prefetch
) -> Attachment:
    """Does what `gramtable.attach` does."""
    settings, layer = settings_by_name(methods), checked_layer(model, layer, "layer")
    if table is None:
        return Attachment(model, Hooks(model, None, methods_for(Setup(model, settings, layer, None)), False))
    if not isinstance(table, Table):
        raise no_table(table)
    reader = reader_of(table)
    check_tokenizer(model, reader, tokenizer)
    calibration = calibration_for(model, reader.generation.calibrations())
    memory = _memory(model, table, calibration.arrays if calibration else {}, settings)
    chosen = methods_for(setup := Setup(model, settings, layer, memory))
    if any(method.reads_table for method in chosen):
        if calibration is None:
            warnings.warn(
                f"{reader.path} is not calibrated for this model, so it uses cautious default gates and no vectors. "
                + setup.how_to_calibrate(),
                stacklevel=3,
            )
        if prefetch.guess:
            chosen.append(Guessing(model, prefetch, calibration, chosen))
    return Attachment(model, Hooks(model, memory, chosen, prefetch.known))


def attach_view(
    model: Any, table: Table, arrays: Mapping[str, Array], methods: Collection[str], view: View = WHOLE
) -> Attachment:
    """Attaches a part of a table, with arrays that were fitted to that part, for an evaluation."""
    settings = settings_by_name(methods)
    memory = _memory(model, table, arrays, settings, view)
    return Attachment(model, Hooks(model, memory, methods_for(Setup(model, settings, None, memory)), True))


def _memory(
    model: Any, table: Table, arrays: Mapping[str, Array], names: Collection[str], view: View = WHOLE
) -> Memory:
    vocab_size, stops = len(model.get_output_embeddings().weight), stop_tokens_of(model)
    return Memory(partial(reader_of, table), arrays, vocab_size, stops, back_off=BACK_OFF in names, view=view)
