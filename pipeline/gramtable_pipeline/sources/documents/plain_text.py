"""Text and Markdown, kept as written. A long file becomes several documents, so that some can be held out."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO

from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.document import Document, Record, Skipped
from gramtable_pipeline.sources.documents.titles import front_matter_of, opening_heading

_WHOLE_CHARACTERS, _PIECE_CHARACTERS = 1 << 16, 1 << 13
TAG = re.compile(r"</?[A-Za-z][\w:.-]*(?:\s[^<>]*)?/?>")
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
_PROSE_SUFFIXES = (*_MARKDOWN_SUFFIXES, ".rmd", ".qmd", ".txt", ".text", ".rst")
_NO_TYPE = re.compile(r"|\.\d+|.* .*")  # of README, notes.2 and "Letter to Dr. Lee"
_TAGGED_SUFFIXES = (".html", ".htm", ".xhtml", ".xml", ".svg")
_TAGGED = "HTML or XML files (convert them to text first)"
_NOT_PROSE = {
    _TAGGED: re.compile(r"\s*(?:<!--.*?-->\s*)?<(?:\?xml|!doctype|html|head|body|svg)[\s>]", re.IGNORECASE | re.DOTALL),
    "PostScript files (convert them to PDF first)": re.compile("%!PS"),
    "Git LFS pointers (fetch their files with git lfs pull)": re.compile(r"version https://git-lfs\."),
}


def recognises(content: Content) -> bool:
    return content.charset is not None


def read(content: Content) -> Iterator[Record]:
    if reason := _not_prose(content):
        return iter([Skipped(reason)])
    is_code = content.suffix not in _PROSE_SUFFIXES and not _NO_TYPE.fullmatch(content.suffix)
    page = 1 if "\f" in content.opening and not is_code else None
    return documents_of(content.text(), content, Document("", "", "", page=page, is_code=is_code))


def documents_of(file: IO[str], content: Content, whole: Document) -> Iterator[Document]:
    """Cuts a file's text into documents. `whole` has what is known of the file besides its text."""
    name, page = PurePath(content.name).name, whole.page or 1
    for piece, text in enumerate(_pieces(file)):
        if piece == 0 and not whole.title:
            fields, text = front_matter_of(text, content.config, is_yaml=name.lower().endswith((".yaml", ".yml")))
            whole = with_fields(whole, fields)
            heading = "" if whole.is_code else opening_heading(text, content.config)
            whole = whole._replace(title=whole.title or heading or name)
        is_paged = whole.page or (not whole.is_code and (page > 1 or "\f" in text))
        yield whole._replace(id=name, text=text, page=page if is_paged else None, piece=piece, file=content.name)
        whole, page = whole._replace(description=""), page + text.count("\f")


def with_fields(document: Document, fields: dict[str, str]) -> Document:
    """Fills in what a document lacks from its front matter."""
    return document._replace(
        title=document.title or fields.get("title", ""),
        url=document.url or fields.get("url", ""),
        description=document.description or fields.get("description", ""),
    )


def _not_prose(content: Content) -> str | None:
    """Gives the reason to skip markup that no reader takes, which would otherwise become phrases."""
    opening = content.opening.strip()
    if declared := next((reason for reason, start in _NOT_PROSE.items() if start.match(opening)), None):
        return declared
    if content.suffix in _MARKDOWN_SUFFIXES:  # which may hold some HTML
        return None
    tags = TAG.findall(opening)
    if content.suffix in _TAGGED_SUFFIXES and tags:
        return _TAGGED
    opens_and_closes = TAG.match(opening) and any(tag.startswith("</") for tag in tags)
    return _TAGGED if opens_and_closes and sum(map(len, tags)) > len(opening) // 10 else None


def _pieces(file: IO[str]) -> Iterator[str]:
    """Cuts a long text after a blank line in a piece's second half, or else after a line, or before a word."""
    text = file.read(_WHOLE_CHARACTERS)
    while more := file.read(_WHOLE_CHARACTERS):
        text += more
        while len(text) > _PIECE_CHARACTERS:
            marks = (
                (mark, text.rfind(mark, _PIECE_CHARACTERS // 2, _PIECE_CHARACTERS)) for mark in ("\n\n", "\n", " ")
            )
            cut = next((found + len(mark.strip(" ")) for mark, found in marks if found > 0), _PIECE_CHARACTERS)
            yield text[:cut]
            text = text[cut:]
    end = text.find("\n", len(text.rstrip()))
    yield text[: end + 1] if end >= 0 else text  # editors differ in the blank lines that they leave at the end
