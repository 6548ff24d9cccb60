"""Tells which languages a corpus's words are stemmed for."""

from collections import Counter
from collections.abc import Sequence

from gramtable_schemas.words import has_stemmer

_LEAST_SHARE = 0.1


def languages_of(texts: Sequence[str]) -> list[str]:
    """Lists those that have a stemmer and a tenth of the text, the commonest first. With none, it takes English."""
    from py3langid import classify  # here, because only the driver needs it

    sizes = Counter[str]()
    for text in texts:
        sizes[classify(text)[0]] += len(text)
    common = (language for language, size in sizes.most_common() if size >= _LEAST_SHARE * sizes.total())
    return list(filter(has_stemmer, common)) or ["en"]
