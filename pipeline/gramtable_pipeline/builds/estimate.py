"""What a build would come to, from running its arithmetic on a sample. It starts no Spark, and writes nothing."""

import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from gramtable.output import progress
from gramtable.pretrained.models import (
    chosen_device,
    context_length,
    load_for_calibration,
    load_for_serving,
)
from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable.states.binding import format_for
from gramtable.storage.sizes import parse_size
from gramtable_pipeline.builds.kinds import for_kind
from gramtable_pipeline.builds.sampling import sample_of
from gramtable_pipeline.config import Config
from gramtable_pipeline.mining.ngrams import NgramSpec, count_chunk, merge_runs
from gramtable_pipeline.models import encoder
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.spark.session import local_cores
from gramtable_pipeline.tokens.vocabulary import stored_vocabulary
from gramtable_schemas.arrays import Array
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.rows import vector_format

T = TypeVar("T")

_SAMPLE_CHARACTERS = 12 << 20
_SAMPLED_PHRASES, _SAMPLED_TOKENS = 1024, 256
_SAMPLED_PASSAGES, _PASSAGE_CHARACTERS, _CHARACTERS_PER_TOKEN = 32, 800, 4.4
_STATE_TOKENS = 220  # of a usual passage, with its opening
_MOST_BEND = 0.02  # by which the exponent of growth falls with each doubling of the text
# From the builds of benchmarks/building/.
_TABLE_BYTES_PER_ENTRY, _WORK_BYTES_PER_ENTRY, _WORK_BYTES_PER_TOKEN = 59, 40, 7
_RECALL_BYTES_PER_TOKEN, _VECTOR_BYTES_PER_TOKEN = 6, 4
# Times are of a machine that sorts the probe in so many seconds.
_PROBE_NUMBERS, _PROBE_SECONDS = 1 << 21, 0.3
_STARTING_SECONDS, _ENCODER_LOADING_SECONDS, _SAMPLING_SECONDS = 18, 10, 8
_RECALL_FIT_SECONDS, _RECALL_FIT_TOKENS = (5, 11), (50_000, 150_000)  # it grows between these sizes
_SECONDS_PER_NGRAM, _SECONDS_PER_ENTRY = 0.3e-6, 4.5e-6  # of one core, as are the next two
_ENTITIES_SECONDS_PER_TOKEN, _RECALL_SECONDS_PER_TOKEN = 3e-6, 2.5e-6
_CALIBRATION_PER_READING = 2.2


def estimate(config: Config, sources: list[Source]) -> dict[str, Any]:
    config = for_kind(config)
    with progress.timed("sample") as activity, tempfile.TemporaryDirectory() as scratch:
        sizes = [max(1, sum(part.size for part in source.parts)) for source in sources]
        shares = (_SAMPLE_CHARACTERS * size // sum(sizes) for size in sizes)
        samples = [sample_of(source, config.ingest, share) for source, share in zip(sources, shares, strict=True)]
        if not (texts := [text for sample in samples for text in sample.texts]):
            raise Error(
                "The corpus is empty: the input has no document with any text. Check the files given to --input."
            )
        scale = sum(sample.scale * sum(map(len, sample.texts)) for sample in samples) / sum(map(len, texts))
        np.random.default_rng(0).shuffle(texts)
        vocabulary = stored_vocabulary(load_tokenizer(config.model), config.model, Path(scratch))
        stream, tokenizing = _timed(lambda: vocabulary.encode(texts).values)
        orders = range(1, config.mine.max_order + 1)
        mined = _grown(stream, NgramSpec(vocabulary.info.vocab_size, orders, config.mine.min_count, False), scale)
        entries, tokens = min(mined, config.rank.max_entries or mined), round(scale * (stream != BOUNDARY).sum())
        phrases = vocabulary.tokenizer().decode_batch(
            stream[stream >= 0][: 3 * _SAMPLED_PHRASES].reshape(-1, 1).tolist()
        )
        vectors = min(config.embed.max_vectors, entries)
        row_bytes, per_vector = _embedding(config, phrases) if vectors else (0, 0)
        dense = _dense(config, texts, tokens)
        state_bytes, reading = _states(config, tokens) if config.kind == "states" else (0, 0)
        calibration = _calibration(config, stream, len(texts) * scale)
        activity.result = f"{1 / scale:.1%} of the text"

    slowness, has_recall = _slowness(), config.recall.enabled
    per_token = _SECONDS_PER_NGRAM * len(orders) + _RECALL_SECONDS_PER_TOKEN * has_recall
    per_token += _ENTITIES_SECONDS_PER_TOKEN * (config.mine.entities != "none")
    core_seconds = sum(sample.seconds for sample in samples) + scale * tokenizing
    core_seconds += slowness * (tokens * per_token + mined * _SECONDS_PER_ENTRY)
    on_driver = _STARTING_SECONDS + (has_recall and not state_bytes) * np.interp(
        tokens, _RECALL_FIT_TOKENS, _RECALL_FIT_SECONDS
    )
    recall_bytes = tokens * (_RECALL_BYTES_PER_TOKEN * has_recall + _VECTOR_BYTES_PER_TOKEN * bool(dense))
    return {
        "documents": round(len(texts) * scale),
        "tokens": tokens,
        "entries": entries,
        "vectors": vectors,
        "table_bytes": entries * _TABLE_BYTES_PER_ENTRY + vectors * row_bytes + recall_bytes + state_bytes,
        "work_bytes": tokens * _WORK_BYTES_PER_TOKEN
        + mined * _WORK_BYTES_PER_ENTRY
        + vectors * row_bytes
        + recall_bytes
        + state_bytes,
        "cores": local_cores(),
        "seconds": {
            "spark": round(slowness * on_driver + core_seconds / local_cores()),
            "embed": round(vectors and slowness * _ENCODER_LOADING_SECONDS + vectors * per_vector),
            "dense": round(dense and slowness * _ENCODER_LOADING_SECONDS * (not vectors) + dense),
            "calibrate": round(calibration and slowness * _SAMPLING_SECONDS + calibration),
            **({"states": round(slowness * _ENCODER_LOADING_SECONDS + reading)} if state_bytes else {}),
        },
    }


@torch.no_grad()
def _states(config: Config, tokens: int) -> tuple[int, float]:
    """Measures the bytes and the seconds of the states."""
    model, length = load_for_serving(config.model, config.device), min(config.states.chunk_tokens, _STATE_TOKENS)
    each = format_for(model, config.states.dtype, config.states.layers).record_bytes(length)
    count = min(1 + tokens // length, parse_size(config.states.max_size, "states.max_size") // each)
    ids = torch.zeros((1, length), dtype=torch.long, device=model.device)
    return count * each, count * min(_timed(lambda: model.base_model(ids)[0].cpu())[1] for _ in range(2))


def _slowness() -> float:
    """Times a probe on every core at once, so that other work on the machine shows."""
    numbers = np.random.default_rng(0).integers(1 << 62, size=_PROBE_NUMBERS)
    with ThreadPoolExecutor(cores := local_cores()) as pool:
        _, seconds = _timed(lambda: list(pool.map(lambda _: len(numbers.argsort(kind="stable")), range(3 * cores))))
    return seconds / 3 / _PROBE_SECONDS


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _phrases_in(stream: Array, spec: NgramSpec) -> int:
    runs = count_chunk(np.append(stream, BOUNDARY), spec, buckets=1)
    return sum(len(merge_runs([run], spec).counts) for run in runs)


def _grown(stream: Array, spec: NgramSpec, scale: float) -> int:
    """Extrapolates the entries by Heaps' law, fitted with a bend to a quarter, a half and all of the sample."""
    entries = _phrases_in(stream, spec)
    quarter, half = (1 + _phrases_in(stream[: len(stream) // n], spec) for n in (4, 2))
    exponent, doublings = math.log2((1 + entries) / half), math.log2(scale)
    bend = np.clip(math.log2(half / quarter) - exponent, 0, _MOST_BEND)
    return int(entries * 2 ** (doublings * (exponent - bend * (1 + doublings) / 2)))


def _embedding(config: Config, pieces: list[str]) -> tuple[int, float]:
    """Measures the bytes and seconds of one vector."""
    phrases = ["".join(pieces[n : n + 3]) for n in range(0, len(pieces), 3)]
    device = chosen_device(config.device)
    encoder.encode(config.embed, phrases[:1], device)
    vectors, seconds = _timed(lambda: encoder.encode(config.embed, phrases, device))
    return vector_format(config.embed.dtype, vectors.shape[1]).row_bytes, seconds / len(phrases)


def _dense(config: Config, texts: list[str], tokens: int) -> float:
    """Measures the seconds that embedding the passages would take."""
    if not config.recall.embeds(tokens):
        return 0
    joined, device = " ".join(texts)[: _SAMPLED_PASSAGES * _PASSAGE_CHARACTERS], chosen_device(config.device)
    passages = [joined[first : first + _PASSAGE_CHARACTERS] for first in range(0, len(joined), _PASSAGE_CHARACTERS)]
    encoder.encode(config.embed, passages[:1], device)
    _, seconds = _timed(lambda: encoder.encode(config.embed, passages, device))
    return seconds * tokens * _CHARACTERS_PER_TOKEN / len(joined)


@torch.no_grad()
def _calibration(config: Config, stream: Array, documents: float) -> float:
    if not (held_out := config.ingest.documents_held_out(round(documents))):
        return 0
    model = load_for_calibration(config.model, config.device, config.dtype)
    ids = torch.from_numpy(stream[stream >= 0][None, : context_length(model, _SAMPLED_TOKENS)]).long().to(model.device)
    seconds = min(_timed(lambda: model(ids).logits.cpu())[1] for _ in range(2))
    tokens = min(config.calibrate.max_tokens, held_out * len(stream) / max(1, (stream == BOUNDARY).sum()))
    return float(_CALIBRATION_PER_READING * seconds * tokens / ids.shape[1])
