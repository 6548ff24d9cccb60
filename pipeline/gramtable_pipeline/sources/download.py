"""Downloads a public corpus into a folder, resumably, with curl. Only whole files are visible there."""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from email import message_from_bytes
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from gramtable.output import progress
from gramtable.output.exits import exit_status
from gramtable.storage.sizes import format_size
from gramtable_pipeline.sources.wikipedia import exports
from gramtable_pipeline.writing.files import sync
from gramtable_pipeline.writing.locks import locked
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error

ADDRESSES = {
    "wikipedia": "https://dumps.wikimedia.org/enwiki/latest/enwiki-latest-pages-articles-multistream.xml.bz2",
    "arxiv": "https://www.kaggle.com/api/v1/datasets/download/Cornell-University/arxiv/arxiv-metadata-oai-snapshot.json",
}
RETRIES = 6
_ADDRESS = re.compile(r"(?=[!-~]+\Z)https?://[^/?#]+[^?#]*/\.*([^/?#.][^/?#]*)(?:[?#].*)?")
_MULTISTREAM = re.compile(r"multistream(\d*)\.xml(-p\d+p\d+)?\.bz2$")
_CONTACT = "Wikimedia asks whom to contact: give an e-mail address or a web page with --contact or GRAMTABLE_CONTACT."
_CANNOT_RESUME = "curl: (33)"


class _NotFound(Error):
    pass


class _Remote(NamedTuple):
    """One version of a file on a server. A dump's address is reused each month."""

    url: str
    size: int
    validator: str


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gramtable_pipeline.sources.download", description=__doc__)
    parser.add_argument("corpus", choices=ADDRESSES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", help="another address: of the file, of a list of parts, or of a folder, with a slash")
    parser.add_argument(
        "--contact",
        default=os.environ.get("GRAMTABLE_CONTACT", ""),
        help="your e-mail address or web page, sent in the User-Agent as Wikimedia asks (default: GRAMTABLE_CONTACT)",
    )
    given = parser.parse_args(argv)
    url = given.url or ADDRESSES[given.corpus]
    return exit_status(
        lambda: download(given.corpus, url, given.folder, given.contact.strip()), "Run this again to resume."
    )


def download(corpus: str, url: str, folder: Path, contact: str) -> None:
    if not (contact.isascii() and contact.isprintable()):
        raise Error(f"The contact {contact!r} is not one line of ASCII.")
    if not shutil.which("curl"):
        raise Error("Downloading needs curl. Install it, or get the corpus yourself and give it as INPUT.")
    names = _file_name(ADDRESSES[corpus]), *(exports.IN_FOLDERS if corpus == "wikipedia" else ())
    addresses = [url + name for name in names] if url.endswith("/") else [url]
    if (target := folder / _file_name(addresses[0])).exists() and not exports.LIST_NAME.fullmatch(target.name):
        progress.log(f"{target} is already here ({format_size(target.stat().st_size)}). Delete it to get a newer one.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"Another download is writing to {folder}. Wait for it, or stop it."):
        checksums = _missing_files(addresses, folder, contact)
        drafts = {(remote := _probe(url, contact)): _draft_of(remote, folder) for url in checksums}
        _announce(drafts, folder)
        if drafts and corpus == "wikipedia" and not contact:
            progress.log(f"warning: {_CONTACT}")
        for remote, draft in drafts.items():
            _complete(remote, draft, checksums[remote.url], contact)
        # An index or a part fits only those of its own date, so none shows before all are whole.
        if changed := [remote.url for remote in drafts if _probe(remote.url, contact) != remote]:
            raise Error(f"{changed[0]} has changed on the server meanwhile. Run this again to get the new one.")
        for remote, draft in reversed(drafts.items()):
            draft.replace(folder / _file_name(remote.url))


def _curl(url: str, contact: str, *options: str) -> bytes:
    agent = f"gramtable/{version('gramtable')} ({contact or 'downloads a corpus once, to count its phrases'})"
    command = [
        "curl",
        "--disable",
        "--silent",
        "--show-error",
        "--fail",
        "--location",
        "--globoff",
        "--user-agent",
        agent,
    ]
    command += ["--retry", str(RETRIES), "--speed-limit", "1", "--speed-time", "60", *options, "--url", url]
    if not (done := subprocess.run(command, capture_output=True)).returncode:
        return done.stdout
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    advice = f" {_CONTACT}" * (cause.endswith(("403", "429")) and not contact)
    kind = _NotFound if cause.endswith("404") else Error
    raise kind(f"Can't download {url} ({cause}). Run this again to resume, or give another --url.{advice}")


def _probe(url: str, contact: str) -> _Remote:
    """Reads the headers of a GET, since addresses that redirect to signed ones refuse HEAD."""
    last_answer = (
        _curl(url, contact, "--head", "--request", "GET", "--header", "Connection: close")
        .strip()
        .split(b"\r\n\r\n")[-1]
    )
    headers = message_from_bytes(last_answer.partition(b"\n")[2])
    if headers.get_content_type() == "text/html":
        raise Error(f"{url} gives a web page, not a corpus: it may want a login. Give another with --url.")
    return _Remote(url, int(headers.get("Content-Length", 0)), headers["ETag"] or headers.get("Last-Modified", ""))


def _missing_files(addresses: list[str], folder: Path, contact: str) -> dict[str, str]:
    """Returns the addresses yet to be fetched, with any checksums, for the first of these that the server has."""
    url, *others = addresses
    try:
        if exports.LIST_NAME.fullmatch(name := _file_name(url)):
            files = exports.parts_listed(url, _curl(url, contact).decode("utf-8-sig", "replace"), name)
        else:
            files = {_probe(url, contact).url: ""}
            with suppress(_NotFound):  # a dump can be split without its index
                files[_probe(_MULTISTREAM.sub(r"multistream-index\1.txt\2.bz2", url), contact).url] = ""
    except _NotFound:
        if others:
            return _missing_files(others, folder, contact)
        raise
    targets = {url: folder / _file_name(url) for url in files}
    if strays := set(folder.glob(f"{min(targets.values()).name.partition('-')[0]}-*.xml*")) - set(targets.values()):
        raise Error(f"{min(strays)} is of another export, and a build would read both. Delete it, or use a new folder.")
    return {url: expected for url, expected in files.items() if not (expected and targets[url].exists())}


def _draft_of(remote: _Remote, folder: Path) -> Path:
    """Names a hidden file for this version, so that its bytes join no other's."""
    draft = folder / f".{_file_name(remote.url)}.{checksum(repr(remote).encode())}.part"
    for older in folder.glob(".*.part"):
        if older.name.rsplit(".", 2)[0] == draft.name.rsplit(".", 2)[0] and (older != draft or not remote.size):
            older.unlink()
    draft.touch()
    return draft


def _announce(drafts: dict[_Remote, Path], folder: Path) -> None:
    total, held = sum(remote.size for remote in drafts), sum(draft.stat().st_size for draft in drafts.values())
    size = format_size(total) if total else "of a size that the server does not tell"
    here = f", of which {format_size(held)} are already here" if held else ""
    what = f"Downloading {len(drafts)} file{'s' * (len(drafts) > 1)} into {folder}: {size}{here}."
    progress.log(what if drafts else f"Every part is already here, in {folder}.")
    if total - held > (free := shutil.disk_usage(folder).free):
        raise Error(f"The download needs {format_size(total - held)} of disk, and {folder} has {format_size(free)}.")


def _complete(remote: _Remote, draft: Path, expected: str, contact: str) -> None:
    """Resumes for as long as each try gets further."""
    with progress.timed("download", lambda: format_size(draft.stat().st_size)) as activity:
        while (held := draft.stat().st_size) < (remote.size or 1):
            try:
                _curl(remote.url, contact, "--continue-at", "-", "--output", str(draft.absolute()))
                break
            except Error as error:
                if _CANNOT_RESUME in str(error):
                    draft.write_bytes(b"")
                if draft.stat().st_size <= held:
                    raise
        activity.result = f"{_file_name(remote.url)}, {format_size(draft.stat().st_size)}"
    sync(draft)
    with draft.open("rb") as file:
        if expected and hashlib.file_digest(file, "sha1" if len(expected) == 40 else "sha256").hexdigest() != expected:
            draft.unlink()
            raise Error(f"{remote.url} does not fit its checksum, and is dropped. Run this again to get it anew.")


def _file_name(url: str) -> str:
    if not (found := _ADDRESS.fullmatch(url)):
        raise Error(f"'{url}' is not the http:// or https:// address of a file.")
    return found[1]


if __name__ == "__main__":
    sys.exit(main())
