"""LaTeX sources on disk: one document for each paper, with the files that it pulls in."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import PurePath

from gramtable.storage.locations import Location
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.arxiv import bulk, papers
from gramtable_pipeline.sources.containers.content import Content, open_content
from gramtable_pipeline.sources.document import Part, Record, Skipped
from gramtable_pipeline.sources.notices import PULLS_IN, note
from gramtable_schemas.errors import BucketError, Error

_POSITION = "the paper"


def recognises(content: Content) -> bool:
    if bulk.paper_id_of(content.name):
        return True
    return bool(content.charset) and (content.suffix in papers.SUFFIXES or papers.starts_document(content.opening))


def read(content: Content) -> Iterator[Record]:
    if paper_id := bulk.paper_id_of(content.name):
        yield bulk.read_single_file(content, paper_id, _POSITION)
        return
    path, source = PurePath(content.name), papers.source_of(content)

    def load(name: str) -> str | None:
        if name == path.name:
            return source
        return _beside(content.path, name, content.config) if content.path else None

    # Main files are called main.tex, so a paper's bare name includes its folder.
    yield papers.read_paper(path.name, load, f"{path.parent.name}/{path.name}", _POSITION, content.name)


def claim(files: list[Location], config: IngestConfig) -> tuple[list[Part], list[Location]]:
    by_path = {file.as_posix(): file for file in files}
    if not (sources := list(filter(papers.is_source, by_path))):
        return [], files
    sorting = papers.sort_files(by_path, sources, lambda name: _glance(by_path[name], config))
    parts = [
        Part(str(main), main.stat().st_size, partial(_read_paper, main), partial(_pulled_in, main, config))
        for main in map(by_path.__getitem__, sorting.papers)
    ]
    if sorting.apparatus:
        parts.append(Part(str(by_path[sorting.apparatus[0]]), 0, partial(_skip, len(sorting.apparatus))))
    return parts, [by_path[path] for path in sorting.others]


def _read_paper(path: Location, config: IngestConfig) -> Iterator[Record]:
    with open_content(path, config) as content:
        yield from read(content)


def _pulled_in(main: Location, config: IngestConfig) -> list[Location]:
    files = []

    def load(name: str) -> str | None:
        source = _beside(main, name, config)
        if source is not None:
            files.append(main.parent / name)
        return source

    papers.read_paper(main.name, load, "", _POSITION)
    return files


def _skip(files: int, config: IngestConfig) -> Iterator[Record]:
    return repeat(Skipped(papers.APPARATUS), files)


def _glance(path: Location, config: IngestConfig) -> str | None:
    """Reads a file's source, or None if it can't. What is wrong with a file is told when a paper reads it."""
    try:
        with open_content(path, config) as content:
            return papers.source_of(content)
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
        return papers.source_of(content)
