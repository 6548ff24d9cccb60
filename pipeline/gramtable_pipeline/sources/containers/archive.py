"""Tar and zip. Papers are put together from their files, and any other member is read as it would be on disk."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import replace
from functools import cache
from typing import IO

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv import latex, papers
from gramtable_pipeline.sources.arxiv.held import PaperBuffer, ReadOther
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.containers.entries import Entry, entries_of, is_package, is_tar, is_zip
from gramtable_pipeline.sources.containers.pieces import seekable
from gramtable_pipeline.sources.document import Malformed, Record, Skipped
from gramtable_pipeline.sources.finding.ignoring import Ignoring
from gramtable_pipeline.sources.limits import PastLimit
from gramtable_pipeline.sources.notices import note
from gramtable_schemas.errors import BucketError, Error

ReadMember = Callable[[Content], Iterator[Record]]
_GITIGNORE_BYTES = 1 << 20
_FIGURE_BYTES = 16 << 20  # a PDF up to this size waits, because a paper may turn out to use it


def recognises(content: Content) -> bool:
    return is_tar(content.head) or is_zip(content.head)


def read(content: Content, read_member: ReadMember) -> Iterator[Record]:
    if is_zip(content.head) or not (content.path or papers.paper_id_of(content.name)):
        content = replace(content, path=None, stream=seekable(content.stream, content.name, "a zip or tar"))
    if is_zip(content.head) and is_package(content):
        return iter([Skipped("programs and other packages")])
    left_out = set[str]() if papers.paper_id_of(content.name) else copy_context().run(_left_out, content)
    entries = (entry for entry in entries_of(content) if entry.name not in left_out and not _is_hidden(entry.name))
    return _read_entries(content, entries, read_member)


def _left_out(content: Content) -> set[str]:
    """Judges the members as a folder's files. That takes a pass of its own, since a .gitignore may come last."""
    names, gitignores = [], {}
    with open_content(content.path, content.config) if content.path else nullcontext(content) as again:
        for entry in entries_of(again):
            folder, name = posixpath.split(entry.name)
            if name == ".gitignore":
                gitignores[folder] = entry.stream.read(_GITIGNORE_BYTES)
            names += [entry.name] * (not _is_hidden(entry.name))
    if not content.path:
        content.stream.seek(0)
    ignoring = Ignoring(content.name, content.config, lambda folder: gitignores.get(folder, b""))

    @cache
    def leaves_out(path: str, is_dir: bool) -> bool:
        folder = posixpath.dirname(path) if path.count("/") < limits.MARKUP_DEPTH else ""
        return bool(folder and leaves_out(folder, True)) or ignoring.leaves_out(path, is_dir)

    ignored = {name for name in names if leaves_out(name, False)}
    tests = ignoring.tests_among(name for name in names if name not in ignored)
    for notice in ignoring.notices():
        note(*notice)
    return ignored | tests


def _read_entries(content: Content, entries: Iterator[Entry], read_member: ReadMember) -> Iterator[Record]:
    paper_id = papers.paper_id_of(content.name)

    def read_other(name: str, member: Content) -> Iterator[Record]:
        for record in [Skipped(papers.APPARATUS)] if paper_id else read_member(member):
            yield record._replace(position=f"{name}, {record.position}") if isinstance(record, Malformed) else record

    buffer = PaperBuffer(read_other, content.name, paper_id)
    for name, size, stream in entries:
        if not paper_id and papers.paper_id_of(name):
            yield from _read_bulk_member(content, name, stream, read_other)
            continue
        member = content.member(name, stream)
        if papers.is_source(name) or (paper_id and papers.is_unnamed_source(name, member.head)):
            yield from buffer.add_source(name, member)
        elif papers.is_pdf(name) and not paper_id and size <= _FIGURE_BYTES:
            yield from buffer.add_other(name, replace(member, head=member.stream.read(_FIGURE_BYTES)))
        elif len(member.head) == size and not member.compression:
            yield from buffer.add_other(name, member)
        elif papers.is_apparatus(name) and (papers.is_never_text(name) or buffer.has_sources()):
            yield Skipped(papers.APPARATUS)
        else:
            yield from read_other(name, member)
    yield from buffer.release()


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in name.split("/"))


def _read_bulk_member(content: Content, name: str, stream: IO[bytes], read_other: ReadOther) -> list[Record]:
    """Reads one paper of arXiv's bulk download.

    A damaged paper costs only itself. If the damage is the archive's, reading its next header fails too.
    """
    try:
        member = content.member(name, stream)
        if recognises(member) or member.head.startswith(b"%PDF-"):
            return list(read_other(name, member))
        return [latex.read_single_file(member, papers.paper_id_of(name), name)]
    except (PastLimit, BucketError):
        raise
    except Error as error:
        return [Malformed(name, str(error).replace(f"{content.name}/{name} ", "it ").rstrip("."))]
