"""Works out how tokens address a checkpoint's matrix."""

import warnings
from itertools import islice
from typing import Any

from gramtable_pipeline.rows.matrix import StoredMatrix
from gramtable_schemas.errors import Error
from gramtable_schemas.hashing import Hashing, primes_from, qwen_hashing

_MOST_PADDING = 1024  # rows that a token embedding may have beyond its tokens


def own_hashing(matrix: StoredMatrix) -> Hashing | None:
    """Reads the hashing that a checkpoint declares. Qwen's keep their multipliers and primes beside the matrix."""
    checkpoint, owner = matrix.checkpoint, matrix.name.rpartition(".")[0]
    multipliers = checkpoint.tensors.get(f"{owner}.layer_multipliers")
    sizes, stop_token = checkpoint.tensors.get(f"{owner}.ngram_heads_vocab_sizes"), checkpoint.setting("eos_token_id")
    if multipliers is None or sizes is None or stop_token is None:
        return None
    return qwen_hashing(multipliers.numbers().ravel().tolist(), sizes.numbers().ravel().tolist(), stop_token)


def assumed_hashing(matrix: StoredMatrix, tokenizer: Any) -> Hashing:
    """Guesses an undeclared hashing: a row for each token if that is its size, or else Engram's."""
    from gramtable.rows.engram import HEADS, MAX_ORDER, hashings_for

    if 0 <= matrix.rows - tokenizer.get_vocab_size() < _MOST_PADDING:
        return Hashing(multipliers=(1,), orders=(1,), sizes=(matrix.rows,))
    heads = (MAX_ORDER - 1) * HEADS
    fitting = (n for n in range(matrix.rows // heads, 0, -1) if sum(islice(primes_from(n), heads)) <= matrix.rows)
    if not (head_rows := next(fitting, 0)):
        raise Error(f"{matrix.name} has too few rows for this tokenizer or for Engram's heads. Give --hashing.")
    warnings.warn(
        "The checkpoint doesn't say how tokens address this matrix, so the profile assumes Engram's hashing for layer "
        "0 with seed 0. If yours differs, the rows will be right but in no useful order: give --hashing FILE.",
        stacklevel=1,
    )
    return hashings_for(tokenizer, head_rows, [0])[0]
