"""Maps a phrase's vector into the model's space, and adds it to the hidden state."""

import numpy as np
import torch

from gramtable.decoding.calibrations import how_to_calibrate
from gramtable.decoding.step import WHOLE, CalibratedTable, Method, Step
from gramtable.decoding.vectors import (
    Rows,
    all_slots,
    locate_rows,
    longest_slots,
    read_longest_at_once,
    read_rows,
    weigh_vectors,
)
from gramtable.engines.transformers.architecture import device_of
from gramtable.engines.transformers.hooks import ForwardPass, Hooks
from gramtable.engines.transformers.setup import Setup
from gramtable.storage.device import DeviceTier, Wanted, decode_rows, device_tier, upload
from gramtable.storage.stores import RowStore
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error, damaged


class VectorMap:
    """Maps the vectors of a step's phrases into the model's space, by a calibration's array whose last row is constant.

    The arithmetic is done by position, so that it is the same whichever tier a row came from.
    """

    def __init__(self, setup: Setup, table: CalibratedTable, affine: Array, weighted: bool = False) -> None:
        reader, device = table.reader, device_of(setup.model.get_output_embeddings())
        if reader.vector_store is None or reader.manifest.rows is None or len(affine) != reader.dim + 1:
            raise damaged(reader.path, "its calibration is for other vectors than it has")
        self._store, self._format, self._device = reader.vector_store, reader.manifest.rows, device
        self._slots = all_slots if weighted else longest_slots
        on_device = torch.from_numpy(affine).to(device)
        self._linear, self._constant = on_device[:-1], on_device[-1]
        self._has_tier = reader.resources.gpu_bytes > 0
        self._is_at_once = reader.is_pinned_whole and table.view is WHOLE and not (weighted or self._has_tier)
        self._tier(table)  # now, so that no step waits for it to be filled

    def _tier(self, table: CalibratedTable) -> DeviceTier | None:
        """Returns the device's tier. The table holds it, so that closing the table frees the device."""
        return device_tier(table.reader, self._store, self._device, len(self._store)) if self._has_tier else None

    def addresses(self, step: Step) -> tuple[RowStore, Array]:
        """Locates each context's longest match's row, or gives -1 if it has none or the device holds it."""
        slots = longest_slots(step)
        if tier := self._tier(step.table):
            slots[~np.isin(slots, tier.locate(sorted(set(slots.tolist()) - {-1})).absent)] = -1
        return self._store, locate_rows(self._store, slots).addresses

    def blocks(self, step: Step) -> list[int]:
        if self._is_at_once:
            return []
        _, located = step.once(self._locate)
        return located.placement.blocks if isinstance(located, Wanted) else located.numbers.tolist()

    def _locate(self, step: Step) -> tuple[Array, Rows | Wanted]:
        slots = self._slots(step)
        flat = slots if slots.ndim == 1 else slots.reshape(-1)
        tier = self._tier(step.table)
        return slots, tier.locate(sorted(set(flat.tolist()) - {-1})) if tier else locate_rows(self._store, flat)

    def mapped(self, step: Step) -> torch.Tensor | None:
        """Returns each position's mapped vector times the trust, or zeros if it has none. None if none has one."""
        if self._is_at_once:
            rows, scales, count = read_longest_at_once(step, self._store)
            return self._map(decode_rows(upload(rows, self._device), self._format), scales) if count else None
        slots, located = step.once(self._locate)
        shares, scales, count = weigh_vectors(slots if slots.ndim == 2 else slots[:, None], step.trust)
        if not count:
            return None
        vectors = decode_rows(self._rows(step, slots, located), self._format)
        if slots.ndim == 2:
            vectors = (upload(shares, self._device) * vectors.unflatten(0, slots.shape)).sum(1)
        return self._map(vectors, scales)

    def _map(self, vectors: torch.Tensor, scales: Array) -> torch.Tensor:
        return torch.addmm(self._constant, vectors, self._linear).mul_(upload(scales, self._device))

    def _rows(self, step: Step, slots: Array, located: Rows | Wanted) -> torch.Tensor:
        if isinstance(located, Rows):
            return upload(read_rows(step, self._store, located), self._device)
        tier = self._tier(step.table)
        assert tier
        rows, order = tier.gather(located, step)
        places = dict(zip(order, range(len(order)), strict=True))
        chosen = [places.get(slot, 0) for slot in slots.ravel().tolist()]
        return rows.index_select(0, tier.upload(np.array(chosen)))


class VectorMethod(Method):
    vector_map: VectorMap | None

    def blocks(self, step: Step) -> list[int]:
        return self.vector_map.blocks(step) if self.vector_map else []


def require_vectors(setup: Setup, table: CalibratedTable) -> None:
    reader = table.reader
    if not reader.dim:
        raise Error(f"{reader.path} has no vectors. Build it with embed.max_vectors above 0, or use continuations.")
    if not table.arrays:
        problem = f"{reader.path} is not calibrated for this model, which its vectors need."
        raise Error(f"{problem} {how_to_calibrate(reader, setup.model.name_or_path)}")


class Vectors(VectorMethod):
    """Adds the longest match's projected vector. It reads none if calibration has found no use for them."""

    def __init__(self, setup: Setup, table: CalibratedTable) -> None:
        arrays, has_continuations = table.arrays, "continuations" in setup.settings
        if not has_continuations:
            require_vectors(setup, table)
        strength = arrays["strengths"][int(has_continuations)] if "projection" in arrays else 0
        self.vector_map = VectorMap(setup, table, strength * arrays["projection"]) if strength else None
        self._layer = setup.layer

    def hook_into(self, hooks: Hooks) -> None:
        if self.vector_map and self._layer is None:
            hooks.before_head(self._inject)
        elif self.vector_map and self._layer is not None:
            hooks.after_layer(self._layer, self._inject)

    def _inject(self, forward: ForwardPass, hidden: torch.Tensor) -> torch.Tensor:
        if not self.vector_map or (correction := self.vector_map.mapped(forward.step)) is None:
            return hidden
        if self._layer is None and not isinstance(forward.step.kept, slice):
            correction = correction[upload(forward.step.kept, correction.device)]
        return hidden + correction.to(hidden).view_as(hidden)
