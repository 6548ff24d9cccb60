"""One generation of a table, with all its files held open so that a rebuild can't pull them away."""

import errno
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from gramtable_schemas.calibration import CALIBRATION_SUFFIX, Calibration, decode_calibration
from gramtable_schemas.checksums import file_checksum
from gramtable_schemas.errors import CorruptTable, Error, damaged
from gramtable_schemas.manifest import GENERATION_NAME, MANIFEST_NAME, File, Manifest, decode_manifest


def read_manifest(table: Path, name: str = MANIFEST_NAME) -> Manifest:
    path = table / name
    try:
        return decode_manifest(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError) as error:
        if table.is_dir() and any(GENERATION_NAME.fullmatch(entry.name) for entry in table.iterdir()):
            raise damaged(table, f"it has no {MANIFEST_NAME}, as when its first build has not finished") from error
        problem = f"it has no {MANIFEST_NAME}" if table.exists() else "there is no such folder"
        raise Error(f"{table} is not a table: {problem}. Check the path, or make one with gramtable build.") from error
    except OSError as error:
        raise Error(f"Can't read {path}: {error.strerror}.") from error


class Generation:
    def __init__(self, table: Path, manifest: str | Manifest = MANIFEST_NAME) -> None:
        """Takes the name of a manifest's file, or a manifest that a build has yet to write."""

        def latest_manifest() -> Manifest:
            return read_manifest(table, manifest) if isinstance(manifest, str) else manifest

        self.manifest = latest_manifest()
        while True:
            self.folder = table.absolute() / self.manifest.generation
            try:
                self._open_files()
                return
            except CorruptTable:
                # A rebuild may have retired this generation since its manifest was read.
                latest = latest_manifest()
                if latest.generation == self.manifest.generation:
                    raise
                self.manifest = latest

    def _open_files(self) -> None:
        self._open: dict[str, BinaryIO] = {}
        with ExitStack() as opened:
            for path in self._calibration_paths():
                self._open[path.name] = opened.enter_context(_open(path))
            for file in self.files():
                self._open[file.name] = opened.enter_context(_open(self.path(file)))
                size = os.fstat(self.descriptor(file)).st_size
                if size != file.size:
                    raise damaged(self.path(file), f"it has {size:,} bytes instead of {file.size:,}")
            self._opened = opened.pop_all()

    def adopt(self, manifest: Manifest, folder: Path) -> None:
        """Takes the files in a folder in place of its own. The folder may then be removed."""
        self.manifest = manifest
        self._open |= {path.name: self._opened.enter_context(_open(path)) for path in folder.iterdir()}

    def close(self) -> None:
        self._opened.close()

    def _calibration_paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"[!.]*{CALIBRATION_SUFFIX}"))

    def files(self) -> list[File]:
        return self.manifest.all_files()

    def path(self, file: File) -> Path:
        return self.folder / file.name

    def descriptor(self, file: File) -> int:
        return self._open[file.name].fileno()

    def check(self, file: File) -> None:
        if file_checksum(self.descriptor(file)) != file.checksum:
            raise damaged(self.path(file), "its checksum does not match")

    def read(self, file: File) -> bytes:
        self.check(file)
        return self._contents(file.name)

    def _contents(self, name: str) -> bytes:
        descriptor = self._open[name].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0)

    def calibrations(self) -> list[Calibration]:
        """Loads the calibrations on disk now, and those that a rebuild has removed since the table was opened."""
        contents = {name: self._contents(name) for name in self._open if name.endswith(CALIBRATION_SUFFIX)}
        for path in self._calibration_paths():
            with suppress(FileNotFoundError):
                contents[path.name] = path.read_bytes()
        calibrations = [decode_calibration(data, self.folder / name) for name, data in contents.items()]
        return [
            calibration
            for calibration in calibrations
            if calibration and calibration.table == self.manifest.fingerprint
        ]

    def verify(self) -> None:
        for file in self.files():
            self.check(file)
        self.calibrations()


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb", buffering=0)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise damaged(path, "the file is missing") from error
    except OSError as error:
        remedy = " A table keeps all its files open: raise ulimit -n." * (error.errno == errno.EMFILE)
        raise Error(f"Can't open {path}: {error.strerror}.{remedy}") from error
