"""A checkpoint's matrix → a table of rows. Only a profile needs Spark."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.storage.locations import Location
from gramtable_pipeline.config import Config
from gramtable_pipeline.rows.addressing import assumed_hashing, own_hashing
from gramtable_pipeline.rows.layout import in_slot_order
from gramtable_pipeline.rows.matrix import StoredMatrix
from gramtable_pipeline.writing import publishing
from gramtable_pipeline.writing.files import write_file
from gramtable_pipeline.writing.shards import write_rows
from gramtable_pipeline.writing.work import fingerprint
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.hashing import Hashing
from gramtable_schemas.keys import ID_DTYPE
from gramtable_schemas.manifest import Manifest


@dataclass(frozen=True)
class _Layout:
    hashing: Hashing | None
    hot: Array
    counts: dict[str, Any]


def pack(matrix: StoredMatrix, hashing: Hashing | None, hot_share: float, config: Config) -> Manifest:
    """Writes and publishes a table of rows. `config.input` is the corpus of the profile, if there is to be one."""
    out, hashing = config.table, hashing or own_hashing(matrix)
    if hashing and hashing.rows > matrix.rows:
        raise Error(f"The hashing addresses {hashing.rows:,} rows, and {matrix.name} has only {matrix.rows:,}.")
    with publishing.claim(out, "rows") as publisher, ExitStack() as claims:
        layout = _Layout(hashing, np.empty(0, ID_DTYPE), {})
        if config.input:
            with needs_extra("build", "A profile"):
                layout = _profile(matrix, hashing, max(1, int(hot_share * matrix.rows)), config, claims)
        manifest = _write(matrix, layout, publisher.new_generation())
        matrix.checkpoint.check_unchanged()
        publisher.propose(manifest)
        publisher.publish()
    return manifest


def _profile(matrix: StoredMatrix, hashing: Hashing | None, most: int, config: Config, claims: ExitStack) -> _Layout:
    from gramtable.pretrained.tokenizer import load_tokenizer
    from gramtable_pipeline.builds.build import claimed_work, sources_of
    from gramtable_pipeline.builds.profile import hot_rows
    from gramtable_pipeline.stages.stage import Build

    sources = sources_of(config)
    try:
        tokenizer = load_tokenizer(config.model)
    except Error as error:
        raise Error(f"A profile needs the model's tokenizer: name it with --model. {error}") from error
    hashing = hashing or assumed_hashing(matrix, tokenizer)
    known = len(hashing.classes) or matrix.checkpoint.setting("vocab_size")
    if known and tokenizer.get_vocab_size() > known:
        raise Error(f"The tokenizer of '{config.model}' has more than the matrix's {known:,} tokens. Check --model.")
    config = replace(config, ingest=replace(config.ingest, held_out=0))
    build = Build(config, sources, claims.enter_context(claimed_work(config)), tokenizer)
    layout = _Layout(hashing, *hot_rows(build, hashing, most))
    build.work.published()
    return layout


def _write(matrix: StoredMatrix, layout: _Layout, folder: Location) -> Manifest:
    done = 0

    def counted(pieces: Iterator[Array]) -> Iterator[Array]:
        nonlocal done
        for piece in pieces:
            yield piece
            done += len(piece)

    with progress.timed("write", lambda: f"{done:,} of {matrix.rows:,} rows") as activity:
        rows = counted(in_slot_order(matrix, layout.hot, folder if isinstance(folder, Path) else None))
        stores = {"rows": write_rows(folder, "rows", rows, matrix.rows, matrix.format.row_bytes)}
        if len(layout.hot):
            ids = layout.hot.view(np.uint8).reshape(len(layout.hot), -1)
            stores["slots"] = write_rows(folder, "slots", [ids], *ids.shape)
        activity.result = f"{matrix.rows:,} rows"
    files = (
        {"hashing": write_file(folder / "hashing.json", layout.hashing.to_json().encode())} if layout.hashing else {}
    )
    return Manifest(
        kind="rows",
        generation=folder.name,
        fingerprint=fingerprint(stores, matrix.format),
        entries=matrix.rows,
        stores=stores,
        files=files,
        rows=matrix.format,
        matrix=matrix.describe(),
        counts=layout.counts,
    )
