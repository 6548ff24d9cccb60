"""WikiExtractor's output, in which each article lies between <doc …> and </doc>."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import Content, bounded_lines
from gramtable_pipeline.sources.document import GAP, Document, Malformed, Record
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site

_HEADER = re.compile(r'\s*<doc id="([^"]*)"(?: (?!title)\w+="[^"]*")* title="(.*)">')
_URL = re.compile(r' url="([^"]*)"')
_END = "</doc>"
_ESCAPED = re.compile(r"&(?:amp|lt|gt|quot);")
_LINK = re.compile(r'<a href="([^"<>]*)">([^<>]*)</a>')
_LINE_LABEL = re.compile(r"^(?:Section|BULLET)::::-? ?", re.MULTILINE)
# It drops templates without a mark, but the spaces, punctuation and words that were around them show where.
_HOLE = re.compile(
    r"""\b(?:formula|codice)_\d+
    | (?<=[ ]\()(?=[ ]?[,;)]) | (?<=[,;][ ])(?=[,;)])
    | (?<=[\w,][ ])(?=[,.](?:\s|$)(?!\.)|[ ]\w)
    | (?:(?<=\bof[ ])|(?<=\bthe[ ])|(?<=\bbetween[ ]))(?=(?:and|was|were)[ ]) | (?<=\bfrom[ ])(?=to[ ])""",
    re.VERBOSE,
)


@dataclass
class _Doc:
    position: str
    header: re.Match[str] | None  # None for text outside any <doc>
    lines: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, line: str | None) -> None:
        self.size += limits.RECORD_CHARACTERS + 1 if line is None else len(line)
        if line and self.size <= limits.RECORD_CHARACTERS:
            self.lines.append(line)

    def record(self, closed: bool) -> Record:
        if not self.header:
            return Malformed(self.position, "it is outside any <doc>")
        if self.size > limits.RECORD_CHARACTERS:
            return Malformed(self.position, limits.TOO_LONG)
        if not closed:
            return Malformed(self.position, f"its <doc> has no {_END}")
        url = _URL.search(self.header[0], 0, self.header.start(2))
        document = _document(self.header[1], _unescaped(self.header[2]), _unescaped("".join(self.lines)))
        return document._replace(url=_unescaped(url[1])) if url else document


def recognises(content: Content) -> bool:
    return bool(_HEADER.match(content.opening))


def read(content: Content) -> Iterator[Record]:
    doc = None
    for number, line in enumerate(bounded_lines(content.text()), 1):
        if line and (header := _HEADER.match(line.lstrip("\ufeff"))):
            if doc:
                yield doc.record(closed=False)
            doc, line = _Doc(f"line {number}", header), header.string[header.end() :]
        if not doc and line and line.isspace():
            continue
        doc = doc or _Doc(f"line {number}", None)
        if line and (last := line.rstrip()).endswith(_END):
            doc.add(last.removesuffix(_END))
            yield doc.record(closed=True)
            doc = None
        else:
            doc.add(line)
    if doc:
        yield doc.record(closed=False)


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda entity: html.unescape(entity[0]), text)


def _hole(found: re.Match[str]) -> str:
    return GAP + " " * found.string[found.end() : found.end() + 1].isalpha()


def _document(page_id: str, title: str, text: str) -> Document:
    """Makes a document of an article.

    The first line repeats the title. The rest is read as wikitext, since some markup gets through.
    """
    first, _, rest = text.lstrip().partition("\n")
    text = _LINE_LABEL.sub("", rest if first.strip() in (title, f"<h1>{title}</h1>") else text)
    text = _LINK.sub(lambda link: f"[[{unquote(link[1])}|{link[2]}]]", _HOLE.sub(_hole, text))
    return Document(page_id, title, *article_of(text.replace("\n", "\n\n"), Site()))
