"""What we assume of obstore and botocore, against a server on loopback that only answers."""

import os
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from gramtable.storage import bucket_path, buckets
from gramtable.storage.locations import located
from gramtable_schemas.errors import BucketError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.signed.append("Authorization" in self.headers)
        self.send_response(self.server.status())
        self.send_header("Content-Length", 2)
        self.send_header("ETag", "1")
        self.send_header("Last-Modified", "Tue, 04 Mar 2031 09:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


@pytest.fixture
def store(monkeypatch, tmp_path):
    """Its address is only in the profile's services."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.signed, server.status, address = [], lambda: 200, f"http://127.0.0.1:{server.server_port}"
        services = f"[services own]\ns3 =\n  endpoint_url = {address}\n"
        (tmp_path / "config").write_text(f"[default]\nservices = own\nendpoint_url = {address}/wrong\n{services}")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_profiles_service_names_the_endpoint(store):
    assert buckets._client("s3://tests").config["endpoint"] == f"http://127.0.0.1:{store.server_port}"


def test_retries_end_by_their_time_and_not_by_their_count(store, monkeypatch):
    quick = dict.fromkeys(("init_backoff", "max_backoff"), timedelta(milliseconds=1))
    monkeypatch.setitem(buckets._RETRIES, "backoff", quick | {"max_backoff": timedelta(milliseconds=2)})
    store.status = lambda: 503 if len(store.signed) < 40 else 200
    assert located("s3://tests/a").read_bytes() == b"ok"


def test_credentials_that_were_missed_are_looked_up_again(store, tmp_path):
    store.status = lambda: 200 if store.signed[-1] else 403
    with pytest.raises(BucketError, match="no credentials were found"):
        located("s3://tests/a").read_bytes()
    (tmp_path / "credentials").write_text("[default]\naws_access_key_id = a\naws_secret_access_key = b\n")
    assert located("s3://tests/a").read_bytes() == b"ok"


def test_a_delete_goes_on_past_a_missing_object(monkeypatch):
    def delete(keys):  # as GCS and Azure do
        for key in keys:
            if key not in held:
                raise FileNotFoundError(key)
            held.remove(key)

    held = {"a", "c"}
    monkeypatch.setattr(bucket_path, "request", lambda _, url, call: call(SimpleNamespace(delete=delete)))
    located("gs://tests").delete([located(f"gs://tests/{name}") for name in "abc"])
    assert not held


def test_googles_federated_identity_is_refused_by_name(store, monkeypatch, tmp_path):
    (tmp_path / "google.json").write_text('{"type": "external_account"}')
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    with pytest.raises(BucketError, match="workload identity federation"):
        buckets._client("gs://tests")
