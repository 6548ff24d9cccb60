"""A memory of a corpus for a frozen language model.

The names in `__all__` and `_CLASSES` are the whole public interface.
"""

import os
import sys
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gramtable.answering.citations import Citation, Cited
from gramtable.answering.grounding import Grounding
from gramtable.extras import needs_extra
from gramtable.methods import NGM, TFEngram, checked_strength
from gramtable.phrases.reader import PhraseReader
from gramtable.phrases.table import Table
from gramtable.retrieval.passages import Passage
from gramtable.storage.reader import Resources
from gramtable_schemas.errors import CorruptTable, Error
from gramtable_schemas.hashing import Hashing
from gramtable_schemas.phrases import Phrase

if TYPE_CHECKING:
    from gramtable.engines.attachment import Attachment
    from gramtable.engines.vllm.processor import VLLMLogitsProcessor as VLLMLogitsProcessor
    from gramtable.rows.embedding import TieredEmbedding as TieredEmbedding
    from gramtable.states.precog import StateMemory as StateMemory
    from gramtable.states.smc import ConversationMemory as ConversationMemory

__all__ = [
    "NGM",
    "Citation",
    "Cited",
    "CorruptTable",
    "Error",
    "Grounding",
    "Hashing",
    "Passage",
    "Phrase",
    "TFEngram",
    "Table",
    "attach",
    "engram_hashings",
    "from_pretrained",
    "logits_processor",
    "open",
]

# These need torch, so they are imported when first used, and `import *` leaves them out.
_CLASSES = {
    "ConversationMemory": "states.smc",
    "StateMemory": "states.precog",
    "TieredEmbedding": "rows.embedding",
    "VLLMLogitsProcessor": "engines.vllm.processor",
}

_Method = str | NGM | TFEngram
_Path = str | os.PathLike[str]


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module 'gramtable' has no attribute '{name}'")
    with needs_extra("vllm" if name == "VLLMLogitsProcessor" else "model", f"gramtable.{name}"):
        return getattr(import_module(f"gramtable.{_CLASSES[name]}"), name)


def open(
    path: _Path,
    *,
    dram: int | str = "256MiB",
    gpu: int | str = 0,
    poll: bool = False,
    encoder: _Path | None = None,
    reranker: _Path | None = None,
) -> Table:
    """Opens a table, from a folder or from hf://OWNER/NAME. `dram` and `gpu` are bytes, or text such as "1GiB".

    With `poll`, a kernel thread submits the reads. That takes a core while decoding, and pays for steps of a few ms.
    For `search`, `encoder` says where the table's own is if it has moved, and `reranker` names another cross-encoder.
    """
    return Table(PhraseReader(path, Resources.parse(dram, gpu, poll, encoder, reranker)))


def attach(
    model: Any,
    table: Table | None = None,
    *,
    methods: _Method | Collection[_Method] | None = None,
    strength: float = 1.0,
    tokenizer: Any = None,
    layer: int | None = None,
    prefetch: str | Collection[str] | None = "known",
    exit_layer: int | None = None,
    top_k: int = 4,
) -> "Attachment":
    """Applies the table to a Hugging Face causal model or a `llama_cpp.Llama`, until the `with` block ends.

    The default `methods` are "continuations", "vectors", "back_off" and, if the table has passages, "recall". The
    others are "drafting", "tf_engram" and "ngm", which needs no table: see docs/attaching.md. `strength` scales all.
    The model's tokenizer is loaded by the model's name and compared with the table's. Pass `tokenizer`
    for a model that has no name, or whose tokenizer is kept elsewhere. "vectors" are added after `layer`, or by
    default after the final norm. `prefetch`, `exit_layer` and `top_k` never change an output: see docs/tiers.md.
    """
    strength = checked_strength(strength)
    if isinstance(model, getattr(sys.modules.get("llama_cpp"), "Llama", ())):
        if (layer, exit_layer) != (None, None):
            raise Error("llama.cpp shows no hidden states, so it takes no layer or exit_layer.")
        with needs_extra("llama-cpp", "Attaching to llama.cpp"):
            from gramtable.engines.llama_cpp.attach import attach_to_llama
        return attach_to_llama(model, _reader_in(table), methods, strength, prefetch)
    with needs_extra("model", "gramtable.attach"):
        from gramtable.engines.transformers.attach import attach_to_model
        from gramtable.engines.transformers.prefetch import prefetch_of
        from gramtable.pretrained.causal import causal_model
    model, reader = causal_model(model), None if table is None else _reader_in(table)
    reads = prefetch_of(model, prefetch, exit_layer, top_k)
    return attach_to_model(model, reader, methods, strength, tokenizer, layer, reads)


def logits_processor(
    table: Table,
    *,
    model: str | None = None,
    back_off: bool = True,
    pad_token_id: int | None = None,
    strength: float = 1.0,
) -> Callable[[Any, Any], Any]:
    """Returns the continuations and recall, as a function from the tokens so far and the logits to new logits.

    `model` names the model whose logits these are, and so its calibration. Without it, cautious default gates apply.
    """
    with needs_extra("decode", "gramtable.logits_processor"):
        from gramtable.decoding.processor import ContinuationsProcessor
    return ContinuationsProcessor(_reader_in(table), model, back_off, pad_token_id, strength)


def from_pretrained(
    model: _Path,
    tables: _Path | Sequence[_Path],
    *,
    dram: int | str = "1GiB",
    gpu: int | str = 0,
    poll: bool = False,
    **options: Any,
) -> Any:
    """Loads a Hugging Face model with a `TieredEmbedding` in place of each matrix that has been packed.

    Those matrices are never loaded. Each table gets the budgets, and `options` go to transformers' `from_pretrained`.
    """
    with needs_extra("model", "gramtable.from_pretrained"):
        from gramtable.rows.loading import load_with_tiered_embeddings
    paths = [tables] if isinstance(tables, str | os.PathLike) else tables
    return load_with_tiered_embeddings(os.fspath(model), paths, {"dram": dram, "gpu": gpu, "poll": poll}, options)


def engram_hashings(
    tokenizer: Any, head_rows: int, *, layers: Sequence[int] = (0,), seed: int = 0, pad_token_id: int = 0
) -> list[Hashing]:
    """Makes Engram's addressing for each layer: 8 heads each for 2- and 3-grams, of prime sizes from `head_rows` up."""
    with needs_extra("model", "gramtable.engram_hashings"):
        from gramtable.pretrained.tokenizer import plain_backend
        from gramtable.rows.engram import hashings_for
    return hashings_for(plain_backend(tokenizer, "the model"), head_rows, layers, seed, pad_token_id)


def _reader_in(table: object) -> PhraseReader:
    if not isinstance(table, Table):
        raise Error(f"This takes a table from gramtable.open, not {type(table).__name__}.")
    return table.reader
