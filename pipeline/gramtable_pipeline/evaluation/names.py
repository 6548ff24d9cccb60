"""Finds a table's entities and terms in a text."""

from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer

from gramtable.phrases.reader import PhraseReader
from gramtable_schemas.arrays import Array


def completions(reader: PhraseReader, tokenizer: Tokenizer, tokens: Array) -> Iterator[range]:
    """Yields, for each name of several words, the places of its tokens after the first word.

    Of two that overlap, the one that ends later counts, and then the longer.
    """
    matches, end = reader.index.matches(tokens, np.arange(len(tokens))), len(tokens) - 1
    while end > 0:
        phrases = (reader.phrase(number) for number in matches[end, :0:-1].tolist() if number >= 0)
        name = next((phrase for phrase in phrases if phrase.kind != "ngram"), None)
        if name is not None:
            lengths = range(2, len(name.tokens) + 1)
            second_word = next((n for n in lengths if len(tokenizer.decode(name.tokens[:n]).split()) > 1), None)
            if second_word is not None:
                yield range(end - len(name.tokens) + second_word, end + 1)
        end -= len(name.tokens) if name else 1
