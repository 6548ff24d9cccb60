"""An embedding whose matrix is a table of rows."""

import os
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from gramtable.rows.reader import RowReader
from gramtable.storage.device import DeviceTier, decode_rows, device_tier, upload
from gramtable.storage.locations import local_folder
from gramtable.storage.reader import Handle, Resources
from gramtable_schemas.arrays import Array, sorted_distinct
from gramtable_schemas.errors import Error
from gramtable_schemas.hashing import Hashing

_ROWS_AT_ONCE = 2048  # each may bring a whole block with it


class TieredEmbedding(torch.nn.Module, Handle[RowReader]):
    """Stands in for a frozen `nn.Embedding`. Rows come out on the device of their IDs, in the module's dtype."""

    _like: torch.Tensor

    def __init__(
        self, path: str | os.PathLike[str], *, dram: int | str = "1GiB", gpu: int | str = 0, poll: bool = False
    ) -> None:
        super().__init__()
        self.reader = RowReader(local_folder(path).absolute(), Resources.parse(dram, gpu, poll))
        stored = getattr(torch, self.reader.format.dtype)
        self.num_embeddings, self.embedding_dim = len(self.reader.store), self.reader.format.dim
        # `.to` and `.half` reach buffers, and this one keeps what they ask for.
        like = torch.empty(0, dtype=stored if stored.itemsize > 1 else torch.float32)
        self.register_buffer("_like", like, persistent=False)

    @property
    def weight(self) -> torch.Tensor:
        """Gives the matrix's shape and dtype on the meta device, as accelerate does for an offloaded weight."""
        return torch.empty((self.num_embeddings, self.embedding_dim), dtype=self._like.dtype, device="meta")

    @property
    def hashing(self) -> Hashing | None:
        """Tells how tokens address the rows, if the table knows."""
        return self.reader.hashing

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        reader, tier = self.reader, self._tier(ids.device)
        slots = reader.slots(_array(ids))
        if len(slots) and not tier and ids.device.type == "cpu" and reader.store.blocks_per_extent == 1:
            rows = torch.from_numpy(reader.store.read(slots, reader.tiers))  # in order, with no other copy
            return decode_rows(rows, reader.format, self._like.dtype).view(*ids.shape, self.embedding_dim)
        distinct = sorted_distinct(slots)
        rows = torch.empty((len(distinct), reader.format.row_bytes), dtype=torch.uint8, device=ids.device)
        for first in range(0, len(distinct), _ROWS_AT_ONCE):
            some = distinct[first : first + _ROWS_AT_ONCE]
            if tier:
                found, order = tier.gather(tier.locate(some.tolist()), reader.tiers)
                found = found[tier.upload(np.argsort(order))]
            else:
                found = upload(reader.store.read(some, reader.tiers), ids.device)
            rows[first : first + len(some)] = found
        places = upload(distinct.searchsorted(slots), ids.device)
        return decode_rows(rows, reader.format, self._like.dtype)[places].view(*ids.shape, self.embedding_dim)

    def prefetch(self, ids: ArrayLike) -> None:
        """Starts reading these rows, and returns at once."""
        reader = self.reader
        slots = reader.slots(_array(ids))
        tier: DeviceTier | None = next(iter(list(reader.device_tiers.values())), None)
        placement = tier.locate(sorted_distinct(slots).tolist()).placement if tier else reader.store.locate(slots)
        reader.tiers.prefetch(placement.blocks)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, path={self.reader.path}"

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the open table, so that a copy opens it for itself."""
        return vars(self) | {"reader": (self.reader.path, self.reader.resources, self.reader.manifest.fingerprint)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        path, resources, fingerprint = state["reader"]
        vars(self).update(state | {"reader": RowReader(path, resources)})
        if self.reader.manifest.fingerprint != fingerprint:
            self.close()
            raise Error(f"{path} has been packed again since this embedding was opened. Open it anew.")

    def _tier(self, device: torch.device) -> DeviceTier | None:
        reader = self.reader
        return device_tier(reader, reader.store, device, reader.slot_map.listed) if reader.resources.gpu_bytes else None


def _array(ids: Any) -> Array:
    return np.asarray(ids.detach().cpu() if isinstance(ids, torch.Tensor) else ids)
