"""Reading a source as ingest does, without Spark."""

import xxhash

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.sources.notices import Notice
from gramtable_pipeline.sources.reading import read_part
from gramtable_pipeline.sources.source import find_source


def _read(source, settings):
    config = IngestConfig(**settings)
    found = find_source(str(source), config)
    return [*found.notices, *(record for part in found.parts for record in read_part(part, config))]


def records_of(source, **settings):
    return [record for record in _read(source, settings) if not isinstance(record, Notice)]


def notices_of(source, **settings):
    return [notice for notice in _read(source, settings) if isinstance(notice, Notice)]


def documents_of(source, **settings):
    return [record for record in records_of(source, **settings) if isinstance(record, Document)]


def texts_of(source, **settings):
    return [document.text for document in documents_of(source, **settings)]


def record_id(path, text):
    return f"{path}#{xxhash.xxh3_64_hexdigest(text.encode())[:12]}"
