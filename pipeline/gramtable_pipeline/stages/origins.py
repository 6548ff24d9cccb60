"""Where each document came from, as a table names it."""

import os

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gramtable_pipeline.stages.stage import Context

_LABELS, _LONGEST_LABEL = ("id", "title", "url", "description"), 4096  # characters, which every passage may repeat
_PLACES = ("page", "piece", "lead", "is_code")


def origins_of(context: Context, *apart: str) -> DataFrame:
    """Gives each document's `hash` its `source` and its labels.

    A text that was given twice keeps the first, unless the two differ in the columns that are kept `apart`.
    """
    documents = context.read("ingest", "hash", "file", *_LABELS, *_PLACES).where(F.col("hash").isNotNull())
    labels = (F.substring(name, 1, _LONGEST_LABEL).alias(name) for name in _LABELS)
    first = documents.groupBy("hash", *apart).agg(F.min(F.struct("file", *labels, *_PLACES)).alias("origin"))
    source = F.expr(f"substring(origin.file, {len(_common_folder(documents)) + 1})")
    return first.select("hash", source.alias("source"), *(f"origin.{name}" for name in (*_LABELS, *_PLACES)))


def _common_folder(documents: DataFrame) -> str:
    """Finds the folder that holds every file. Sources leave it out, because tables are moved and shared."""
    shared = os.path.commonprefix(list(documents.agg(F.min("file"), F.max("file")).collect()[0]))  # noqa: RUF071
    return str(shared[: shared.rfind("/") + 1])
