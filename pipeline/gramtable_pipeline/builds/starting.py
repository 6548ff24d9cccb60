"""Gets a build's tokenizer and its Spark ready. Each takes some seconds, on one core."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from gramtable.pretrained.tokenizer import load_tokenizer, plain_tokenizer
from gramtable.storage.locations import Location
from gramtable_pipeline.models.versions import tokenizer_origin
from gramtable_pipeline.spark.executors import is_local
from gramtable_pipeline.spark.session import LOG_NAME, plain_errors, start_session
from gramtable_pipeline.spark.warming import warm_up
from gramtable_pipeline.writing.publishing import Publisher
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

T = TypeVar("T")


def tokenizer_for(model: str, publisher: Publisher) -> Any:
    """Takes the published table's copy if the model is unchanged, which saves importing transformers and torch."""
    table = publisher.published
    if table and (origin := table.origins.get("tokenizer")) and origin == tokenizer_origin(model):
        with suppress(OSError, Error):
            definition = (publisher.out / table.generation / table.files["tokenizer"].name).read_bytes()
            if checksum(definition) == table.files["tokenizer"].checksum:
                return plain_tokenizer(definition.decode())
    return load_tokenizer(model)


def import_stages() -> None:
    import_module("gramtable_pipeline.builds.kinds")


def while_spark_starts(work: Location, prepare: Callable[[], T]) -> T:
    """Calls `prepare`. If the work folder is new, Spark will be needed, and is started meanwhile.

    If the build is refused, that folder goes again.
    """
    if not isinstance(work, Path) or work.exists() or "torch" in sys.modules:
        return prepare()
    work.mkdir(parents=True, exist_ok=True)
    prepared = (thread := ThreadPoolExecutor(1)).submit(prepare)
    try:
        with plain_errors("first", work / LOG_NAME):
            spark = start_session(work / LOG_NAME)
            if not prepared.done() and is_local(spark):
                warm_up(spark, import_stages)
        return prepared.result()
    except BaseException:
        with suppress(OSError):
            (work / LOG_NAME).unlink(missing_ok=True)
            work.rmdir()
        raise
    finally:
        thread.shutdown(wait=False)
