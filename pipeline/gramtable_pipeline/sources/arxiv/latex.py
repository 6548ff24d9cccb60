"""Reads LaTeX papers, each as one document with the files that it pulls in, and those of arXiv's bulk download."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import PurePath

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv import papers
from gramtable_pipeline.sources.arxiv.tex.converter import convert
from gramtable_pipeline.sources.arxiv.tex.inputs import Load
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.document import Document, Malformed, Part, Record, Skipped
from gramtable_pipeline.sources.notices import PULLS_IN, note
from gramtable_schemas.errors import BucketError, Error

_POSITION = "the paper"
_NOT_SOURCE = (b"%PDF-", b"%!PS", b"<!DOCTYPE", b"<html", b"<HTML")
_COMMAND = re.compile(r"\\[a-z]{3}")


def recognises(content: Content) -> bool:
    if papers.paper_id_of(content.name):
        return True
    return bool(content.charset) and (content.suffix in papers.SUFFIXES or papers.starts_document(content.opening))


def read(content: Content) -> Iterator[Record]:
    if paper_id := papers.paper_id_of(content.name):
        yield read_single_file(content, paper_id, _POSITION)
        return
    path, source = PurePath(content.name), source_of(content)

    def load(name: str) -> str | None:
        if name == path.name:
            return source
        return _beside(content.path, name, content.config) if content.path else None

    # Main files are called main.tex, so a paper's bare name includes its folder.
    yield read_paper(path.name, load, f"{path.parent.name}/{path.name}", _POSITION, content.name)


def claim(files: list[Location], config: IngestConfig) -> tuple[list[Part], list[Location]]:
    by_path = {file.as_posix(): file for file in files}
    if not (sources := list(filter(papers.is_source, by_path))):
        return [], files
    found = papers.sort_files(by_path, sources, lambda name: _source_if_readable(by_path[name], config))
    parts = [
        Part(str(main), main.stat().st_size, partial(_read_main_file, main), partial(_pulled_in, main, config))
        for main in map(by_path.__getitem__, found.papers)
    ]
    if found.apparatus:
        parts.append(Part(str(by_path[found.apparatus[0]]), 0, partial(_skip, len(found.apparatus))))
    return parts, [by_path[path] for path in found.others]


def _read_main_file(path: Location, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config) as content:
        yield from read(content)


def _pulled_in(main: Location, config: IngestConfig) -> list[Location]:
    files = []

    def load(name: str) -> str | None:
        source = _beside(main, name, config)
        if source is not None:
            files.append(main.parent / name)
        return source

    read_paper(main.name, load, "", _POSITION)
    return files


def _skip(files: int, config: IngestConfig) -> Iterator[Record]:
    return repeat(Skipped(papers.APPARATUS), files)


def _source_if_readable(path: Location, config: IngestConfig) -> str | None:
    """Reads a file's source, or None if it can't. What is wrong with a file is told when a paper reads it."""
    try:
        with open_content(path, config) as content:
            return source_of(content)
    except BucketError:
        raise
    except Error:
        return None


def _beside(main: Location, name: str, config: IngestConfig) -> str | None:
    """Reads a file that a paper pulls in. A symbolic link is followed only within the paper's folder."""
    note(PULLS_IN, times=0)
    try:
        path = (main.parent / name).resolve()
        if not (main.parent.resolve() in path.parents and path.is_file()):
            return None
    except (OSError, RuntimeError, ValueError):  # a loop of links, or a name that no file can have
        return None
    with open_content(path, config) as content:
        return source_of(content)


def read_single_file(member: Content, paper_id: str, position: str) -> Record:
    """Reads a paper of the bulk download that is no archive."""
    if member.head.lstrip().startswith(b"%auto-ignore"):
        return Skipped("withdrawn papers")
    is_rendered = member.head.lstrip().startswith(_NOT_SOURCE)
    if not (is_rendered or member.compression or member.opening):
        return Malformed(position, "it is not gzip, tar, PDF or text")
    if is_rendered or not _COMMAND.search(member.opening):
        return Skipped("papers without TeX source")
    return read_paper("paper", {"paper": source_of(member)}.get, paper_id, position)


def source_of(content: Content) -> str | None:
    """Reads a TeX source, or returns None if it is not text or is past the limit on a record."""
    if content.charset is None:
        return None
    text = content.text().read(limits.RECORD_CHARACTERS + 1)
    return text if len(text) <= limits.RECORD_CHARACTERS else None


def read_paper(name: str, load: Load, document_id: str, position: str, file: str = "") -> Record:
    """Converts a paper to a record. `load` takes paths from the folder of the main file, `name`.

    A paper that arXiv has not named is named by its `file`.
    """
    try:
        return Document(document_id, *convert(name, load), file=file)
    except BadTex as error:
        return Malformed(position, str(error))
