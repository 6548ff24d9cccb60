"""What a word is, and the terms under which a text is indexed and searched for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from itertools import pairwise

import Stemmer
import xxhash

from gramtable_schemas.markup import unescaped

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul put no spaces between words, so each character counts as one.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U0003ffff"
)
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"  # vowel signs are no letters to `re`
_SPACED_WORD = f"[^\\W_{UNSPACED}]+(?:[{_MARKS}]+[^\\W_{UNSPACED}]*)*"
WORD = re.compile(f"[{UNSPACED}]|{_SPACED_WORD}")

# For where a table has no list of Spark's: one of format 1, and a chat in English about a corpus that is not.
ENGLISH_STOP_WORDS = """a about all also an and any are as at be been but by can could did do does for from had has have
    he her him his how i if in into is it its just me more my now of on or our she so some than that the their them then
    there these they this those to too us very was we were what when where which who why will with would you your"""
SNOWBALL = str(Stemmer.version())

_ONLY_WORDS = "".join(character if character.isalnum() else " " for character in map(chr, range(128)))
_INVISIBLE = re.compile("[\u00ad\u200c-\u200f\u2060\ufeff]")  # the soft hyphen, joiners and marks of direction
_ACCENTS = re.compile("(?<![\u0400-\u04ff])[\u0300-\u036f]")  # a Cyrillic letter with one is another letter
_STROKES = str.maketrans("łøđħ", "lodh")  # Unicode does not part these from their letters
_UNSAID = re.compile(r"(?<=\w)['’]s\b|(?<=\d),(?=\d{3}\b)")  # noqa: RUF001
_COMPOUND = re.compile(
    f"(?P<unspaced>[{UNSPACED}]+)|(?P<words>{_SPACED_WORD}(?:[-_.\u2010\u2013]{_SPACED_WORD})*)"
    r"(?P<sign>\+\+(?!\+)|(?<![^\W\d]{2})#(?![\w#]))?"
)
_JOINT = re.compile("[-_\u2010\u2013]|(?<!\\d)\\.|\\.(?!\\d)")  # a point between digits is part of a number
_INNER_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])")
_RELEASE_SERIES = re.compile(r"\d+\.\d+(?=\.)")
_CACHED_CHUNKS = 1 << 15
_STOP_WORD_WEIGHT = 0.25


def words_in(text: str) -> list[str]:
    """Finds every `WORD`, and several times faster in ASCII."""
    return text.translate(_ONLY_WORDS).split() if text.isascii() else WORD.findall(text)


def has_stemmer(language: str) -> bool:
    try:
        return bool(Stemmer.Stemmer(language))
    except (KeyError, ValueError):
        return False


class Analyzer:
    """Turns text into terms, each known by a 64-bit key. Snowball stems for each of the `languages` in turn."""

    def __init__(self, languages: Sequence[str], stop_words: str = "") -> None:
        self._stop_words = frozenset(stop_words.split())
        self._stemmers = [Stemmer.Stemmer(language, 0) for language in languages]
        self.key = lru_cache(_CACHED_CHUNKS)(self._key)
        self.chunk_keys = lru_cache(_CACHED_CHUNKS)(self.uncached_keys)
        self.stop_keys = frozenset(map(self.key, self._stop_words))

    def stem(self, word: str) -> str:
        """Drops a word's case, accents and ending."""
        word = word.casefold() if word.isascii() else unicodedata.normalize("NFKC", word).casefold()
        for stemmer in self._stemmers:
            word = stemmer.stemWord(word)
        return _unaccented(word)

    def _key(self, word: str) -> int:
        return xxhash.xxh3_64_intdigest(self.stem(word).encode())

    def uncached_keys(self, chunk: str) -> tuple[int, ...]:
        """Returns the terms of what stands between two spaces. They never depend on the text around it."""
        word = chunk.strip('.,;:()"')
        if word.isascii() and word.isalpha() and word[1:].islower():  # most are, so it is quick
            return (self.key(word),)
        return tuple(key for word, _ in forms_in(chunk) for key in self._keys_of_word(word))

    def _keys_of_word(self, word: str) -> Set[int]:
        """A stemmer needs a word's accents, so the word may have another stem where they were not typed."""
        return {self.key(word)} if word.isascii() else {self.key(word), self.key(_unaccented(word))}

    def keys(self, text: str) -> list[int]:
        return [key for chunk in text.split() for key in self.chunk_keys(chunk)]

    def query(self, text: str) -> dict[int, float]:
        """Weighs a query's terms. A stop word counts for little, unless it is in capitals, as "WHO" is."""
        weights = defaultdict[int, float](float)
        for word, weight in forms_in(text):
            is_stop_word = word.lower() in self._stop_words and not (len(word) > 1 and word.isupper())
            for key in (keys := self._keys_of_word(word)):
                weights[key] += weight * (_STOP_WORD_WEIGHT if is_stop_word else 1) / len(keys)
        return weights


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word))).translate(_STROKES)


def forms_in(text: str) -> Iterator[tuple[str, float]]:
    """Yields each word, and the other forms in which it may be typed, with their weights in a query.

    `QX-310` also gives `QX310`, `getUser` gives `get` and `User`, and unspaced text gives its pairs of characters.
    """
    if not (text := unescaped(text)).isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    for unspaced, compound, sign in _COMPOUND.findall(_UNSAID.sub("", text)):
        if unspaced:
            yield from ((character, 1) for character in unspaced)
            yield from ((first + second, 1) for first, second in pairwise(unspaced))
            continue
        *earlier, last = words = _JOINT.split(compound)
        if sign:
            yield last + sign, 1
        if earlier:  # numbers stay apart, or 1-2 would be 12
            yield words[0] + "".join("." * (one[-1] + two[0]).isdigit() + two for one, two in pairwise(words)), 1
        for word in earlier if sign and len(last) == 1 else words:  # C++ is not C, but Notepad++ is Notepad
            yield word, 1
            if len(parts := _INNER_EDGE.split(word)) > 1:
                yield from ((part, 1 / len(parts)) for part in parts if len(part) > 1)
            if "." in word and (series := _RELEASE_SERIES.search(word)):
                yield series[0], 0.5
