"""The ways of running a model that an evaluation compares."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import gramtable
from gramtable.engines.transformers.attach import attach_view
from gramtable.engines.transformers.identity import calibration_for
from gramtable.engines.transformers.vocabulary import check_tokenizer
from gramtable.output import progress
from gramtable_pipeline.calibration.control import control_arrays, control_view

Variants = Mapping[str, Callable[[], AbstractContextManager[object]]]

CONTROL_OF = {"continuations": "unigrams only", "vectors": "shuffled vectors"}


def with_and_without(model: Any, table: gramtable.Table, methods: Sequence[str] | None = None) -> Variants:
    options: dict[str, Any] = {} if methods is None else {"methods": methods}
    if methods is None:  # a mistake should show before the first long pass
        check_tokenizer(model, table.reader)
    else:
        gramtable.attach(model, table, **options).detach()
    return {"bare": nullcontext, "memory": partial(gramtable.attach, model, table, **options)}


def ablations(model: Any, table: gramtable.Table) -> Variants:
    """Lists each half of the memory alone, and then its control."""
    reader = table.reader
    calibration = calibration_for(model, reader.generation.calibrations())
    if calibration is None:
        progress.log("The controls are left out, because they are fitted by gramtable calibrate.")
        return {}
    variants, control = {}, replace(calibration, arrays=control_arrays(model, reader, calibration))
    for half in ("continuations", "vectors") if reader.dim else ("continuations",):
        methods = half, "back_off"
        variants[half] = partial(attach_view, model, reader, calibration, methods)
        variants[CONTROL_OF[half]] = partial(attach_view, model, reader, control, methods, control_view(reader))
    return variants
