"""Carries a table's calibrations over to its next generation, where they serve until they are fitted again."""

from contextlib import suppress
from dataclasses import replace

from gramtable.storage.locations import Location
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.wording import printable
from gramtable_pipeline.store.files import write_file
from gramtable_schemas.calibration import CALIBRATION_SUFFIX, decode_calibration, encode_calibration
from gramtable_schemas.errors import CorruptTable
from gramtable_schemas.manifest import MANIFEST_NAME, Manifest, decode_manifest

INHERITED = "inherited"  # the key among a calibration's figures


def inherit_calibrations(out: Location, new: Manifest) -> None:
    try:
        old = decode_manifest((out / MANIFEST_NAME).read_bytes(), out / MANIFEST_NAME)
    except (FileNotFoundError, CorruptTable):
        return
    for path in (out / old.generation).glob(f"*{CALIBRATION_SUFFIX}"):
        with suppress(CorruptTable):
            if not (found := decode_calibration(path.read_bytes(), path)) or found.table != old.fingerprint:
                continue
            if _spaces_of(old) == _spaces_of(new):
                kept = replace(found, table=new.fingerprint, figures=found.figures | {INHERITED: True})
                write_file(out / new.generation / path.name, encode_calibration(kept))
            elif new.tokenizer and (found.model != new.tokenizer.model or "held_out" not in new.files):
                why = f"the calibration for {found.model} is dropped, because the tokenizer or the encoder has changed"
                progress.say(printable(f"warning: {why}. Run: gramtable calibrate {out} --model {found.model}"))


def _spaces_of(manifest: Manifest) -> object:
    """Returns what a calibration's arrays are indexed by."""
    return manifest.tokenizer and manifest.tokenizer.fingerprint, manifest.encoder, manifest.rows and manifest.rows.dim
