"""The table's folder during a build: claiming it, and publishing a generation in it."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gramtable.storage.generation import Generation, read_manifest
from gramtable_pipeline.store.files import locked, remove_drafts, sync, write_file
from gramtable_schemas.errors import CorruptTable, Error
from gramtable_schemas.manifest import GENERATION_NAME, MANIFEST_NAME, Manifest, encode_manifest

# Locked during a build. It also marks the folder as gramtable's when the manifest is damaged or yet to come.
LOCK_NAME = ".gramtable-lock"
# The manifest of a generation that waits for its calibration, while readers still get the one before.
PENDING_NAME = ".pending.json"


@contextmanager
def claim(out: Path, kind: str) -> Iterator[None]:
    """Refuses a folder that holds anything but a table of this kind, or that another build is writing."""
    _check_replaceable(out, kind)
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    with locked(out / LOCK_NAME, f"Another build is writing {out}. Wait for it to end, or choose another --out."):
        try:
            yield
        finally:
            if [entry.name for entry in out.iterdir()] == [LOCK_NAME]:
                (out / LOCK_NAME).unlink()
                if is_new:
                    out.rmdir()


def _check_replaceable(out: Path, kind: str) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if (out / MANIFEST_NAME).is_file():
        with suppress(CorruptTable):  # a newer format is an Error, and passes through
            if (held := read_manifest(out).kind) != kind:
                raise Error(f"{out} is a table of {held}, so {kind} won't replace it. Choose another --out.")
            return
    if not (out / LOCK_NAME).exists():
        raise Error(f"{out} exists and is not a table, so it won't be overwritten. Choose a new or empty folder.")


def written(out: Path, fingerprint: str) -> str | None:
    """Returns the name of a manifest, published or pending, whose generation has the same inputs and is whole."""
    for name in (MANIFEST_NAME, PENDING_NAME):
        with suppress(Error), closing(Generation(out, name)) as generation:
            if generation.manifest.fingerprint == fingerprint:
                generation.verify()
                return name
    return None


def new_generation(out: Path) -> Path:
    """Makes an empty folder, numbered after the published one. What failed builds left is cleared first."""
    (out / PENDING_NAME).unlink(missing_ok=True)
    with suppress(CorruptTable):
        if (out / MANIFEST_NAME).exists():
            _remove_generations(out, keep=read_manifest(out).generation)
    numbers = [int(found[1]) for entry in out.iterdir() if (found := GENERATION_NAME.fullmatch(entry.name))]
    folder = out / f"generation-{max(numbers, default=0) + 1}"
    folder.mkdir()
    return folder


def propose(out: Path, manifest: Manifest) -> str:
    """Writes the manifest of a generation whose files are on disk, and returns its name.

    A first table is published at once.
    """
    sync(out)
    name = PENDING_NAME if (out / MANIFEST_NAME).exists() else MANIFEST_NAME
    write_file(out / name, encode_manifest(manifest))
    return name


def note_time(out: Path, manifest_name: str, stage: str, seconds: float) -> None:
    manifest = read_manifest(out, manifest_name)
    write_file(
        out / manifest_name, encode_manifest(replace(manifest, seconds=manifest.seconds | {stage: round(seconds, 2)}))
    )


def publish(out: Path, manifest_name: str) -> None:
    """Makes a manifest the table's, and removes the other generations.

    Open tables hold the old generation's descriptors, and carry on.
    """
    (out / manifest_name).replace(out / MANIFEST_NAME)
    sync(out)
    (out / PENDING_NAME).unlink(missing_ok=True)
    generation = read_manifest(out).generation
    _remove_generations(out, keep=generation)
    for folder in (out, out / generation):
        remove_drafts(folder)


def _remove_generations(out: Path, keep: str) -> None:
    for entry in out.iterdir():
        if GENERATION_NAME.fullmatch(entry.name) and entry.name != keep:
            shutil.rmtree(entry, ignore_errors=True)
