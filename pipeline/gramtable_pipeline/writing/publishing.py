"""The table's folder during a build: claiming it, and publishing a generation in it."""

import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gramtable.storage.bucket_path import BucketPath
from gramtable.storage.fetching import copy_generation
from gramtable.storage.generation import Generation
from gramtable.storage.locations import Location
from gramtable_pipeline.writing.files import (
    describe_file,
    files_under,
    link_or_copy,
    listed,
    remove,
    remove_drafts,
    sync,
    write_file,
)
from gramtable_pipeline.writing.locks import locked
from gramtable_schemas.calibration import CALIBRATION_SUFFIX, decode_calibration
from gramtable_schemas.errors import BucketError, CorruptTable, Error, damaged
from gramtable_schemas.manifest import GENERATION_NAME, MANIFEST_NAME, Manifest, decode_manifest, encode_manifest

# Locked during a build. It also marks the folder as gramtable's when the manifest is damaged or yet to come.
LOCK_NAME = ".gramtable-lock"
# The manifest of a generation that waits for its fits, while readers still get the one before.
PENDING_NAME = ".pending.json"
_RESERVED_NAME = ".reserved"


@contextmanager
def claim(out: Location, kind: str) -> Iterator["Publisher"]:
    """Refuses a folder that holds anything but a table of this kind, or that another build is writing."""
    _check_replaceable(out, kind)
    is_new, lock = not out.exists(), out / LOCK_NAME
    out.mkdir(parents=True, exist_ok=True)
    refusal = f"Another build is writing {out}. Wait for it to end, or choose another --out."
    with locked(lock, refusal) as is_held, tempfile.TemporaryDirectory(prefix="gramtable-") as scratch:
        try:
            yield BucketPublisher(out, Path(scratch), is_held) if isinstance(out, BucketPath) else FolderPublisher(out)
        finally:
            with suppress(BucketError):
                if [entry.name for entry in listed(out).iterdir()] == [LOCK_NAME] and is_held():
                    remove(lock)
                    if is_new and isinstance(out, Path):
                        out.rmdir()


def _check_replaceable(out: Location, kind: str) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if (out / MANIFEST_NAME).is_file():
        with suppress(CorruptTable):  # a newer format is an Error, and passes through
            if (held := _read(out / MANIFEST_NAME).kind) != kind:
                raise Error(f"{out} is a table of {held}, so {kind} won't replace it. Choose another --out.")
            return
    if not (out / LOCK_NAME).exists():
        raise Error(f"{out} exists and is not a table, so it won't be overwritten. Choose a new or empty folder.")


def add_to_published(out: Location, file: Path) -> None:
    """Uploads a file that was added to the local copy of a table's generation."""
    generation = file.parent.name
    try:
        if _read(out / MANIFEST_NAME).generation != generation:
            raise Error(f"{out} has been rebuilt in the meantime. Run this again.")
        link_or_copy(file, out / generation / file.name)
    except BucketError as error:
        raise BucketError(f"{error} The result is kept in this machine's copy of the table alone.") from error


def _read(path: Location) -> Manifest:
    return decode_manifest(path.read_bytes(), path)


def verify_objects(out: BucketPath, manifest: Manifest) -> None:
    """Checks a generation in its bucket, and keeps no copy."""
    folder = _complete(out, manifest)
    for file in manifest.all_files():
        if describe_file(folder / file.name).checksum != file.checksum:
            raise damaged(folder / file.name, "its checksum does not match")
    for path in folder.glob(f"*{CALIBRATION_SUFFIX}"):
        decode_calibration(path.read_bytes(), path)


def _complete(out: BucketPath, manifest: Manifest) -> BucketPath:
    folder = (out / manifest.generation).listed()
    for file in manifest.all_files():
        if not (path := folder / file.name).is_file() or path.stat().st_size != file.size:
            raise damaged(path, "the file is missing or cut")
    return folder


def _generations(out: Location) -> dict[int, Location]:
    return {int(found[1]): path for path in listed(out).iterdir() if (found := GENERATION_NAME.fullmatch(path.name))}


class Publisher(ABC):
    """Takes a generation from its first file to its readers. `manifest` is set once it is found or proposed."""

    out: Location
    manifest: Manifest
    _manifest_name: str

    @property
    def published(self) -> Manifest | None:
        """The manifest that readers get now, unless it is damaged."""
        with suppress(FileNotFoundError, CorruptTable):
            return _read(self.out / MANIFEST_NAME)
        return None

    def find(self, fingerprint: str) -> bool:
        """Looks for a generation, published or pending, that has the same inputs and is whole."""
        for name in (MANIFEST_NAME, PENDING_NAME):
            with suppress(FileNotFoundError, CorruptTable):
                if (manifest := _read(self.out / name)).fingerprint == fingerprint:
                    self._verify(manifest)
                    self.manifest, self._manifest_name = manifest, name
                    return True
        return False

    @abstractmethod
    def _verify(self, manifest: Manifest) -> None: ...

    @abstractmethod
    def new_generation(self) -> Location:
        """Makes an empty folder, numbered after the published one."""

    @abstractmethod
    def local_table(self, manifest: Manifest) -> Path:
        """Returns a table's folder on this machine that holds the manifest's generation."""

    @abstractmethod
    def propose(self, manifest: Manifest) -> None:
        """Notes that all of a generation's files are written, so that a later build can find it."""

    @abstractmethod
    def amend(self, added: Path, stage: str, seconds: float) -> None:
        """Keeps a file that a stage has added to the `local_table`, and notes the stage's time."""

    @abstractmethod
    def publish(self) -> None:
        """Makes the manifest the table's, and removes the other generations."""

    def _write_manifest(self, manifest: Manifest, name: str) -> None:
        write_file(self.out / name, encode_manifest(manifest))
        self.manifest, self._manifest_name = manifest, name

    def _timed(self, stage: str, seconds: float) -> Manifest:
        return replace(self.manifest, seconds=self.manifest.seconds | {stage: round(seconds, 2)})


class FolderPublisher(Publisher):
    """Publishes by a rename. Open tables hold the old generation's descriptors, and carry on."""

    out: Path

    def __init__(self, out: Path) -> None:
        self.out = out

    def _verify(self, manifest: Manifest) -> None:
        with closing(Generation(self.out, manifest)) as generation:
            generation.verify()

    def new_generation(self) -> Path:
        remove(self.out / PENDING_NAME)
        if published := self.published:
            self._remove_generations(keep=published.generation)  # what failed builds left
        folder = self.out / f"generation-{max(_generations(self.out), default=0) + 1}"
        folder.mkdir()
        return folder

    def local_table(self, manifest: Manifest) -> Path:
        return self.out

    def propose(self, manifest: Manifest) -> None:
        sync(self.out)
        self._write_manifest(manifest, PENDING_NAME)

    def amend(self, added: Path, stage: str, seconds: float) -> None:
        self._write_manifest(self._timed(stage, seconds), self._manifest_name)

    def publish(self) -> None:
        (self.out / self._manifest_name).replace(self.out / MANIFEST_NAME)
        sync(self.out)
        remove(self.out / PENDING_NAME)
        self._remove_generations(keep=self.manifest.generation)
        for folder in (self.out, self.out / self.manifest.generation):
            remove_drafts(folder)

    def _remove_generations(self, keep: str) -> None:
        for folder in self.out.iterdir():
            if GENERATION_NAME.fullmatch(folder.name) and folder.name != keep:
                shutil.rmtree(folder, ignore_errors=True)


class BucketPublisher(Publisher):
    """Publishes by one write, on the condition that the manifest is still the one that this build started from.

    A build can lose its lock and run on, and so can its tasks. So no generation's number is used twice, and nothing is
    removed but what was there before that write.
    """

    out: BucketPath

    def __init__(self, out: BucketPath, scratch: Path, is_held: Callable[[], bool]) -> None:
        self.out, self._scratch, self._is_held = out, scratch, is_held
        self._published = (out / MANIFEST_NAME).read_if_there()

    def _verify(self, manifest: Manifest) -> None:
        if manifest.index:  # the build goes on to read such a table anyway
            FolderPublisher(self.local_table(manifest))._verify(manifest)
            return
        verify_objects(self.out, manifest)

    def new_generation(self) -> BucketPath:
        folder = self.out / f"generation-{max(_generations(self.out), default=0) + 1}"
        if not (self._is_held() and (folder / _RESERVED_NAME).write_if(None, uuid.uuid4().bytes)):
            raise self._overtaken()
        return folder

    def local_table(self, manifest: Manifest) -> Path:
        copy_generation(self.out, manifest, self._scratch / manifest.generation)
        write_file(self._scratch / MANIFEST_NAME, encode_manifest(manifest))
        return self._scratch

    def propose(self, manifest: Manifest) -> None:
        self._write_manifest(manifest, PENDING_NAME)

    def amend(self, added: Path, stage: str, seconds: float) -> None:
        (self.out / self.manifest.generation / added.name).upload(added)
        self.propose(self._timed(stage, seconds))

    def publish(self) -> None:
        (published, version), listing = self._published, self.out.listed()
        try:
            kept = _complete(listing, self.manifest)
        except CorruptTable:
            if (self.out / MANIFEST_NAME).read_if_there()[0] != published:
                raise self._overtaken() from None
            raise
        generations = _generations(listing)
        others = [*(folder for folder in generations.values() if folder != kept), listing / PENDING_NAME]
        highest_number = generations[max(generations)] / _RESERVED_NAME
        leftovers = [file for path in others for file in files_under(path) if file != highest_number]
        if (data := encode_manifest(self.manifest)).strip() == published.strip() and not leftovers:
            return
        if data == published:
            data += b"\n"  # the same bytes would keep their version, and so not stop a build that owns the leftovers
        if not (self._is_held() and (version := (self.out / MANIFEST_NAME).write_if(version, data))):
            raise self._overtaken()
        self._published = data, version
        if self._is_held():
            remove(*leftovers)

    def _overtaken(self) -> Error:
        return Error(
            f"Another build has taken over {self.out}, so this one publishes nothing. Run it again if need be."
        )
