"""Members that wait for the rest of their paper, since a tar gives its files in any order and only once."""

import io
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from gramtable_pipeline.sources.arxiv import latex, papers
from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.document import Record, Skipped

ReadOther = Callable[[str, Content], Iterator[Record]]  # reads a member that belongs to no paper, given its name
HELD_BYTES = 64 << 20
_BYTES_PER_MEMBER = 2048  # so that a multitude of empty files is bounded too
_FOLDER_DEPTH = 16


class PaperBuffer:
    """Buffers an archive's members until their paper is whole.

    `paper_id` is given where the whole archive is one paper.
    """

    def __init__(self, read_other: ReadOther, archive: str, paper_id: str) -> None:
        self._read_other, self._archive, self._paper_id = read_other, archive, paper_id
        self._members: dict[str, Content] = {}  # each whole in its head
        self._sources: dict[str, str | None] = {}
        self._sizes: dict[str, int] = {}
        self._size = 0

    def has_sources(self) -> bool:
        return bool(self._sources)

    def add_source(self, name: str, member: Content) -> Iterator[Record]:
        source = latex.source_of(member)
        yield from self._make_room(name, len(source or ""))
        self._sources[name] = source

    def add_other(self, name: str, member: Content) -> Iterator[Record]:
        """Holds a member that is whole in its head, because it may turn out to be part of a paper."""
        yield from self._make_room(name, len(member.head))
        self._members[name] = replace(member, stream=io.BytesIO())

    def release(self, keeping: str | None = None) -> Iterator[Record]:
        """Reads all members, but for those whose names begin with `keeping`."""
        names = [name for name in self._sizes if keeping is None or not name.startswith(keeping)]
        files = papers.sort_files(names, filter(self._sources.__contains__, names), self._sources.get)
        for main in files.papers:
            is_whole = self._paper_id and len(files.papers) == 1
            paper_id = self._paper_id if is_whole else f"{self._paper_id or PurePath(self._archive).name}/{main}"
            file = "" if self._paper_id else f"{self._archive}/{main}"
            folder, name = posixpath.split(main)
            yield latex.read_paper(name, partial(self._load, folder), paper_id, main, file)
        yield from [Skipped(papers.APPARATUS)] * len(files.apparatus)
        for name in files.others:
            yield from self._read_other(name, self._reopened(name))
        for name in names:
            self._size -= self._sizes.pop(name)
            self._members.pop(name, None)
            self._sources.pop(name, None)

    def _make_room(self, name: str, size: int) -> Iterator[Record]:
        if name in self._sizes:  # a tar that was appended to, or two joined
            yield from self.release()
        elif self._size + size > HELD_BYTES:
            yield from self.release(keeping=self._folder_under_way(name))
        self._sizes[name] = size + _BYTES_PER_MEMBER
        self._size += self._sizes[name]

    def _folder_under_way(self, name: str) -> str | None:
        """Finds the widest folder around `name` that is small enough to go on holding."""
        folder = ""
        for part in name.split("/", _FOLDER_DEPTH)[:-1]:
            folder += f"{part}/"
            if sum(size for held, size in self._sizes.items() if held.startswith(folder)) <= HELD_BYTES // 2:
                return folder
        return None

    def _reopened(self, name: str) -> Content:
        return replace(self._members[name], stream=io.BytesIO(self._members[name].head))

    def _load(self, folder: str, path: str) -> str | None:
        name = posixpath.join(folder, path)
        return latex.source_of(self._reopened(name)) if name in self._members else self._sources.get(name)
