"""The tiny models and tables in tests/fixtures/tiny. The settings are here, and in test_recall.py for passages."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from gramtable.storage.generation import read_manifest
from gramtable_schemas import typed
from gramtable_schemas.calibration import decode_calibration, encode_calibration
from gramtable_schemas.checksums import checksum
from gramtable_schemas.manifest import MANIFEST_NAME, Manifest, encode_manifest

FOLDER = Path(__file__).parents[1] / "fixtures" / "tiny"
PHRASE_SETTINGS = ("embed.max_vectors=1500", "ingest.held_out=36", "embed.precision=float32")


def copy_to(folder):
    shutil.copytree(FOLDER, folder)
    for table in folder.glob("*-table"):
        move_models(table, "$MODELS", str(folder))
    return folder


def move_models(table, old, new):
    """Rewrites the models' paths in a table's manifest and calibrations."""
    content = json.loads(json.dumps(asdict(read_manifest(table))).replace(old, new))
    (table / MANIFEST_NAME).write_bytes(encode_manifest(typed.load(Manifest, content)))
    for path in list(table.glob("*/*.calibration")):
        calibration = decode_calibration(path.read_bytes(), path)
        moved = replace(calibration, model=calibration.model.replace(old, new))
        path.write_bytes(encode_calibration(moved))
        path.rename(path.with_stem(checksum(json.dumps([moved.model, moved.signature]).encode())))
