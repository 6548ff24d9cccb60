"""Lines into headings, paragraphs and lists, less the tables and the lists of sources."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.marks import ANCHOR, ANCHOR_END, BLOCK, NOTE, SEAM, SOURCE
from gramtable_pipeline.sources.wikipedia.wikitext.sentences import ends_sentence, tidy

_UNSEEN = f" \t\r{NOTE}{SEAM}"
_HOLES = f"{_UNSEEN}{BLOCK}{GAP}{SOURCE}"
_BEFORE_ROW = f":{_HOLES}"
_WORD = re.compile(r"\w")
_SOURCE_ITEM = re.compile(rf"""[\s'"{SEAM}{NOTE}{GAP}]*+(?:{SOURCE}|https?://)""")
_POINTER = re.compile(r":\s*''(?:See also|See |Main articles?|Further information|For )")
# Nothing but labels for what was dropped.
_HOLLOW = re.compile(rf"(?=.*{GAP})(?:[^:.]{{1,40}}:|See also)?(?>\([^()]*+\)|\W)*+")
# Headings under which a wiki lists its sources and links.
_BACK_MATTER = frozenset(
    re.split(
        r",\s*",
        """references, reference, notes, footnotes, endnotes, citations, sources, bibliography, works cited,
        further reading, external links, external link, see also, literature, general references, cited sources,
        cited works, primary sources, secondary sources, additional reading, explanatory notes, other websites,
        related pages, translations, anagrams,
        einzelnachweise, weblinks, literatur, quellen, anmerkungen, siehe auch,
        références, liens externes, bibliographie, voir aussi, articles connexes, annexes,
        referencias, enlaces externos, bibliografía, véase también, notas,
        note, bibliografia, collegamenti esterni, voci correlate, altri progetti,
        referências, ligações externas, ver também, externe links, zie ook, referenties, bronnen,
        przypisy, linki zewnętrzne, zobacz też, referenser, källor, externa länkar, se även,
        примечания, литература, ссылки, источники, см. также, примітки, посилання, джерела, див. також,
        източници, бележки, външни препратки, вижте също,
        脚注, 出典, 参考文献, 関連項目, 外部リンク, 參考文獻, 参考资料, 參考資料, 外部链接, 外部連結, 参见, 參見""",
    )
)
_CONJUNCTION = re.compile(r",? (?:and|&|et|und|y) |, ")


class _Kind(Enum):
    HEADING = auto()
    PARAGRAPH = auto()
    ITEM = auto()
    DROPPED = auto()


class _Block(NamedTuple):
    kind: _Kind
    text: str = ""
    level: int = 0  # of a heading


_DROPPED = _Block(_Kind.DROPPED)


def prose_of(text: str) -> str:
    """Joins a page's blocks into prose. A blank line comes between blocks, except between the items of a list."""
    pieces: list[str] = []
    previous, unfinished = _Kind.HEADING, False
    for kind, block, _ in _under_their_headings(_without_back_matter(_blocks(text))):
        if kind is _Kind.DROPPED:
            pieces.append(f" {GAP}" if unfinished else "")
        else:
            pieces += ("\n" if kind is previous is _Kind.ITEM else "\n\n", block)
            previous = kind
        unfinished = kind is _Kind.PARAGRAPH and not block.endswith(GAP) and not ends_sentence(block)
    return "".join(pieces).lstrip()


def _blocks(text: str) -> Iterator[_Block]:
    paragraph: list[str] = []
    for line in _outside_tables(text):
        block = _block_of(line) if line.strip() else None
        if block and block.kind is _Kind.PARAGRAPH:
            paragraph.append(line)
            continue
        if paragraph:
            yield _Block(_Kind.PARAGRAPH, "\n".join(paragraph))
            paragraph.clear()
        if block:
            yield block
    if paragraph:
        yield _Block(_Kind.PARAGRAPH, "\n".join(paragraph))


def _outside_tables(text: str) -> Iterator[str]:
    """Templates can open and close tables unseen, so stray rows go too, and a heading ends any table."""
    depth = 0
    for line in text.split("\n"):
        start = line.lstrip(_BEFORE_ROW)
        if start.startswith("{|"):
            depth += not start.rstrip().endswith("|}")
            yield BLOCK
        elif start.startswith("|}"):
            depth = max(0, depth - 1)
            yield BLOCK if depth else BLOCK + start[2:]
        elif line.startswith("=="):
            depth = 0
            yield line
        elif not depth:
            yield BLOCK if start.startswith(("|", "!")) else line


def _block_of(line: str) -> _Block:
    start = line.lstrip(f"{NOTE}{SEAM}{BLOCK}")
    if start.startswith("=") and (heading := line.strip(_HOLES)).endswith("="):
        return _Block(_Kind.HEADING, heading.strip("="), len(heading) - len(heading.lstrip("=")))
    if (item := line.lstrip(BLOCK)).startswith(("*", "#", ":", ";")):
        content = item.lstrip("*#:; ")
        return _DROPPED if _SOURCE_ITEM.match(content) or _POINTER.match(item) else _Block(_Kind.ITEM, content)
    if line.startswith("----") or (not line.strip(_HOLES) and line.strip(_UNSEEN)):
        return _DROPPED
    return _Block(_Kind.ITEM if line.startswith(" ") else _Kind.PARAGRAPH, line)


def _tidied(block: _Block) -> _Block:
    if block.kind is _Kind.DROPPED:
        return block
    text = tidy(block.text)
    if block.kind is _Kind.HEADING:
        return block._replace(text=text.strip(f" {GAP}"))
    return _Block(block.kind, text) if _WORD.search(text) and not _HOLLOW.fullmatch(text) else _DROPPED


def _without_back_matter(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Tidies the rest. Sentences stay even under such a heading: "Sources" may be those of a river."""
    level = 0  # of the heading over the back matter, while inside it
    for block in blocks:
        if block.kind is _Kind.HEADING:
            heading = _tidied(block)
            if not level or heading.level <= level:
                title = heading.text.replace(ANCHOR, "").replace(ANCHOR_END, "").lower().rstrip(":.")
                level = heading.level if _BACK_MATTER.issuperset(_CONJUNCTION.split(title)) else 0
            yield heading
        elif not level:
            yield _tidied(block)
        elif block.kind is _Kind.PARAGRAPH and ends_sentence((paragraph := _tidied(block)).text):
            yield paragraph


def _under_their_headings(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Drops the headings that have no text under them."""
    waiting: list[_Block] = []
    for block in blocks:
        if block.kind is _Kind.HEADING:
            while waiting and waiting[-1].level >= block.level:
                waiting.pop()
            waiting.append(block)
        elif not waiting:
            yield block
        elif block.kind is not _Kind.DROPPED:
            yield from (heading for heading in waiting if heading.text)
            waiting.clear()
            yield block
