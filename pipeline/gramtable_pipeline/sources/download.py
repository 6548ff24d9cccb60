"""Downloads a public corpus into a folder, resumably. Only whole files are visible there."""

import argparse
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from gramtable.storage.sizes import format_size
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.exits import exit_status
from gramtable_pipeline.sources.transfer import Changed, NotFound, Unfinished, probe
from gramtable_pipeline.store.files import locked
from gramtable_schemas.errors import Error

ADDRESSES = {
    "wikipedia": "https://dumps.wikimedia.org/enwiki/latest/enwiki-latest-pages-articles-multistream.xml.bz2",
    "arxiv": "https://www.kaggle.com/api/v1/datasets/download/Cornell-University/arxiv/arxiv-metadata-oai-snapshot.json",
}
_MULTISTREAM = re.compile(r"multistream(\d*)\.xml(-p\d+p\d+)?\.bz2$")
_VERSIONS_TRIED = 3


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gramtable_pipeline.sources.download", description=__doc__)
    parser.add_argument("corpus", choices=ADDRESSES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", help="another address of the file, or of its folder if it ends in a slash")
    arguments = parser.parse_args(argv)
    url, usual = arguments.url or ADDRESSES[arguments.corpus], ADDRESSES[arguments.corpus]
    address = url + _file_name(usual) if url.endswith("/") else url
    return exit_status(lambda: download(address, arguments.folder), "Run this again to resume.")


def download(url: str, folder: Path) -> None:
    target = folder / _file_name(url)
    if target.exists():
        progress.say(f"{target} is already here ({format_size(target.stat().st_size)}). Delete it to get a newer one.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"Another download is writing to {folder}. Wait for it, or stop it."):
        for _ in range(_VERSIONS_TRIED):
            try:
                _download_version(url, folder)
                return
            except Changed:
                progress.say("warning: the file has changed on the server; starting again")
    raise Error(f"{url} keeps changing on the server. Try later, or give another address with --url.")


def _download_version(url: str, folder: Path) -> None:
    """Downloads a file, and its index if it is a dump.

    An index fits only the dump of its own date, so both are shown together, the dump last.
    """
    remotes = [probe(url)]
    if (index_url := _MULTISTREAM.sub(r"multistream-index\1.txt\2.bz2", url)) != url:
        with suppress(NotFound):  # a dump can be split without it
            remotes.append(probe(index_url))
    files = [Unfinished(remote, folder / _file_name(remote.url)) for remote in remotes]
    _announce(files, folder)
    for file in files:
        _complete(file)
    for file in reversed(files):
        file.publish()


def _announce(files: list[Unfinished], folder: Path) -> None:
    for file in files:
        size = "of a size that the server does not tell" if file.remote.size is None else format_size(file.remote.size)
        held = f", of which {format_size(file.held())} are already here" if file.held() else ""
        progress.say(f"Downloading {file.remote.url} into {folder}: {size}{held}.")
    needed, free = sum((file.remote.size or 0) - file.held() for file in files), shutil.disk_usage(folder).free
    if needed > free:
        raise Error(
            f"The download needs {format_size(needed)} of disk, and {folder} has {format_size(free)} free. "
            "Make room, or choose another folder."
        )


def _complete(file: Unfinished) -> None:
    total = f" of {format_size(file.remote.size)}" if file.remote.size else ""
    with progress.timed("download", lambda: format_size(file.held()) + total) as activity:
        file.complete()
        activity.result = f"{file.target.name}, {format_size(file.held())}"


def _file_name(url: str) -> str:
    with suppress(ValueError):
        address = urlsplit(url)
        name = PurePosixPath(address.path).name.lstrip(".")
        well_formed = re.fullmatch("[!-~]+", url) and address.hostname and address.port != 0
        if well_formed and address.scheme in ("http", "https") and name:
            return name
    raise Error(f"'{url}' is not the http:// or https:// address of a file.")


if __name__ == "__main__":
    sys.exit(main())
