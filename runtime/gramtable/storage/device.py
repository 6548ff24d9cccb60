"""The GPU tier: rows in a tensor on the model's device. With the CPU as that device, the same code runs."""

import threading
from typing import Any, NamedTuple

import numpy as np
import torch

from gramtable.storage.budget import plan_rows
from gramtable.storage.forks import watch_forks
from gramtable.storage.policy import Policy
from gramtable.storage.reader import TableReader
from gramtable.storage.stores import BlockSource, Placement, RowStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Array
from gramtable_schemas.rows import RowFormat

_LOADED_AT_ONCE = 4096
_CPU = torch.device("cpu")
_STREAMED = ("cuda", "xpu")  # the kinds of device that have streams and pinned memory


class Wanted(NamedTuple):
    rows: list[int]  # distinct
    absent: list[int]  # those that the device lacked when they were located
    placement: Placement


def device_tier(reader: TableReader, store: RowStore, device: torch.device, ranked: int) -> "DeviceTier":
    """Returns the table's tier on a device, which all models share. The first `ranked` rows are in Zipf order."""
    with reader.tiers.creating:
        tier: DeviceTier | None = reader.device_tiers.get(device)
        if tier is None:
            with torch.inference_mode(False):  # or it could be written to only in that mode
                tier = DeviceTier(store, reader.tiers, reader.resources.gpu_bytes, device, ranked)
            reader.device_tiers[device] = tier
        return tier


class DeviceTier:
    """Caches rows on a device. The host keeps the books, so no lookup waits for the device."""

    def __init__(self, store: RowStore, tiers: Tiers, budget: int, device: torch.device, ranked: int) -> None:
        self._store, self._tiers, self._device = store, tiers, device
        self._has_streams = device.type in _STREAMED
        self._streams: Any = torch.get_device_module(device) if self._has_streams else torch.cpu
        self._side = self._streams.Stream(device) if self._has_streams else self._streams.Stream()
        self._last_stream = self._streams.current_stream(device)
        slots, (pinned,) = plan_rows(budget, store, ranked)
        self._policy, self._lock = Policy(slots, [pinned]), threading.Lock()
        self.rows = torch.empty((slots, store.row_bytes), dtype=torch.uint8, device=device)
        uncached = Tiers(tiers.disk, 0)
        for first in pinned[::_LOADED_AT_ONCE]:
            some = np.arange(first, min(first + _LOADED_AT_ONCE, pinned.stop))
            self.rows[first : first + len(some)] = self.upload(store.read(some, uncached))
        watch_forks(self)

    def after_fork(self) -> None:
        if self._lock.locked():
            self._policy.clear()
        self._lock = threading.Lock()

    def locate(self, rows: list[int]) -> Wanted:
        absent = self._policy.absent(rows)
        return Wanted(rows, absent, self._store.locate(np.array(absent, np.int64)))

    def gather(self, wanted: Wanted, source: BlockSource) -> tuple[torch.Tensor, list[int]]:
        """Returns the rows' bytes, and the order in which they come. Those that it lacks are read from `source`."""
        with self._lock:
            slots = {row: slot for row in wanted.rows if (slot := self._policy.use(row)) >= 0}
            held = self._in_turn()[self.upload(np.array(list(slots.values())))] if slots else None
        absent = [row for row in wanted.rows if row not in slots]
        self._tiers.count_hits("gpu", len(slots))
        if held is not None and not absent:
            return held, list(slots)
        placement = wanted.placement if absent == wanted.absent else self._store.locate(np.array(absent, np.int64))
        fetched = self.upload(self._store.fetch(placement, source))
        self._admit(absent[: self._policy.room], fetched)
        return fetched if held is None else torch.cat([held, fetched]), [*slots, *absent]

    def _admit(self, rows: list[int], fetched: torch.Tensor) -> None:
        with self._lock:
            try:
                places = {slot: place for place, row in enumerate(rows) if (slot := self._policy.admit(row)) >= 0}
                if places:
                    slots, sources = self.upload(np.array([list(places), list(places.values())]))
                    self._in_turn()[slots] = fetched[sources]
            except BaseException:  # a slot could be left with a new number and its old bytes
                self._policy.clear()
                raise

    def _in_turn(self) -> torch.Tensor:
        """Returns the tensor, for use after what another thread's stream has queued."""
        current = self._streams.current_stream(self._device)
        if current != self._last_stream:
            current.wait_stream(self._last_stream)
            self._last_stream = current
        return self.rows

    def upload(self, array: Array) -> torch.Tensor:
        """Copies through pinned memory on a side stream, so that the copy runs beside the queued layers."""
        current = self._streams.current_stream(self._device)
        with self._streams.stream(self._side):
            uploaded = upload(array, self._device)
        current.wait_stream(self._side)
        if self._has_streams:
            uploaded.record_stream(current)
        return uploaded


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """Copies a small array to a device, in the current stream. From pinned memory, the host does not wait for that."""
    tensor = torch.from_numpy(array)
    if device == _CPU:
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type in _STREAMED else tensor.to(device)


def decode_rows(rows: torch.Tensor, row_format: RowFormat, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Turns stored rows into numbers. Scales are applied in `dtype`, as transformers' FP8 embedding applies them."""
    stored = getattr(torch, row_format.dtype)
    if not row_format.scales:
        return rows.view(stored).to(dtype)
    values, scales = rows.split([row_format.dim, 4 * row_format.scales], dim=1)
    scales = scales.flatten().clone().view(torch.float32).view(len(rows), row_format.scales, 1)
    shares = values.view(stored).to(dtype).unflatten(1, (row_format.scales, -1))
    return torch.flatten(shares * scales.to(dtype), 1)
