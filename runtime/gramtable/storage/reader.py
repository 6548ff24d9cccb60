"""What every kind of table does when it is opened: holds a generation, and serves its blocks through the tiers."""

import os
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from gramtable.storage.disk import Disk
from gramtable.storage.generation import Generation
from gramtable.storage.locations import address_of, local_folder
from gramtable.storage.sizes import parse_size
from gramtable.storage.stores import RowStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import ID_DTYPE
from gramtable_schemas.manifest import MANIFEST_NAME, Manifest
from gramtable_schemas.rows import SlotMap

_OPENED_BY = {"phrases": "gramtable.open", "rows": "gramtable.TieredEmbedding", "states": "gramtable.StateMemory"}
_KEPT_WHEN_CLOSED = ("path", "address", "resources")
_IDS_AT_ONCE = 1 << 18


class Resources(NamedTuple):
    """What an open table may use, as `gramtable.open` describes it."""

    dram_bytes: int
    gpu_bytes: int = 0
    poll: bool = False
    encoder: str | None = None
    reranker: str | None = None

    @classmethod
    def parse(cls, dram: int | str, gpu: int | str = 0, poll: bool = False, *models: Any) -> "Resources":
        names = (os.fspath(name) if name else None for name in models)
        return cls(parse_size(dram, "dram"), parse_size(gpu, "gpu"), poll, *names)


class TableReader(ABC):
    """Reads a table in batches. All of gramtable works with readers, and users get a `Handle` on one."""

    kind: ClassVar[str]
    is_closed = False

    def __init__(
        self, table: str | os.PathLike[str], resources: Resources, manifest: str | Manifest = MANIFEST_NAME
    ) -> None:
        self.path = path = local_folder(table)
        self.address, self.resources = address_of(table) or str(path.absolute()), resources
        self.generation = Generation(path, manifest)
        self.device_tiers: dict[Any, Any] = {}  # by device; `device_tier` fills it
        with ExitStack() as opened:
            opened.callback(self.generation.close)
            if (kind := "phrases" if self.generation.manifest.index else self.generation.manifest.kind) != self.kind:
                remedy = f"Open it with {_OPENED_BY[kind]}." if kind in _OPENED_BY else "Upgrade gramtable."
                raise Error(f"{path} is a table of {kind}, and this needs a table of {self.kind}. {remedy}")
            self.manifest = self._migrated()
            disk = Disk(self.generation, resources.poll)
            opened.callback(disk.close)
            self.tiers = self._open(disk, opened)
            opened.callback(self.tiers.close)
            opened.callback(self.device_tiers.clear)
            self._opened = opened.pop_all()

    def close(self) -> None:
        """Lets go of every part, so that the caches are freed even while a model or a server holds the reader."""
        parts, self.__dict__ = vars(self), {name: vars(self)[name] for name in _KEPT_WHEN_CLOSED} | {"is_closed": True}
        if opened := parts.get("_opened"):
            opened.close()

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name):
            if self.is_closed:
                raise Error(f"The table {self.path} is closed. Use it inside its `with` block, or open it again.")
            return object.__getattribute__(self, name)

    def _migrated(self) -> Manifest:
        """Brings the open generation to the present format, and leaves the table's folder as it is."""
        return self.generation.manifest

    @abstractmethod
    def _open(self, disk: Disk, opened: ExitStack) -> Tiers:
        """Opens the kind's own parts, and spends the DRAM budget."""

    @property
    @abstractmethod
    def index_bytes(self) -> int:
        """Counts the bytes that are held in memory to find records by."""

    def _slot_map(self, disk: Disk, rows: int) -> SlotMap:
        if "slots" not in self.manifest.stores:
            return SlotMap(np.empty(0, ID_DTYPE), rows)
        slots, uncached = RowStore(self.manifest.stores["slots"], disk), Tiers(disk, 0)
        listed = np.empty(len(slots), ID_DTYPE)
        for first in range(0, len(slots), _IDS_AT_ONCE):
            places = np.arange(first, min(first + _IDS_AT_ONCE, len(slots)))
            listed[places] = slots.read(places, uncached).view(ID_DTYPE).reshape(-1)
        return SlotMap(listed, rows)

    def tokenizer_json(self) -> str:
        return self.generation.read(self.manifest.files["tokenizer"]).decode()

    def stats(self) -> dict[str, Any]:
        on_devices = sum(tier.rows.nbytes for tier in list(self.device_tiers.values()))
        resident = {"gpu": on_devices, "dram": self.tiers.resident_bytes, "index": self.index_bytes}
        return self.tiers.stats() | {"resident_bytes": resident}


Reader = TypeVar("Reader", bound=TableReader)


class Handle(Generic[Reader]):
    """The public face of a reader, which checks what users give it."""

    reader: Reader

    def stats(self) -> dict[str, Any]:
        """Tells what each tier has served, what was read and how, and the time that callers waited for it."""
        return self.reader.stats()

    def close(self) -> None:
        self.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
