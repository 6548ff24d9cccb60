"""A random sample of a source's text, and how much there is in all."""

import random
import time
from typing import NamedTuple

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.containers.content import BYTES_READ
from gramtable_pipeline.sources.document import Document, Part
from gramtable_pipeline.sources.limits import PART_BYTES
from gramtable_pipeline.sources.reading import read_part
from gramtable_pipeline.sources.source import Source

_LEAST_PARTS = 3
_LARGE_BYTES = 2 * PART_BYTES  # a part above this is a file that can't be split, and only its start is read


class Sample(NamedTuple):
    texts: list[str]  # in random order
    scale: float  # the whole source, as a multiple of these
    seconds: float  # for one core to read the whole source


def sample_of(source: Source, config: IngestConfig, characters: int) -> Sample:
    choose, started = random.Random(0), time.perf_counter()
    texts, size, found = list[str](), 0, 0
    for number, part in enumerate(choose.sample(source.parts, len(source.parts))):
        if found >= characters and number >= _LEAST_PARTS:
            break
        own, own_size = _start_of(part, config)
        texts += own
        size, found = size + own_size, found + sum(map(len, own))
    scale = max(1, sum(max(1, part.size) for part in source.parts) / max(1, size))
    seconds = scale * (time.perf_counter() - started)
    choose.shuffle(texts)
    kept = texts[: max(1, len(texts) * characters // max(1, found))]
    return Sample(kept, scale * found / max(1, sum(map(len, kept))), seconds)


def _start_of(part: Part, config: IngestConfig) -> tuple[list[str], int]:
    """Reads the start of a part, and returns its texts and the number of bytes that held them."""
    texts, characters = [], 0
    BYTES_READ.set(None)
    for record in read_part(part, config):
        if isinstance(record, Document):
            texts.append(record.text)
            characters += len(record.text)
            if characters > PART_BYTES and part.size > _LARGE_BYTES and (bytes_read := BYTES_READ.get()):
                return texts, bytes_read()
    return texts, max(1, part.size)
