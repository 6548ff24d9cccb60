"""`manifest.json`: what a table is, and the size and checksum of each of its files."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from gramtable_schemas import typed
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import CorruptTable, Error, damaged
from gramtable_schemas.rows import Matrix, RowFormat
from gramtable_schemas.states import StateFormat

MANIFEST_NAME = "manifest.json"
FORMAT_NAME = "gramtable"
FORMAT_VERSION = 2
GENERATION_NAME = re.compile(r"generation-(\d+)")
_FILE_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class File:
    name: str
    size: int
    checksum: str


@dataclass(frozen=True)
class BlockShard(File):
    records: int
    blocks: int
    map_checksum: str


@dataclass(frozen=True)
class Store:
    """Records numbered from 0 across the shards. `record_bytes` is 0 where their size varies."""

    record_bytes: int
    shards: tuple[BlockShard, ...]


@dataclass(frozen=True)
class IndexShard(File):
    """The file ends in a map of its `pages`, unless it has 0 of them here."""

    first_key: str
    pages: int = 0
    map_bytes: int = 0
    map_checksum: str = ""


@dataclass(frozen=True)
class Index:
    token_bytes: int
    max_order: int
    longest: int
    lmdb_version: str
    shards: tuple[IndexShard, ...]


@dataclass(frozen=True)
class TokenizerInfo:
    model: str
    vocab_size: int
    fingerprint: str


@dataclass(frozen=True)
class Retrieval:
    """How the passages were indexed. `encoder` and `vectors` are None unless they were embedded."""

    languages: tuple[str, ...]
    stop_words: str  # with spaces between them
    snowball: str  # the stemmers' version
    encoder: str | None = None
    vectors: RowFormat | None = None


@dataclass(frozen=True)
class Manifest:
    kind: str
    generation: str
    fingerprint: str
    entries: int
    stores: dict[str, Store]
    files: dict[str, File] = field(default_factory=dict)
    index: Index | None = None
    tokenizer: TokenizerInfo | None = None
    rows: RowFormat | None = None
    encoder: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    neighbors: tuple[File, ...] = ()
    matrix: Matrix | None = None
    states: StateFormat | None = None
    retrieval: Retrieval | None = None
    format_version: int = FORMAT_VERSION
    # The rest is about its build, and no reader needs it.
    seconds: dict[str, float] = field(default_factory=dict, compare=False)
    is_early: bool = False  # it was published as soon as it could be searched, and its build had more to do
    origins: dict[str, str] = field(default_factory=dict, compare=False)  # for each part, what it was made from
    baseline: str = field(default="", compare=False)  # describes the corpus that its fits are for

    def all_files(self) -> list[File]:
        return [file for files in self.parts().values() for file in files]

    def parts(self) -> dict[str, tuple[File, ...]]:
        """Lists every file of the generation, by the part it belongs to."""
        parts: dict[str, tuple[File, ...]] = {"index": self.index.shards} if self.index else {}
        parts |= {name: store.shards for name, store in self.stores.items()}
        parts |= {"neighbors": self.neighbors} if self.neighbors else {}
        return parts | {name: (file,) for name, file in self.files.items()}


def encode_manifest(manifest: Manifest) -> bytes:
    content = {"format": FORMAT_NAME, **asdict(manifest)}
    return json.dumps(content | {"checksum": _content_checksum(content)}, indent=1).encode() + b"\n"


def decode_manifest(data: bytes, path: object) -> Manifest:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(path, "it is not valid JSON") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
        raise CorruptTable(f"{path} is damaged, or is not the manifest of a gramtable table. Check the path.")
    intact = content.pop("checksum", None) == _content_checksum(content)
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        message = f"{path} has format version {version}, newer than this release reads ({FORMAT_VERSION})."
        if intact:
            raise Error(f"{message} Upgrade gramtable.")
        raise CorruptTable(f"{message} Upgrade gramtable; if that does not help, the file is damaged.")
    if not intact:
        raise damaged(path, "its checksum does not match")
    try:
        manifest = typed.load(Manifest, content)
    except typed.Mismatch as error:
        raise damaged(path, str(error)) from error
    names = [file.name for file in manifest.all_files()]
    if not GENERATION_NAME.fullmatch(manifest.generation) or not all(map(_FILE_NAME.fullmatch, names)):
        raise damaged(path, "it names a file outside its folder")
    return manifest


def _content_checksum(content: dict[str, Any]) -> str:
    return checksum(json.dumps(content, sort_keys=True, separators=(",", ":")).encode())
