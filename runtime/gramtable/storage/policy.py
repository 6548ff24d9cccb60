"""Decides which keys a tier holds, and in which of its slots. benchmarks/serving/replay.py chose this."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from gramtable_schemas.arrays import Array

PINNED_SHARE = 0.75  # of a tier's slots
_PROTECTED_SHARE = 0.8  # of the others
BYTES_PER_KEY = 200  # of bookkeeping


class Policy:
    """Keeps pinned ranges of keys, and a segmented LRU: only a key that is used twice can displace one that was.

    It is not thread-safe.
    """

    def __init__(self, slots: int, pinned: Sequence[range] = ()) -> None:
        self._pinned: list[tuple[int, int, int]] = []
        self._first_cached = 0
        for keys in filter(None, pinned):
            self._pinned.append((keys.start, keys.stop, self._first_cached - keys.start))
            self._first_cached += len(keys)
        self.cached_slots = slots - self._first_cached
        self._most_protected = int(self.cached_slots * _PROTECTED_SHARE)
        self.used_ahead = 0  # keys that were admitted ahead of their use, and then used
        self.clear()

    def clear(self) -> None:
        self._probation: OrderedDict[int, int] = OrderedDict()
        self._protected: OrderedDict[int, int] = OrderedDict()
        self._unused: set[int] = set()
        self.slots_in_use = self._first_cached

    def __contains__(self, key: int) -> bool:
        return not self.absent([key])

    def absent(self, keys: Iterable[int]) -> list[int]:
        """Lists the keys that have no slot, without counting that as a use."""
        absent = [key for key in keys if key not in self._protected and key not in self._probation]
        for start, stop, _ in self._pinned:
            absent = [key for key in absent if not start <= key < stop]
        return absent

    def places_held(self, keys: list[int]) -> Array:
        """Finds which of many ascending keys have a slot, without counting that as a use."""
        cached = (self._protected.keys() & keys) | (self._probation.keys() & keys)
        pinned = (range(bisect_left(keys, start), bisect_left(keys, stop)) for start, stop, _ in self._pinned)
        return np.array(sorted(chain((bisect_left(keys, key) for key in cached), *pinned)), np.int64)

    def use(self, key: int) -> int:
        """Counts a use of the key, and returns its slot or -1."""
        for start, stop, shift in self._pinned:
            if start <= key < stop:
                return key + shift
        if key in self._protected:
            self._protected.move_to_end(key)
            return self._protected[key]
        if key in self._unused:
            self._unused.remove(key)
            self.used_ahead += 1
            return self._probation[key]
        if (slot := self._probation.pop(key, -1)) >= 0:
            self._protected[key] = slot
            if len(self._protected) > self._most_protected:
                self._probation.update([self._protected.popitem(last=False)])
        return slot

    def admit(self, key: int, ahead: bool = False) -> int:
        """Returns a slot for the caller to fill, or -1 if it need not."""
        if key in self._probation or key in self._protected:
            return -1
        if self.slots_in_use < self._first_cached + self.cached_slots:
            slot, self.slots_in_use = self.slots_in_use, self.slots_in_use + 1
        elif self._probation:
            evicted, slot = self._probation.popitem(False)
            self._unused.discard(evicted)
        else:
            return -1
        self._probation[key] = slot
        if ahead:
            self._unused.add(key)
        return slot

    @property
    def room(self) -> int:
        """Counts the keys that can be admitted before the first of them is evicted."""
        return self.cached_slots - len(self._protected)
