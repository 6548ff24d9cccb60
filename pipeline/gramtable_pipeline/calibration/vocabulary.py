"""What is fitted for each token: its frequency in the corpus, a bias, and its affinity for the gate that backs off."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import GenerationConfig

from gramtable.decoding.gate import AFFINITY_UNIT, gate_of, trust_in
from gramtable.engines.transformers.architecture import stop_tokens_of
from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.models import context_length
from gramtable.pretrained.tokenizer import plain_tokenizer
from gramtable_pipeline.calibration.recording import Piece, Recording
from gramtable_schemas.arrays import Array
from gramtable_schemas.keys import BOUNDARY

_BIAS_PIECES = 128  # a mean of whole distributions settles quickly
_BIAS_FLOOR, _BIAS_STRENGTHS = 1e-6, (0.0, 0.5, 1.0)
_SAMPLED_ROWS, _SAMPLED_TOKENS = (16, 64), 64
_READ_PER_SAMPLED_ROW = 512  # a fit on little text is too rough to gain from more
_RATIO_FLOOR, _MOST_LOG_RATIO = 1e-7, 3.0
_THRESHOLD = 0.5  # of the corpus's own mean log ratio: text above it gains trust
_SLOPE = 0.35  # tokens are not independent, so each counts for less
# Added to the gate's log odds, because foreign text loses most in its first few tokens.
_OPENING = np.array([-0.75 / AFFINITY_UNIT], np.int16)


def fit_vocabulary(recording: Recording) -> dict[str, Array]:
    reader, vocab_size = recording.reader, recording.vocab_size
    added = plain_tokenizer(reader.tokenizer_json()).get_added_tokens_decoder()
    is_text = np.arange(vocab_size) < reader.tokenizer.vocab_size
    special = [token for token, definition in added.items() if definition.special] + stop_tokens_of(recording.model)
    is_text[[token for token in special if token < vocab_size]] = False

    counts = _token_counts(reader, vocab_size)
    recording.begin("sampling from the model")
    rows = int(np.clip(recording.tokens // _READ_PER_SAMPLED_ROW, *_SAMPLED_ROWS))
    background = _own_frequencies(recording.model, vocab_size, rows)
    affinity = _affinity(counts, background.numpy(), is_text)
    frequencies = (counts + 0.5) / (counts + 0.5).sum()
    bias = _bias(recording, counts, is_text, affinity)
    return {"frequencies": frequencies.astype(np.float32), "bias": bias, "affinity": affinity, "opening": _OPENING}


def _trust_of(affinity: Array, piece: Piece) -> torch.Tensor:
    return torch.from_numpy(trust_in(piece.contexts, gate_of(affinity, opening=_OPENING))).to(piece.hidden.device)


def _token_counts(reader: PhraseReader, vocab_size: int) -> Array:
    alone = np.column_stack([np.arange(vocab_size), np.full(vocab_size, BOUNDARY)]).reshape(-1)
    ids, counts = reader.index.matches(alone, 2 * np.arange(vocab_size))[:, 0], np.zeros(vocab_size)
    counts[ids >= 0] = reader.continuations(ids[ids >= 0]).totals
    return counts


def _own_frequencies(model: Any, vocab_size: int, rows: int) -> torch.Tensor:
    """Averages the model's predictions while it writes freely, which stands for all the text that it knows."""
    total, random = torch.zeros(vocab_size, dtype=torch.float64), np.random.default_rng(0)

    def sample(_tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Draws one number for each row, where torch's sampling draws one for each token of the vocabulary."""
        probabilities = logits.softmax(-1)
        total.add_(probabilities.sum(0).cpu())
        running = probabilities.cumsum(-1)
        drawn = torch.from_numpy(random.random((len(logits), 1))).to(running) * running[:, -1:]
        return torch.zeros_like(logits).scatter_(1, torch.searchsorted(running, drawn), 1)

    choices = (model.config.get_text_config().bos_token_id, *stop_tokens_of(model), 0)
    start = next(token for token in choices if token is not None)
    ids, own = torch.full((rows, 1), start, device=model.device), model.generation_config
    length = context_length(model, _SAMPLED_TOKENS)
    model.generation_config = GenerationConfig(max_length=length, pad_token_id=start)
    try:
        model.generate(ids, attention_mask=torch.ones_like(ids), logits_processor=[sample])
    finally:
        model.generation_config = own
    return total / total.sum()


def _affinity(counts: Array, background: Array, is_text: Array) -> Array:
    """The log ratio of the corpus's frequency to the background's. A small corpus is smoothed towards the latter."""
    unseen = max(1, np.count_nonzero(counts))
    corpus = (counts + unseen * background) / (counts.sum() + unseen)
    ratios = np.log((corpus + _RATIO_FLOOR) / (background + _RATIO_FLOOR)).clip(-_MOST_LOG_RATIO, _MOST_LOG_RATIO)
    steps = _SLOPE * (ratios - _THRESHOLD * (corpus @ ratios)) * is_text
    return np.array(np.rint(np.append(steps, 0) / AFFINITY_UNIT), np.int16)


def _bias(recording: Recording, counts: Array, is_text: Array, affinity: Array) -> Array:
    """The log ratio of how often a token occurs in the corpus to how often the model expects it there."""
    pieces = recording.tracked(recording.fitting[:_BIAS_PIECES], "fitting the bias")
    expected = np.sum([recording.logits(piece.hidden).softmax(-1).sum(0).cpu().numpy() for piece in pieces], axis=0)
    floor = 1 + _BIAS_FLOOR * counts.sum()
    bias = (np.log((counts + floor) / (expected / expected.sum() * counts.sum() + floor)) * is_text).astype(np.float32)

    losses = np.zeros(len(_BIAS_STRENGTHS))
    for piece in recording.tracked(recording.checking[::2], "checking the bias"):
        logits = recording.logits(piece.hidden)
        shift = _trust_of(affinity, piece).outer(torch.from_numpy(bias).to(logits))
        for place, strength in enumerate(_BIAS_STRENGTHS):
            losses[place] += float(cross_entropy(logits.add(shift, alpha=strength), piece.targets, reduction="sum"))
    scaled: Array = _BIAS_STRENGTHS[int(losses.argmin())] * bias
    return scaled
