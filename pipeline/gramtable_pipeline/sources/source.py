"""A source as the user names it: files, a dataset on the Hugging Face Hub, or a DataFrame."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from gramtable.extras import needs_extra
from gramtable.output import progress
from gramtable.output.wording import describe
from gramtable.storage.locations import Location, located
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.document import Document, Malformed, Part
from gramtable_pipeline.sources.finding import hub
from gramtable_pipeline.sources.finding.ignoring import LINKS, Ignoring
from gramtable_pipeline.sources.finding.paths import files_in, inside, roots_of
from gramtable_pipeline.sources.notices import Notice
from gramtable_pipeline.sources.reading import parts_of, read_part
from gramtable_pipeline.sources.records import saved_dataset
from gramtable_pipeline.sources.tally import (
    SHOWN_MALFORMED,
    SHOWN_WARNINGS,
    Tally,
    describe_malformed,
    giving_up_early,
    warn,
)
from gramtable_pipeline.writing.files import stamp_of
from gramtable_schemas.errors import Error


@dataclass(frozen=True)
class Source:
    name: str
    parts: list[Part]
    named_files: list[Location]
    revision: str = ""
    stamps: tuple[tuple[int, int], ...] = ()  # of the named files, from before they were cut into parts
    notices: tuple[Notice, ...] = ()  # about its choice of files
    is_folder: bool = False
    frame: Any = None  # a Spark DataFrame, in place of parts
    base: str = ""  # the start of its files' paths that IDs leave out
    checksums: dict[str, str] = field(default_factory=dict)  # of its `files`, once a build has them

    def check_unchanged(self) -> None:
        """Objects in a bucket always pass, because they are read only in the version that was listed."""
        for file, stamp in zip(self.named_files, self.stamps, strict=False):
            if not file.exists() or stamp_of(file) != stamp:
                raise Error(f"{file} changed during the build. Build again once it is complete.")

    def files(self) -> list[Location]:
        """Lists the files whose contents tell whether the source has changed.

        A Hub dataset or a DataFrame has its revision for that.
        """
        if self.revision or self.is_folder:
            return self.named_files
        unnamed = map(located, {part.file for part in self.parts}.difference(map(str, self.named_files)))
        others = {*unnamed, *(file for part in self.parts for file in part.also_reads())}.difference(self.named_files)
        return sorted([*self.named_files, *(file for file in others if file.is_file())], key=lambda file: file.parts)


def find_source(name: str, config: IngestConfig, outside: Collection[Location] = ()) -> Source:
    """Resolves a name to a source, passing over the files and folders `outside`."""
    if name.startswith(hub.PREFIX):
        parts, revision = hub.hub_parts(name, config)
        return Source(name, parts, [], revision)
    base, roots = roots_of(name)
    (files, notices), is_named = _chosen(name, base, roots, config, outside), roots == [base]
    for notice in notices:
        warn(notice.warning)
    if not files:
        why = f"it has only {' and '.join(notice.kind for notice in notices)}" if notices else "it holds no files"
        raise Error(f"The input '{name}' is empty: {why}.")
    stamps, is_file = tuple(map(stamp_of, files)), is_named and base.is_file()
    folder = str(base.parent if is_file else base).rstrip("/") + "/"
    with needs_extra("build", "This format"):
        parts = [part._replace(base=folder) for part in parts_of(files, config, is_file)]
    return Source(name, parts, files, "", stamps, notices, is_named and base.is_dir(), base=folder)


def input_files(name: str, config: IngestConfig, outside: Collection[Location]) -> list[Location]:
    """Lists a source's `files`, and for a folder opens none of them."""
    base, roots = roots_of(name)
    is_folder = roots == [base] and base.is_dir()
    return _chosen(name, base, roots, config, outside)[0] if is_folder else find_source(name, config, outside).files()


def _chosen(
    name: str, base: Location, roots: list[Location], config: IngestConfig, outside: Collection[Location]
) -> tuple[list[Location], tuple[Notice, ...]]:
    ignoring = Ignoring(name, config, partial(_gitignore_in, base))
    with needs_extra("build", "Leaving out files by patterns"):
        found = files_in(roots, partial(_leaves_out, ignoring, base, config.follow_links))
    real, ours = cache(lambda folder: folder.resolve()), tuple(f"{path}/" for path in outside)
    files = [file for file in found if not f"{_resolved(file, real)}/".startswith(ours)]
    # A saved dataset lists its own splits.
    saved = {file.parent for file in files if file.name == saved_dataset.SPLITS}
    tests = ignoring.tests_among(inside(file, base) for file in files if not saved or saved.isdisjoint(file.parents))
    return [file for file in files if inside(file, base) not in tests], tuple(ignoring.notices())


def _resolved(path: Location, real_folder: Callable[[Location], Location]) -> Location:
    return path.resolve() if _is_link(path) else real_folder(path.parent) / path.name


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _gitignore_in(base: Location, folder: str) -> bytes:
    return file.read_bytes() if (file := base / folder / ".gitignore").is_file() else b""


def _leaves_out(ignoring: Ignoring, base: Location, follow_links: bool, path: Location, root: Location) -> bool:
    """Judges a path that was found in `root`, which is the input's folder or one of its glob's matches."""
    if path == base:  # the user has named it
        return False
    if ignoring.leaves_out(inside(path, base), path.is_dir(), len(root.parts) - len(base.parts)):
        return True
    # Inside a folder that has passed, only a link can lead elsewhere.
    if follow_links or not (path == root or _is_link(path)) or not path.exists():
        return False
    if is_outside := base.resolve() not in (target := path.resolve(), *target.parents):
        ignoring.left_out[LINKS].add(inside(path, base))
    return is_outside


def documents_in(names: Iterable[str], config: IngestConfig) -> Iterator[Document]:
    """Reads sources in this process, by the rules of ingest. A wrong name is refused before any is read."""
    return chain.from_iterable([_documents_of(find_source(name, config), config) for name in names])


def _documents_of(source: Source, config: IngestConfig) -> Iterator[Document]:
    tally, warned = Tally.starting_with(source.notices), Counter[str]()
    for part in source.parts:
        for record in giving_up_early(read_part(part, config), part.file, config):
            tally.add(part.file, record)
            if isinstance(record, Document) and not tally.by_position:  # or a caller may stop before the refusal
                yield record
            elif isinstance(record, Malformed) and tally.malformed <= SHOWN_MALFORMED:
                warn(f"set aside {describe_malformed(part.file, record)}")
            elif isinstance(record, Notice) and record.warning and warned[record.kind] < SHOWN_WARNINGS:
                warned[record.kind] += 1
                warn(record.warning)
    tally.check(source.name, config)
    if tally.skipped or tally.malformed or tally.noted:
        progress.log(f"{source.name}: {describe(tally.counts())}")
