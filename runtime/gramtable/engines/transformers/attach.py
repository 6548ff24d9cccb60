"""Puts together a table's methods for a model, and refuses what can't work."""

from collections.abc import Callable, Collection
from typing import Any

from gramtable.decoding.calibrations import calibrated_table, how_to_calibrate, warn_uncalibrated
from gramtable.decoding.step import WHOLE, CalibratedTable, Method, View
from gramtable.engines.attachment import Attachment
from gramtable.engines.transformers.architecture import checked_layer, stop_tokens_of, vocab_size_of
from gramtable.engines.transformers.attachment import ModelAttachment
from gramtable.engines.transformers.drafting import Drafting
from gramtable.engines.transformers.early_exit import Guessing
from gramtable.engines.transformers.hooks import Hooks
from gramtable.engines.transformers.identity import calibration_for
from gramtable.engines.transformers.ngm import NGMInjection
from gramtable.engines.transformers.prefetch import Prefetch
from gramtable.engines.transformers.setup import Setup
from gramtable.engines.transformers.tf_engram import TFEngramInjection
from gramtable.engines.transformers.vectors import Vectors
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.methods import METHODS, Access, chosen_methods
from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error

# Those that need more than logits.
_HOOKING: dict[str, Callable[[Setup, CalibratedTable], Method]] = {
    "ngm": lambda setup, _: NGMInjection(setup),
    "tf_engram": TFEngramInjection,
    "vectors": Vectors,
    "drafting": Drafting,
}


def attach_to_model(
    model: Any,
    reader: PhraseReader | None,
    methods: Any,
    strength: float,
    tokenizer: Any = None,
    layer: int | None = None,
    prefetch: Prefetch = Prefetch(),  # noqa: B008
) -> Attachment:
    """Does what `gramtable.attach` does."""
    settings = chosen_methods(methods, Access.HIDDEN_STATES, bool(reader and reader.passages))
    layer = checked_layer(model, layer, "layer")
    if reader is None:
        if settings.keys() - {"ngm", "back_off"}:
            raise Error("gramtable.attach takes a table from gramtable.open. Only NGM needs none.")
        return ModelAttachment(model, Hooks(model, None, [NGMInjection(Setup(model, settings, None, strength))]))
    check_tokenizer(model, reader, tokenizer)
    calibration = calibration_for(model, reader.generation.calibrations())
    table = calibrated_for(model, reader, calibration, settings, strength)
    hooking = _hooking(Setup(model, settings, layer, strength), table)
    if table.methods and not calibration and settings.keys() != {"recall"}:
        warn_uncalibrated(reader, "this model", how_to_calibrate(reader, model.name_or_path))
    if table.methods and prefetch.guess:
        hooking.append(guessing := Guessing(model, prefetch, calibration, hooking))
        table.methods.append(guessing)
    return ModelAttachment(model, Hooks(model, table, hooking, prefetch.known))


def attach_view(
    model: Any, reader: PhraseReader, calibration: Calibration, methods: Any, view: View = WHOLE
) -> Attachment:
    """Attaches a part of a table, with a calibration that was fitted to that part, for an evaluation."""
    settings = chosen_methods(methods, Access.HIDDEN_STATES, bool(reader.passages))
    table = calibrated_for(model, reader, calibration, settings, view=view)
    return ModelAttachment(model, Hooks(model, table, _hooking(Setup(model, settings), table)))


def calibrated_for(
    model: Any,
    reader: PhraseReader,
    calibration: Calibration | None,
    methods: Collection[str],
    strength: float = 1.0,
    view: View = WHOLE,
) -> CalibratedTable:
    return calibrated_table(reader, calibration, vocab_size_of(model), stop_tokens_of(model), methods, strength, view)


def _hooking(setup: Setup, table: CalibratedTable) -> list[Method]:
    """Makes the methods that hook into the model, and has each step run those that read the table."""
    methods = [_HOOKING[name](setup, table) for name in METHODS if name in _HOOKING and name in setup.settings]
    table.methods += [method for method in methods if method.reads_table]
    return methods
