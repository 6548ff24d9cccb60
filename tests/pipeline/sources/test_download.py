import fcntl
import hashlib
import json
import random
import re
import shutil
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from gramtable_pipeline.sources import download

DUMP = "enwiki-latest-pages-articles-multistream.xml.bz2"
INDEX = "enwiki-latest-pages-articles-multistream-index.txt.bz2"
SNAPSHOT = "arxiv-metadata-oai-snapshot.json"
OLD, NEW = random.Random(0).randbytes(10_240), random.Random(1).randbytes(10_240)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, name = self.server, self.path.lstrip("/")
        wanted = self.headers.get("Range", "")
        is_probe = self.headers.get("Connection") == "close"
        site.requests.append((name, "probe" if is_probe else wanted))
        site.headers = self.headers
        site.before_answer()
        if name.startswith("moved/"):
            return self.answer(302, {"Location": "/" + name.removeprefix("moved/")})
        if site.failures or name not in site.files:
            return self.answer(site.failures.pop() if site.failures else 404, site.failure_headers)
        data = site.files[name]
        status, headers = 200, {"ETag": f'"{hashlib.md5(data).hexdigest()}"', "Content-Type": site.kind}
        if wanted and site.ranges and self.headers.get("If-Range", headers["ETag"]) == headers["ETag"]:
            start, last = wanted.removeprefix("bytes=").split("-")
            last = last or len(data) - 1
            status, headers["Content-Range"] = 206, f"bytes {start}-{last}/{len(data)}"
            data = data[int(start) : int(last) + 1]
        self.answer(status, headers | ({"Content-Length": len(data)} if site.tells_size else {}))
        with suppress(ConnectionError):  # a client that wants only the headers leaves
            self.wfile.write(data[: site.drops.pop(0)] if site.drops and not is_probe else data)
        return None

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Site(HTTPServer):
    ranges = tells_size = True
    kind = "application/octet-stream"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {DUMP: OLD, INDEX: b"old index", SNAPSHOT: OLD}
        self.requests, self.failures, self.failure_headers = [], [], {}
        self.drops = []  # the bytes after which each coming answer breaks off

    def before_answer(self):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(download, "RETRIES", 1)
    monkeypatch.delenv("GRAMTABLE_CONTACT", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(site, tmp_path, capsys):
    def command(corpus="arxiv", path="", status=0, url=None, flags=()):
        site.requests.clear()
        url = url or f"http://127.0.0.1:{site.server_port}/{path}"
        returned = download.main([corpus, str(tmp_path), "--url", url, *flags])
        printed = capsys.readouterr()
        assert (returned, printed.out) == (status, ""), printed.err
        return printed.err

    return command


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def test_the_size_is_said_first_and_a_whole_download_is_not_repeated(run, site, tmp_path):
    assert "10.0 KiB" in run("wikipedia").splitlines()[0]
    assert visible(tmp_path) == {DUMP: OLD, INDEX: b"old index"}
    assert "already here" in run("wikipedia")
    assert not site.requests


def test_the_index_is_optional(run, site, tmp_path):
    del site.files[INDEX]
    run("wikipedia", DUMP)
    assert visible(tmp_path) == {DUMP: OLD}


def test_dropped_connections_resume_through_a_redirect(run, site, tmp_path):
    site.drops = [1000] * 5
    run(path="moved/")
    assert visible(tmp_path) == {SNAPSHOT: OLD}
    assert (SNAPSHOT, "bytes=5000-") in site.requests


def test_a_later_run_resumes(run, site, tmp_path):
    site.drops = [4096, 0]
    assert "Run this again" in run(status=1)
    assert visible(tmp_path) == {}
    assert "4.0 KiB are already here" in run()
    assert [wanted for _, wanted in site.requests if wanted != "probe"] == ["bytes=4096-"]
    assert visible(tmp_path) == {SNAPSHOT: OLD}


def test_a_server_that_ignores_ranges(run, site, tmp_path):
    site.ranges, site.drops = False, [3000]
    assert "Run this again" in run(status=1)
    run()
    assert visible(tmp_path) == {SNAPSHOT: OLD}


def test_a_server_that_tells_no_size(run, site, tmp_path):
    site.ranges = site.tells_size = False
    assert "does not tell" in run()
    assert visible(tmp_path) == {SNAPSHOT: OLD}


def test_a_file_that_changed_between_runs_starts_again(run, site, tmp_path):
    site.drops = [4000, 0]
    run(status=1)
    site.files[SNAPSHOT] = NEW
    run()
    assert visible(tmp_path) == {SNAPSHOT: NEW}


@pytest.mark.parametrize("request_number", [5, 6, 7])
def test_a_dump_that_changes_meanwhile_is_never_mixed_with_the_old_one(run, site, tmp_path, request_number):
    new = {DUMP: NEW, INDEX: b"new index"}
    site.drops = [4000]
    site.before_answer = lambda: site.files.update(new if len(site.requests) == request_number else {})
    assert "changed" in run("wikipedia", status=1)
    assert visible(tmp_path) == {}
    run("wikipedia")
    assert visible(tmp_path) == new


def test_a_busy_server_is_asked_again(run, site, tmp_path):
    site.failures = [503]
    run()
    assert visible(tmp_path) == {SNAPSHOT: OLD}


@pytest.mark.parametrize("code", [403, 404])
def test_a_refusal_is_final(run, site, code):
    site.failures = [code]
    assert f"error: {code}" in run(status=1)
    assert len(site.requests) == 1


def test_a_login_page_is_no_corpus(run, site):
    site.kind = "text/html"
    assert "web page" in run(status=1)


def test_too_little_disk_is_said_before_any_download(run, site, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2048))
    assert "needs 10.0 KiB of disk" in run(status=1)
    assert set(site.requests) == {(SNAPSHOT, "probe")}


@pytest.mark.parametrize("url", ["corpus.json", "http://127.0.0.1/a b", "http://["])
def test_an_address_that_is_none(run, url):
    assert "is not the http" in run(url=url, status=1)


def test_two_downloads_do_not_share_a_folder(run, tmp_path):
    with (tmp_path / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "Another download" in run(status=1)


def test_retry_after_is_honoured(run, site, tmp_path):
    site.failures, site.failure_headers, times = [429], {"Retry-After": "2"}, []
    site.before_answer = lambda: times.append(time.monotonic())
    run()
    assert times[1] - times[0] > 1.9
    assert visible(tmp_path) == {SNAPSHOT: OLD}


def test_a_server_that_stays_busy(run, site):
    site.failures = [503] * 9
    assert "error: 503" in run(status=1)
    assert len(site.requests) == 2


def test_a_server_that_is_gone(run, site):
    site.shutdown()
    site.server_close()
    assert "Failed to connect" in run(status=1)


def test_a_proxy_is_used(run, site, tmp_path, monkeypatch):
    url = f"http://localhost:{site.server_port}/{SNAPSHOT}"
    site.files = {url: NEW}  # a proxy is asked for the whole address
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.server_port}")
    run(url=url)
    assert visible(tmp_path) == {SNAPSHOT: NEW}


@pytest.mark.parametrize(
    ("flags", "sent"), [([], "a@example.org"), (["--contact", "https://example.org/b"], "https://example.org/b")]
)
def test_the_user_agent_names_the_contact(run, site, monkeypatch, flags, sent):
    monkeypatch.setenv("GRAMTABLE_CONTACT", "a@example.org")
    assert "warning" not in run("wikipedia", "moved/", flags=flags)
    assert re.fullmatch(rf"gramtable/\S+ \({sent}\)", site.headers["User-Agent"])


def test_without_a_contact_the_way_to_give_one_is_said(run, site):
    site.failures = [403, 403]
    assert "GRAMTABLE_CONTACT" in run(status=1)
    assert "GRAMTABLE_CONTACT" not in run(status=1, flags=["--contact", "a@example.org"])
    assert "GRAMTABLE_CONTACT" in run("wikipedia")


@pytest.mark.parametrize("contact", ["a\nb", "李@example.org"])
def test_a_contact_that_fits_no_header(run, site, contact):
    assert "one line of ASCII" in run(status=1, flags=["--contact", contact])
    assert not site.requests


CLASSIC = "xxwiki-20260701-pages-articles-multistream"
PARTS = {
    f"{CLASSIC}1.xml-p1p9.bz2": OLD,
    f"{CLASSIC}-index1.txt-p1p9.bz2": b"first index",
    f"{CLASSIC}2.xml-p10p20.bz2": NEW,
    f"{CLASSIC}-index2.txt-p10p20.bz2": b"second index",
}
WHOLE = {f"{CLASSIC}.xml.bz2": OLD + NEW, f"{CLASSIC}-index.txt.bz2": b"index"}
EXPORT = {"xxwiki-2026-07-01-p1p9.xml.bz2": OLD, "xxwiki-2026-07-01-p10p20.xml.bz2": NEW}


def sums(files, algorithm):
    return "".join(f"{hashlib.new(algorithm, data).hexdigest()}  {name}\n" for name, data in files.items()).encode()


def status_of(files, status="done"):
    listed = {name: {"size": len(data), "sha1": hashlib.sha1(data).hexdigest()} for name, data in files.items()}
    return json.dumps({"jobs": {"articlesmultistreamdump": {"status": status, "files": listed}}}).encode()


@pytest.fixture
def exports(site):
    classic = PARTS | WHOLE | {"xxwiki-20260701-pages-meta-history1.xml-p1p9.bz2": b"history"}
    folders = {
        "20260701": classic | {"dumpstatus.json": status_of(PARTS), "xxwiki-1-sha1sums.txt": sums(classic, "sha1")},
        "latest": {"xxwiki-latest-sha1sums.txt": sums(classic, "sha1")},
        "small": WHOLE | {"dumpstatus.json": status_of(WHOLE)},
        "bzip2": EXPORT | {"SHA256SUMS": sums(EXPORT, "sha256")},
    }
    site.files = {f"{folder}/{name}": data for folder, files in folders.items() for name, data in files.items()}


@pytest.mark.usefixtures("exports")
@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("20260701/", PARTS),
        ("20260701/dumpstatus.json", PARTS),
        ("20260701/xxwiki-1-sha1sums.txt", PARTS),
        ("latest/xxwiki-latest-sha1sums.txt", PARTS),
        ("small/", WHOLE),
        ("bzip2/", EXPORT),
        ("moved/bzip2/SHA256SUMS", EXPORT),
    ],
)
def test_an_export_in_parts(run, site, tmp_path, path, files):
    assert "20.0 KiB" in run("wikipedia", path).splitlines()[0]
    assert visible(tmp_path) == files
    assert "already here" in run("wikipedia", path)
    assert not [name for name, _ in site.requests if name.rpartition("/")[2] in files]


@pytest.mark.usefixtures("exports")
def test_no_part_shows_before_all_fit_their_checksums(run, site, tmp_path):
    second = f"bzip2/{list(EXPORT)[1]}"
    site.files[second] = OLD
    assert f"{second} does not fit its checksum" in run("wikipedia", "bzip2/", status=1)
    assert visible(tmp_path) == {}
    site.files[second] = NEW
    run("wikipedia", "bzip2/SHA256SUMS")
    assert [name for name, wanted in site.requests if wanted != "probe"] == ["bzip2/SHA256SUMS", second]
    assert visible(tmp_path) == EXPORT


@pytest.mark.usefixtures("exports")
def test_parts_resume(run, site, tmp_path):
    site.drops = [99_999, 99_999, 4096, 0]
    run("wikipedia", "bzip2/SHA256SUMS", status=1)
    assert "14.0 KiB are already here" in run("wikipedia", "bzip2/SHA256SUMS")
    assert visible(tmp_path) == EXPORT


@pytest.mark.usefixtures("exports")
def test_two_exports_do_not_share_a_folder(run, tmp_path):
    run("wikipedia", "bzip2/")
    assert "a build would read both" in run("wikipedia", "20260701/", status=1)
    assert visible(tmp_path) == EXPORT


def test_a_single_dump_is_not_put_beside_an_export(run, tmp_path):
    (tmp_path / "enwiki-2026-07-01-p1p9.xml.bz2").write_bytes(OLD)
    assert "a build would read both" in run("wikipedia", status=1)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "error: 404"),
        ({"dumpstatus.json": status_of(PARTS, "in-progress")}, "not finished: its status is 'in-progress'"),
        ({"dumpstatus.json": b"[]"}, "not the status of a dump"),
        ({"dumpstatus.json": status_of(PARTS)}, "p1p9.bz2 (curl: (22)"),
        ({"SHA256SUMS": b""}, "lists no export"),
        ({"SHA256SUMS": b"<html>"}, "not a list of checksums"),
        ({"SHA256SUMS": sums({"../xxwiki-2026-07-01-p1p9.xml.bz2": OLD}, "sha256")}, "not a list of checksums"),
    ],
)
def test_a_folder_without_a_finished_export(run, site, tmp_path, files, said):
    site.files = files
    assert said in run("wikipedia", status=1)
    assert visible(tmp_path) == {}


def test_a_redirect_to_no_address(run, site):
    site.failures, site.failure_headers = [302], {"Location": "http://["}
    assert "Can't download" in run(status=1)
