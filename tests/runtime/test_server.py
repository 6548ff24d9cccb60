"""The endpoint, on loopback and through the `openai` client: before a mock upstream, and with a tiny model."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx2
import openai
import pytest
import uvicorn
from starlette.datastructures import Headers

import gramtable
from gramtable.engines.local import LocalWriter
from gramtable.engines.transformers.model import TransformersModel
from gramtable.engines.upstream import Upstream
from gramtable.engines.writer import Refusal
from gramtable.phrases.reader import PhraseReader
from gramtable.server.app import LARGEST_BODY, application
from gramtable.server.assistant import DECLINED, Assistant
from gramtable.server.guard import Guard
from gramtable.server.live import LiveTable
from gramtable.storage.reader import Resources
from tests.support import stored, tiny
from tests.support.serving import BUILT, WHEN, check_endpoint, streamed, user
from tests.support.upstream import mock_upstream
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("no_reranker")
REPLY = f"{BUILT} It is named after Ada Vane."


@pytest.fixture
def folder(stored_folder, tmp_path):
    return shutil.copytree(stored_folder / "passage-table", tmp_path / "table")


@contextmanager
def endpoint(folder, writer, strict=False, queue=64, **guarding):
    with (
        LiveTable(str(folder), partial(PhraseReader, folder, Resources(1 << 28))) as live,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        app = application(Assistant(live, writer, strict), Guard("127.0.0.1", **guarding), queue)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with openai.OpenAI(
                base_url=url, api_key=guarding.get("key", "client's"), max_retries=0, timeout=60
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def upstream():
    with mock_upstream(lambda _: REPLY) as server:
        yield server


@pytest.fixture
def serve(folder, upstream):
    with ExitStack() as stack:
        yield lambda writer=None, **options: stack.enter_context(
            endpoint(folder, writer or Upstream(upstream.url, "upstream's", None), **options)
        )


@pytest.fixture
def local(serve, model):
    return serve(LocalWriter(TransformersModel(model), "tiny"))


def chat(client, text=WHEN, **options):
    return client.chat.completions.create(**{"model": "big", "messages": [user(text)]} | options)


def send(client, path, method="POST", **options):
    return httpx2.request(method, str(client.base_url.join(path)), trust_env=False, **options)


def test_an_upstream_reads_the_passages_and_its_reply_is_cited(serve, upstream):
    client, fields = serve(), {"tools": [{"type": "function", "function": {"name": "f"}}], "stop": ["x"], "n": 1}
    whole = chat(client, **fields, extra_body={"top_k": 5, "gramtable": {"k": 2}}).model_dump()
    path, headers, body = upstream.requests[0]
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", "Bearer upstream's")
    assert BUILT in body.pop("messages")[0]["content"]
    assert body == fields | {"model": "big", "top_k": 5}
    message = whole["choices"][0]["message"]
    assert (message["content"], whole["choices"][0]["unsupported"], len(whole["sources"])) == (REPLY, ["Ada Vane"], 2)
    (annotation,) = message["annotations"]
    assert annotation["type"] == "url_citation"
    cited = annotation["url_citation"]
    assert (REPLY[cited["start_index"] : cited["end_index"]], cited["url"]) == (BUILT, "notes/facts.jsonl")
    assert "skerrow" in cited["title"]
    assert streamed(chat(client, stream=True, extra_body={"gramtable": {"k": 2}})) == (
        REPLY,
        [annotation],
        whole["sources"],
    )
    assert [model.id for model in client.models.list()] == ["big"]


def test_messages_pass_through_when_nothing_fits_or_the_table_is_off_or_there_is_no_room(serve, upstream):
    for text, options, context in (
        ("Hello!", {}, 9999),
        (WHEN, {"enabled": False}, 9999),
        (WHEN, {"under": "x"}, 9999),
        (WHEN, {}, 60),
    ):
        upstream.context = context
        reply = chat(serve(), text, extra_body={"gramtable": options})
        assert (upstream.requests[-1][2]["messages"], reply.sources, reply.choices[0].message.annotations) == (
            [user(text)],
            [],
            None,
        )


def test_strict_never_lets_the_model_guess(serve, upstream):
    client = serve(strict=True)
    assert chat(client, "Which zebra won?").choices[0].message.content == DECLINED
    assert streamed(chat(client, "Which zebra won?", stream=True)) == (DECLINED, [], [])
    for call in (
        partial(chat, client, extra_body={"gramtable": {"enabled": False}}),
        partial(client.completions.create, model="", prompt="Who"),
    ):
        with pytest.raises(openai.BadRequestError, match="--strict"):
            call()
    assert upstream.requests == []
    assert chat(client).choices[0].message.content == REPLY


def test_the_key_guards_every_route_but_health_and_goes_no_further(serve, upstream):
    client = serve(Upstream(upstream.url, None, "big", "mine"), key="secret")
    for path in ("chat/completions", "completions", "models", "search", "/reset", "/"):
        for headers in ({}, {"Authorization": "Bearer secrex"}, {"Authorization": "Bearer é".encode()}):
            assert send(client, path, json={}, headers=headers).status_code == 401
    assert send(client, "/health", "GET").json()["status"] == "ok"
    assert (chat(client, model="mine").model, upstream.requests[0][2]["model"]) == ("mine", "big")
    assert "secret" not in str(upstream.requests)


def test_foreign_hosts_and_origins_are_refused_unless_allowed(serve):
    client = serve(hosts=["docs.example"], origins=["https://app.example"])
    for name, value, status in (
        *(("Host", host, 403) for host in ("other.example", "127.0.0.1.other.example", "192.0.2.1", "")),
        *(("Origin", origin, 403) for origin in ("https://other.example", "null", "http://localhost:1")),
        *(("Host", host, 200) for host in ("localhost:1", "[::1]:1", "Docs.example")),
        ("Origin", "https://app.example", 200),
    ):
        response = send(client, "models", "GET", headers={name: value})
        assert response.status_code == status, value
    assert response.headers["access-control-allow-origin"] == "https://app.example"


def test_off_loopback_a_key_is_required_and_names_are_still_checked():
    for host, key in (("0.0.0.0", None), ("", None), ("::", None), ("127.0.0.1", "")):
        with pytest.raises(gramtable.Error, match="--api-key"):
            Guard(host, key)
    Guard("0.0.0.0", "key").check_sender(Headers({"host": "192.0.2.1:8000"}))
    with pytest.raises(Refusal, match="--allow-host"):
        Guard("0.0.0.0", "key").check_sender(Headers({"host": "other.example"}))


def test_a_bad_request_gets_a_standard_error_that_names_its_cause(serve, upstream):
    client, good = serve(), {"messages": [user(WHEN)]}
    bodies = [
        *(
            (b"{", "JSON"),
            (b"[]", "object"),
            (b"[" * 99_999, "JSON"),
            (b"\xff\xfe\xfd", "Unicode"),
            (b'{"n": NaN}', "JSON"),
        ),
        *(({}, "messages"), ({"messages": [{"content": "Hi"}]}, "role"), ({"messages": [user("\ud800")]}, "surrogate")),
        *(
            (good | {name: value}, name)
            for name, value in (("stream", "yes"), ("max_tokens", 0), ("model", 1), ("n", "2"))
        ),
        *((good | {"gramtable": value}, "gramtable") for value in ([], {"top": 1}, {"enabled": "no"})),
        *((good | {"gramtable": {name: value}}, name) for name, value in (("k", 0), ("k", 101), ("under", 1))),
    ]
    for body, cause in bodies:
        response = send(client, "chat/completions", content=body if isinstance(body, bytes) else json.dumps(body))
        assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
        assert cause in response.json()["error"]["message"]
    assert send(client, "completions", content=iter([b" " * (LARGEST_BODY + 1)])).status_code == 413
    assert [send(client, path, "GET").status_code for path in ("search", "nothing")] == [405, 404]
    assert upstream.requests == []


def test_search_is_a_route(serve):
    client = serve()
    found = send(client, "search", json={"query": "lighthouse", "k": 1, "under": "notes/"}).json()
    assert (found["by"], [passage["document"] for passage in found["passages"]]) == ("words", ["skerrow"])
    for body in ({}, {"query": "a", "by": "luck"}, {"query": "a" * 10_001}, {"text": "a"}):
        assert send(client, "search", json=body).status_code == 400


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstreams_failures_get_standard_errors(serve, upstream, stream):
    client = serve()
    for failure, status, message in (
        ((400, "application/json", '{"error": {"message": "Too long."}}'), 400, "says: Too long."),
        ((401, "application/json", '{"error": {"message": "upstream\'s"}}'), 502, "GRAMTABLE_UPSTREAM_API_KEY"),
        ((500, "text/html", "<h1>Oops"), 502, "Oops"),
        ((200, "text/event-stream", "data: <html>\n\n"), 502, "not in OpenAI's format"),
        ((200, "text/html", "<html>"), 502, "upstream"),
        ((200, "application/json", '{"detail": "Oops"}'), 502, "upstream"),
    ):
        upstream.failure = failure
        with pytest.raises(openai.APIStatusError, match=message) as raised:
            chat(client, stream=stream)
        assert raised.value.status_code == status
    upstream.failure = 200, "text/event-stream", 'data: {"choices": [{"delta": {"content": "It"}}]}\n\n'
    with pytest.raises(openai.APIError, match="broke off"):
        list(chat(client, stream=True))
    upstream.shutdown()
    upstream.server_close()
    with pytest.raises(openai.InternalServerError, match="does not answer"):
        chat(client, stream=stream)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place_and_the_upstream(serve, upstream, stream):
    client, upstream.stalls = serve(queue=1), True
    with ThreadPoolExecutor() as pool:
        leaving = pool.submit(chat, client, stream=stream, timeout=1.5)
        wait_for(lambda: upstream.requests, 30)
        with pytest.raises(openai.RateLimitError, match="queue is full"):
            chat(client)
        assert isinstance(leaving.exception(), openai.APITimeoutError)
    assert wait_for(lambda: upstream.hung_up, 30) == [True]
    upstream.stalls = False
    assert chat(client).choices[0].message.content == REPLY


def test_sixteen_clients_get_their_own_replies_through_a_rebuild(serve, upstream, folder):
    client, upstream.reply = serve(), lambda body: body["messages"][0]["content"].rpartition("\n")[2]

    def ask(number):
        question, sources = f"Client {number} asks. {WHEN}", []
        while "facts.jsonl" not in sources:
            assert len(sources) < 300
            text, _, (source, *_) = streamed(chat(client, question, stream=True))
            assert text == question
            sources.append(source["source"])
        return sources[0]

    with ThreadPoolExecutor(16) as pool:
        asking = pool.map(ask, range(16))
        wait_for(lambda: len(upstream.requests) > 32, 30)
        (folder / "manifest.json").write_text("{")  # a table that can't be opened replaces nothing
        shutil.rmtree(folder / "generation-1")
        shutil.copytree(stored.FOLDER.parent / "version-1-passages/table/generation-1", folder / "generation-1")
        shutil.copy(stored.FOLDER.parent / "version-1-passages/table/manifest.json", folder)
        assert "notes/facts.jsonl" in list(asking)


def test_a_local_model_writes_its_own_reply_to_the_grounded_messages(local, model, tokenizer, folder):
    check_endpoint(local)
    with gramtable.open(folder) as table:
        inputs = tokenizer.apply_chat_template(
            table.ground([user(WHEN)]).messages, add_generation_prompt=True, return_tensors="pt"
        )
    prompt = inputs["input_ids"].shape[1]
    expected = model.generate(**inputs, max_new_tokens=30, do_sample=False)[0, prompt:]
    reply = chat(local, max_completion_tokens=30)
    assert reply.choices[0].message.content == tokenizer.decode(expected, skip_special_tokens=True)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.model) == (prompt, 30, "tiny")


def test_a_local_model_stops_when_its_client_leaves(local, model):
    steps = []
    model.model.register_forward_hook(lambda *_: steps.append(threading.Event().wait(0.01)))
    model.generation_config.eos_token_id = None
    with chat(local, "Hello", stream=True, max_tokens=1500, temperature=2) as chunks:
        next(iter(chunks))
    chat(local, "Hello", max_tokens=1)
    assert len(steps) < 200


def test_a_model_with_another_tokenizer_still_gets_the_passages(serve, texts, tmp_path):
    from gramtable.pretrained.models import load_model

    other = load_model(str(tiny.save(tmp_path / "other", tiny.causal_model(), tiny.tokenizer(texts[:20]))))
    client = serve(LocalWriter(TransformersModel(other), "other"))
    with pytest.warns(UserWarning, match="another tokenizer"):
        assert chat(client, max_tokens=2).sources[0]["document"] == "skerrow"
