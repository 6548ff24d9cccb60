"""Runs functions over Arrow batches in Spark's tasks.

Functions that follow one another are chained in one call, so that the rows between them never cross into the JVM.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

BatchFunction = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]]

_PLAIN_TYPES = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
_MODULES_PER_FREEZE = 200
_OBJECTS_PER_COLLECTION = 50_000  # at Python's default, a fifth of importing torch goes on looking for garbage


class _Chain(NamedTuple):
    """Holds the last frame that Spark computes by itself, and the functions that Python applies to it."""

    source: DataFrame
    functions: tuple[BatchFunction, ...] = ()


_CHAINS = WeakKeyDictionary[DataFrame, list[_Chain]]()  # several for a union


def map_batches(frame: DataFrame, function: BatchFunction, schema: pa.Schema, tasks: int | None = None) -> DataFrame:
    """Calls `function` with each partition's batches. With `tasks`, partitions are merged down to that many."""
    chains = [
        _Chain(source.coalesce(tasks) if tasks else source, (*functions, function))
        for source, functions in _chains_of(frame)
    ]
    return _union([_applied(chain, schema) for chain in chains], chains)


def union(*frames: DataFrame) -> DataFrame:
    """Does what `DataFrame.union` does, and lets a later function join each frame's chain."""
    return _union(frames, [chain for frame in frames for chain in _chains_of(frame)])


def _union(frames: Iterable[DataFrame], chains: list[_Chain]) -> DataFrame:
    _CHAINS[whole := reduce(lambda first, second: first.union(second), frames)] = chains
    return whole


def _chains_of(frame: DataFrame) -> list[_Chain]:
    return _CHAINS[frame] if frame in _CHAINS and not frame.is_cached else [_Chain(frame)]


def _applied(chain: _Chain, schema: pa.Schema) -> DataFrame:
    functions = chain.functions

    def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        batches = map(_with_plain_types, batches)
        for function in functions:
            batches = filter(len, function(batches))
        yield from batches
        _freeze_imports(len(sys.modules) // _MODULES_PER_FREEZE)

    return chain.source.mapInArrow(apply, from_arrow_schema(schema))


@cache
def _freeze_imports(_import_round: int) -> None:
    """Hides the libraries' objects from the collection that Spark runs after each task.

    The cache lets it run again only when many more modules have been imported.
    """
    gc.collect()
    gc.freeze()


def _with_plain_types(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Undoes a session's `useLargeVarTypes`."""
    if _PLAIN_TYPES.keys().isdisjoint(batch.schema.types):
        return batch
    return batch.cast(pa.schema(field.with_type(_PLAIN_TYPES.get(field.type, field.type)) for field in batch.schema))
