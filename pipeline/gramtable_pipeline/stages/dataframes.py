"""A user's DataFrame as a source."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Document, Part, Record
from gramtable_pipeline.sources.records.columns import needed_columns, records_in
from gramtable_pipeline.sources.records.fields import FieldReader
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.spark.chains import map_batches
from gramtable_pipeline.spark.session import NO_CONNECT
from gramtable_pipeline.writing.work import fingerprint
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

NAME = "DataFrame"
_DIGEST = "gramtable_digest"


def frame_source(frame: object, config: IngestConfig) -> Source:
    """Keeps the columns that may make a document. It runs no query."""
    if type(frame).__module__.startswith("pyspark.sql.connect"):
        raise Error(NO_CONNECT)
    if not isinstance(frame, DataFrame):
        kind = f"{type(frame).__module__.partition('.')[0]}.{type(frame).__name__}".removeprefix("builtins.")
        raise Error(f"A source is a path or a Spark DataFrame, not a {kind}. spark.createDataFrame makes one.")
    if frame.isStreaming:
        raise Error("A table can't be built from a streaming DataFrame. Give one that is read with spark.read.")
    needed = needed_columns(frame.schema, config)
    kept = [name for name, kind in frame.dtypes if name in needed or (kind == "string" and not config.text_field)]
    folded = [name.lower() for name in frame.columns]  # as Spark compares them
    if twice := next((name for name in kept if folded.count(name.lower()) > 1), None):
        raise Error(f"The DataFrame has two columns named '{twice}'. Drop or rename one.")
    columns = [F.col(f"`{name.replace('`', '``')}`") for name in kept]
    return Source(NAME, [], [], frame=frame.select(*columns, F.xxhash64(F.to_json(F.struct(*columns))).alias(_DIGEST)))


@contextmanager
def held(source: Source) -> Iterator[Source]:
    """Runs the query once, and holds its rows during the block. Their digest is the source's revision."""
    source.frame.persist(StorageLevel.DISK_ONLY)
    try:
        yield replace(source, revision=_digest(source.frame))
    finally:
        with suppress(Py4JError, OSError):  # if the JVM is gone, a stage has said so
            source.frame.unpersist()


def check_unchanged(source: Source) -> None:
    """Spark runs the query again for rows that it has lost, and that may give others."""
    if _digest(source.frame) != source.revision:
        raise Error("The DataFrame's rows changed during the build. Save it as a table or as files, and give those.")


def _digest(frame: DataFrame) -> str:
    rows, total = frame.agg(F.count("*"), F.sum(F.col(_DIGEST).cast("decimal(38)"))).collect()[0]
    return fingerprint(frame.columns, rows, str(total))


def map_parts(source: Source, read: Callable[[list[Part]], Iterator[pa.RecordBatch]], schema: pa.Schema) -> DataFrame:
    """Gives `read` each partition as a part. The columns travel by number, since Spark would parse a dotted name."""
    rows = source.frame.drop(_DIGEST)
    names = rows.columns

    def read_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return read([Part(NAME, 0, partial(_records_of, (batch.rename_columns(names) for batch in batches)))])

    return map_batches(rows.toDF(*(f"column_{number}" for number in range(len(names)))), read_partition, schema)


def _records_of(batches: Iterator[pa.RecordBatch], config: IngestConfig) -> Iterator[Record]:
    """A row with no ID gets its text's checksum, because its place depends on the partitions."""
    for record in records_in(batches, FieldReader(NAME, config), config):
        if isinstance(record, Document) and record.position:
            record = record._replace(id=checksum(record.text.encode(errors="surrogatepass")), file="", position="")
        yield record
