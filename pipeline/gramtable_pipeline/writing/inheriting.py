"""What a generation takes over from the published one: unchanged files, and fits while they still suit the corpus."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gramtable.output import progress
from gramtable.output.wording import printable
from gramtable.storage.locations import Location
from gramtable_pipeline.writing.files import describe_file, link_or_copy, remove, write_file
from gramtable_schemas.calibration import CALIBRATION_SUFFIX, decode_calibration, encode_calibration
from gramtable_schemas.errors import BucketError, CorruptTable
from gramtable_schemas.manifest import File, Manifest

INHERITED, OUTDATED = "inherited", "outdated"  # keys among a calibration's figures
MOST_CHANGE = 0.05


def baseline_for(published: Manifest | None, settings: str, token_counts: Sequence[int]) -> str:
    """Keeps the published baseline, and so the fits, while the settings are the same and the corpus has changed little.

    It counts tokens in a few classes. Changes add up, because a kept baseline is still that of the fits' own corpus.
    """
    if published and published.baseline.startswith(f"{settings} "):
        before = np.array(published.baseline.split()[1:], np.int64)
        if np.abs(token_counts - before).sum() <= MOST_CHANGE * before.sum():
            return published.baseline
    return " ".join(map(str, (settings, *token_counts)))


def link_files(files: Collection[File], source: Location, folder: Location, trusted: Collection[File]) -> bool:
    """Gives a new generation the files of an earlier one, unless one is damaged. Those `trusted` are not read."""

    def is_whole(file: File) -> bool:
        path = source / file.name
        return path.stat().st_size == file.size and (file in trusted or describe_file(path).checksum == file.checksum)

    with suppress(OSError, BucketError):
        if all(map(is_whole, files)):
            for file in files:
                link_or_copy(source / file.name, folder / file.name)
            return True
    remove(*(folder / file.name for file in files))
    return False


def inherit_calibrations(out: Location, old: Manifest, new: Manifest) -> None:
    """Copies the calibrations. One of another baseline is outdated, and serves until it is fitted again."""
    for path in (out / old.generation).glob(f"*{CALIBRATION_SUFFIX}"):
        with suppress(CorruptTable):
            if not (found := decode_calibration(path.read_bytes(), path)) or found.table != old.fingerprint:
                continue
            if _spaces_of(old) == _spaces_of(new):
                marks = {INHERITED: True, OUTDATED: found.figures.get(OUTDATED) or old.baseline != new.baseline}
                kept = replace(found, table=new.fingerprint, figures=found.figures | marks)
                write_file(out / new.generation / path.name, encode_calibration(kept))
            elif new.tokenizer and (found.model != new.tokenizer.model or "held_out" not in new.files):
                why = f"the calibration for {found.model} is dropped, because the tokenizer or the encoder has changed"
                progress.log(printable(f"warning: {why}. Run: gramtable calibrate {out} --model {found.model}"))


def _spaces_of(manifest: Manifest) -> object:
    """Returns what a calibration's arrays are indexed by."""
    return manifest.tokenizer and manifest.tokenizer.fingerprint, manifest.encoder, manifest.rows and manifest.rows.dim
