"""Turns keys, e-mail addresses and the user's own patterns into gaps."""

import re
import string
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.notices import note

Span = tuple[int, int]

_KNOWN = re.compile(
    r"""(?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) | (?<=%[0-9A-F]{2}) | (?<=[0-9]m) )    # also after an escape or a colour
    (?: (?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])                          # AWS
      | (?:gh[pousr]|hf|api_org|npm|gsk|r8|shp(?:at|ca|pa|ss)|do[opr]_v1|whsec)_[A-Za-z0-9]{30,}
      | (?:github|dckr)_pat_[\w-]{27,} | gl(?:pat|dt|rt|ptt)-[\w-]{20,}(?:\.\w{2}\.\w{9})? | pypi-Ag[\w-]{50,}
      | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}                                        # Stripe
      | (?P<unless_words>(?:(?:sk|xai|pplx|nvapi)-|hv[sb]\.)[\w-]{20,})             # OpenAI, Anthropic, Vault
      | (?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{15,} | (?<=hooks\.slack\.com/services/)T\w+/B\w+/\w{20,}
      | AIza[\w-]{35,} | ya29\.[\w.-]{30,} | GOCSPX-[\w-]{20,}                      # Google
      | (?<=[0-9]{8}:)AA[\w-]{32,}                                                  # Telegram
      | [MNO][\w-]{23,25}\.[\w-]{6}\.(?=[\w-]{0,38}[0-9])[\w-]{27,38}\b    # Discord
      | SG\.[\w-]{20,24}\.[\w-]{39,} | dapi[0-9a-f]{32,} | SK[0-9a-f]{32}\b | AGE-SECRET-KEY-1[A-Z0-9]{58}
      | (?<![_-])eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}                           # JSON Web Tokens
    )""",
    re.VERBOSE | re.ASCII,
)
_ASSIGNED = re.compile(
    r"""(?: (?: (?i:(?:api|access|private|account|auth)[ _-]?key|secret(?:_?key\w{0,9})?|token|passw(?:or)?d) | _KEY )
            \\?["']?\]?[ \t]*(?::[ ]*\w{1,12}[ ]*=|=>?|:=?)[ \t]*
        | (?:_KEY|_TOKEN|_SECRET)[ ]+ | (?i:\bbearer|authorization["']?:[ ]*["']?\w{1,10})[ ]
    ) \\?["']? (?P<unless_words>[\w+/~-]{16,}+(?>\.[\w+/~-]{6,}+)*+={0,2}+) (?![(\[]|\.\w)""",
    re.VERBOSE | re.ASCII,
)
_NAME_HINT = re.compile(rb"key|secret|token|passw|bearer|authoriz")
_NAME_CHARACTERS = 40  # before a key, for what it is assigned to
_WORD = re.compile(
    r"(?=.{0,3}[AEIOUaeiouy])[A-Z][a-z]{2,}|(?<![A-Za-z0-9])(?:[a-z]{2,}(?=[A-Z][a-z]{2}|\d*(?:[\W_]|$))|[A-Z]{2,}(?=[\W_]|$))"
)
_KEY_MASK = bytes(b"k"[0] if chr(byte) in f"{string.ascii_letters}{string.digits}_+/.=~-" else 0 for byte in range(256))
_SHORTEST_KEY = 16
_LONG_RUN = re.compile(b"k" * _SHORTEST_KEY + b"k*")

_ARMOUR = r"[A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# A long file is cut into documents, so either half of a key may stand alone.
_PRIVATE_KEY = re.compile(
    rf"-----BEGIN {_ARMOUR}(?=.{{0,200}}?[A-Za-z0-9+/]{{40}})"
    rf"(?:(?>(?!-----).){{0,16000}}+-----END {_ARMOUR}|(?>[A-Za-z0-9+/=\r\n]|\\n)*+)"
    rf"|\A[A-Za-z0-9+/=\s]*+-----END {_ARMOUR}",
    re.DOTALL,
)
_URL_PASSWORD = re.compile(r"://[\w.%+-]{0,64}+:((?=[^\s@/]{0,64}?[0-9])[\w.%+=!*~^&-]{8,128}+)@\w")
_EMAIL = re.compile(r"(?<![\w.%+-])[\w.%+-]{1,64}+@(?:[^\W_][\w-]{0,62}+\.){1,8}[^\W\d_]{2,24}")
# An address that is shown with every passage is held to more than one in a text: any password, and any signature.
_URL_SECRET = re.compile(
    r"(?<=://)[^/?#]+(?=@)|(?<=[?&#;])([\w.-]{0,40}?(?:token|key|secret|pass(?:w(?:or)?d)?|pwd|sig(?:nature)?|auth|jwt"
    r"|credential|session_?(?:id)?)=)[^&#;]+",
    re.IGNORECASE,
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def label(text: str, patterns: tuple[str, ...]) -> str:
    """Makes a title, an ID or the like fit to be stored."""
    return text and redacted(encodable(text), patterns, counting=False)


def url_label(url: str, patterns: tuple[str, ...]) -> str:
    url = label(url.strip(), patterns)
    return _URL_SECRET.sub(rf"\1{GAP}", url) if url and "keys" in patterns else url


def encodable(text: str) -> str:
    """Makes a gap of half a surrogate pair, which JSON can spell, as when an emoji was cut in two."""
    with suppress(UnicodeEncodeError):
        text.encode()
        return text
    return _SURROGATE.sub(GAP, text)


def redacted(text: str, patterns: tuple[str, ...], counting: bool = True) -> str:
    """Applies `ingest.redact`, and notes how many matches there were."""
    for pattern in patterns if text else ():
        if pattern == "keys":
            kind, spans = "keys", sorted(_keys(text)) if len(text) >= _SHORTEST_KEY else []
        elif pattern == "emails":
            kind, spans = "e-mail addresses", [found.span() for found in _EMAIL.finditer(text)] if "@" in text else []
        elif pattern != "none":
            kind, spans = "matches", [found.span() for found in re.finditer(pattern, text) if found[0]]
        else:
            continue
        if spans:
            kept = list(_between(spans, text))
            note(f"{kind} redacted", times=(len(kept) - 1) * counting)
            text = GAP.join(kept)
    return text


def _keys(text: str) -> Iterator[Span]:
    if "PRIVATE KEY" in text:
        yield from (found.span() for found in _PRIVATE_KEY.finditer(text))
    if "@" in text:
        yield from (found.span(1) for found in _URL_PASSWORD.finditer(text))
    # The patterns are slow and prose has few long runs, so they search only those.
    plain = text.encode("ascii", "replace")
    for run in _LONG_RUN.finditer(plain.translate(_KEY_MASK)):
        start, end = max(0, run.start() - _NAME_CHARACTERS), run.end() + 1
        assigned = _ASSIGNED.finditer(text, start, end) if _NAME_HINT.search(plain[start:end].lower()) else ()
        for found in chain(_KNOWN.finditer(text, run.start(), end), assigned):
            if not found.lastgroup or _is_random(found["unless_words"]):
                yield found.span(found.lastgroup or 0)


def _is_random(value: str) -> bool:
    """Tells a key from a name, a path or a placeholder, which are mostly words."""
    return sum(map(len, _WORD.findall(value))) < 0.8 * sum(map(str.isalpha, value))


def _between(spans: list[Span], text: str) -> Iterator[str]:
    """Yields the text around some sorted spans, which may overlap."""
    done = 0
    for start, end in spans:
        if start >= done:
            yield text[done:start]
        done = max(done, end)
    yield text[done:]
