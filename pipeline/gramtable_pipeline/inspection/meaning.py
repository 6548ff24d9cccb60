"""What in a table is nearest in meaning to a text."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

import gramtable
from gramtable.output.wording import columns
from gramtable.phrases.neighbors import nearest_phrases
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.encoder import check_same_encoder, load_encoder
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.models.encoder import BLANK

_SHOWN_CHARACTERS = 100
_PROBES = 16
_SAME_VECTOR = 0.9  # a build may have run the encoder in int8


def nearest(table: Path, text: str, k: int, encoder: str | None) -> tuple[list[dict[str, Any]], str]:
    """Searches a table by meaning, and returns the results and the same as text."""
    manifest = read_manifest(table)
    search = _chunks if manifest.kind == "states" else _phrases
    if manifest.encoder and not encoder:
        try:
            load_encoder(manifest.encoder)
        except gramtable.Error as error:
            raise gramtable.Error(f"{error} If it has moved, say where with --encoder.") from error
    found = search(table, text, k, encoder)
    rows = [(f"{entry['score']:.3f}", *_cells(entry)) for entry in found]
    return found, columns(
        [("cosine", "phrase", "kind", "count") if search is _phrases else ("score", "chunk", "ID"), *rows]
    )


def _cells(entry: dict[str, Any]) -> tuple[str, ...]:
    if "kind" in entry:
        return repr(entry["text"]), entry["kind"], f"{entry['count']:,}"
    return repr(textwrap.shorten(entry["text"], _SHOWN_CHARACTERS)), str(entry["id"])


def _phrases(path: Path, text: str, k: int, encoder: str | None) -> list[dict[str, Any]]:
    with gramtable.open(path, dram=0) as table:
        reader = table.reader
        if not reader.dim:
            raise gramtable.Error(f"{path} has no vectors. Build it with embed.max_vectors above 0.")
        model = load_encoder(str(encoder or reader.manifest.encoder))
        _check_encoder(model, reader)
        query = model.encode([text.strip()], normalize_embeddings=True, show_progress_bar=False)  # as a phrase is
        ((ids, scores),) = nearest_phrases(reader, query, k)
        return [
            {"id": n, "score": score, **vars(table.phrase(n))}
            for n, score in zip(ids.tolist(), scores.tolist(), strict=True)
        ]


def _check_encoder(model: Any, reader: PhraseReader) -> None:
    slots = np.arange(min(_PROBES, len(reader.vector_store or ())))
    texts = [reader.phrase(n).text.strip() or BLANK for n in reader.slot_map.ids(slots).tolist()]
    now, stored = model.encode(texts, normalize_embeddings=True, show_progress_bar=False), reader.vectors_in(slots)
    check_same_encoder(model, now, stored, reader.path, reader.manifest.encoder, _SAME_VECTOR)


def _chunks(path: Path, text: str, k: int, encoder: str | None) -> list[dict[str, Any]]:
    with gramtable.StateMemory(path, dram=0, encoder=encoder) as memory:
        return [{"id": chunk.id, "score": chunk.score, "text": chunk.text} for chunk in memory.search(text, k)]
