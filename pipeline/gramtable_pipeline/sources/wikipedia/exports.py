"""The lists in which Wikimedia names the parts of an export, with their checksums."""

import json
import re
from urllib.parse import urljoin

from gramtable_schemas.errors import Error

IN_FOLDERS = ("SHA256SUMS", "dumpstatus.json")
LIST_NAME = re.compile(r"SHA256SUMS|dumpstatus\.json|.+-sha1sums\.txt")
_LINE = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64})\s+\*?(?:\./)?(\w[\w.-]*)", re.ASCII)
# In order of choice, since a large wiki's dump is listed both in parts and whole.
_ARTICLES = (
    re.compile(r".+-pages-articles-multistream(?:\d+\.xml|-index\d+\.txt)(?:-p\d+p\d+)?\.bz2"),
    re.compile(r".+-pages-articles-multistream(?:\.xml|-index\.txt)\.bz2"),
    re.compile(r".+-\d{4}-\d\d-\d\d.*\.xml\.bz2"),
)


def parts_listed(url: str, text: str, name: str) -> dict[str, str]:
    """Returns the address and checksum of each file of articles, or index of one, in the list called `name`."""
    lines = _lines_of_status(url, text) if name.endswith(".json") else text.splitlines()
    checksums = {}
    for line in filter(None, map(str.strip, lines)):
        if not (found := _LINE.fullmatch(line)):
            raise Error(f"{url} is not a list of checksums and file names: it has the line '{line[:120]}'.")
        checksums[found[2]] = found[1]
    for pattern in _ARTICLES:
        if files := list(filter(pattern.fullmatch, checksums)):
            return {_address(url, file): checksums[file] for file in files}
    raise Error(f"{url} lists no export of articles. Give another address with --url.")


def _lines_of_status(url: str, text: str) -> list[str]:
    try:
        job = json.loads(text)["jobs"]["articlesmultistreamdump"]
        if job["status"] != "done":
            raise Error(f"The dump in {url} is not finished: its status is '{job['status']}'. Give an earlier date.")
        return [f"{details['sha1']} {file}" for file, details in job["files"].items()]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"{url} is not the status of a dump with multistream files and their checksums.") from None


def _address(url: str, file: str) -> str:
    """The list in `latest/` names the files of a dated folder beside it."""
    date = re.search(r"-(\d{8})-", file)
    return urljoin(url, f"../{date[1]}/{file}" if date and urljoin(url, ".").endswith("/latest/") else file)
