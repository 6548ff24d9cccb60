"""Against a small local server that answers as the Hub does."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

import gramtable
from tests.support.files import contents

COMMIT = "c0ffee" + "0" * 34
FILE = re.compile(r"/(?:datasets/)?org/tables/resolve/(?:main|v1|c0ffee0+)/(.+)")
LISTING = re.compile(r"/api/(?:models|datasets)/org/tables/(revision|tree)/")


@pytest.fixture
def fetched(table_folder, tmp_path, monkeypatch):
    """The names of the files that are downloaded."""
    files = {prefix + name: data for prefix in ("", "en/") for name, data in contents(table_folder).items()}
    files |= {"weights.bin": b"other", "generation-0/old.blocks": b"old"}
    names = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body = unquote(urlsplit(self.path).path), None
            if file := FILE.fullmatch(path):
                body = files.get(file[1])
                names.extend([file[1]] * (self.command == "GET"))
            elif listing := LISTING.match(path):
                tree = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
                info = {"id": "org/tables", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
                body = json.dumps(tree if listing[1] == "tree" else info).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha1(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body if body and self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield names
        server.shutdown()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("address", ["hf://org/tables", "hf://datasets/org/tables@v1/en/"])
def test_a_table_opens_from_the_hub_and_then_from_the_cache(cli, fetched, table, model, address, monkeypatch):
    with gramtable.open(address) as remote, gramtable.attach(model, remote):
        assert remote.phrase(700) == table.phrase(700)
    assert all(re.fullmatch("(en/)?(manifest.json|generation-1/.*)", name) for name in fetched)
    assert len({name.startswith("en/") for name in fetched}) == 1
    fetched.clear()
    assert f"{address} is whole" in cli("verify", address).out
    assert fetched == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with gramtable.open(address) as remote:
        assert len(remote) == len(table)


@pytest.mark.parametrize("address", ["hf://org/tables/nowhere", "hf://org/other", "hf://org"])
def test_a_wrong_address_is_explained(fetched, address):
    with pytest.raises(gramtable.Error, match=f"Can't fetch the table {address}"):
        gramtable.open(address)
