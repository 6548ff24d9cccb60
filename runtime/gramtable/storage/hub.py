"""Where a table is: in a folder, or in a repository on the Hugging Face Hub."""

import glob
import os
import re
from pathlib import Path

from gramtable.extras import needs_extra
from gramtable.storage.generation import read_manifest
from gramtable_schemas.errors import Error
from gramtable_schemas.manifest import MANIFEST_NAME

_SCHEME = re.compile("hf://?")  # pathlib folds the two slashes


def is_on_hub(name: str) -> bool:
    return _SCHEME.match(name) is not None


def local_folder(path: str | os.PathLike[str]) -> Path:
    """Returns a table's folder. A repository's generation is first downloaded to the Hugging Face cache."""
    name = os.fspath(path)
    if not (scheme := _SCHEME.match(name)):
        return Path(name).expanduser()
    with needs_extra("hub", "A table on the Hub"):
        import huggingface_hub as hub
    address = "hf://" + name[scheme.end() :].rstrip("/")
    try:
        uri = hub.parse_hf_uri(address)
        inside = Path(uri.path_in_repo, MANIFEST_NAME)
        manifest = Path(hub.hf_hub_download(uri.id, inside.as_posix(), repo_type=uri.type, revision=uri.revision))
        # From the manifest's own commit, so that an upload in between can't mix two generations.
        commit = manifest.parents[len(inside.parts) - 1].name
        files = glob.escape(inside.with_name(read_manifest(manifest.parent).generation).as_posix()) + "/*"
        hub.snapshot_download(uri.id, repo_type=uri.type, revision=commit, allow_patterns=[files])
    except Error:
        raise
    except Exception as error:  # the Hub's client raises many types
        reason = str(error).strip().split("\n")[0]
        raise Error(
            f"Can't fetch the table {address}. Give hf://[datasets/]OWNER/NAME[@REVISION][/FOLDER], where there is a "
            f"{MANIFEST_NAME}, and log in if it is private. ({reason})"
        ) from error
    return manifest.parent
