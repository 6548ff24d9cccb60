"""Runs `gramtable serve` on loopback, and checks it as a client would."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx2
import openai
import pytest

BUILT = "The lighthouse of Skerrow was built in 1874."
WHEN = "When was the lighthouse of Skerrow built?"


def user(content):
    return {"role": "user", "content": content}


@contextmanager
def listening(log, *command, last=(), patience=120):
    """Gives a server a free port, and yields that. Then it stops the server as Ctrl-C does."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        words = map(str, (*command, "--port", port, *last))
        server = subprocess.Popen(words, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + patience
        while not _is_healthy(port):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield port
        os.killpg(server.pid, signal.SIGINT)
        server.wait(60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def served(log, *arguments, engine_options=(), patience=120):
    command = Path(sys.executable).with_name("gramtable"), "serve", *arguments
    with (
        listening(log, *command, last=("--", *engine_options), patience=patience) as port,
        openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0, timeout=90) as client,
    ):
        yield client


def _is_healthy(port):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success


def streamed(chunks):
    """Returns a streamed chat's text, annotations and sources."""
    chunks = [chunk.model_dump() for chunk in chunks]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    annotations = [annotation for delta in deltas for annotation in delta.get("annotations") or ()]
    sources = [source for chunk in chunks for source in chunk.get("sources", ())]
    return "".join(delta["content"] or "" for delta in deltas), annotations, sources


def check_endpoint(client):
    """Tries each field on a model that gramtable runs itself."""
    chat = partial(client.chat.completions.create, model="any", messages=[user(WHEN)], max_tokens=12)

    def text(**options):
        return chat(**options).choices[0].message.content

    def hang_up():
        with client.completions.create(model="any", prompt="Return the", max_tokens=400, stream=True) as chunks:
            next(iter(chunks))

    questions = [[user(question)] for question in (WHEN, "Where does the Estuary Board meet?", "Hello")]
    alone = [text(messages=messages) for messages in questions]
    with ThreadPoolExecutor(7) as pool:
        left = pool.submit(hang_up)
        assert list(pool.map(lambda own: streamed(chat(messages=own, stream=True))[0], questions * 2)) == alone * 2
        left.result()

    reply, greedy = chat(), alone[0]
    assert reply.sources[0]["document"] == "skerrow"
    assert chat(extra_body={"gramtable": {"enabled": False}}).usage.prompt_tokens < reply.usage.prompt_tokens - 20
    assert text(messages=[user([{"type": "text", "text": WHEN}])], temperature=0, tools=[], user="me") == greedy
    earlier = [{"role": "developer", "content": "Be brief."}, user("Hi"), {"role": "assistant", "content": None}]
    plain = [{"role": "system", "content": "Be brief."}, user("Hi"), {"role": "assistant", "content": ""}]
    assert text(messages=[*earlier, user(WHEN)]) == text(messages=[*plain, user(WHEN)])
    stop = greedy[len(greedy) // 2 :][:3]
    assert text(stop=stop) == streamed(chat(stop=[stop], stream=True))[0] == greedy.partition(stop)[0]
    *chunks, last = chat(max_tokens=None, max_completion_tokens=3, stream=True, stream_options={"include_usage": True})
    assert (chunks[-1].choices[0].finish_reason, last.choices, last.usage.completion_tokens) == ("length", [], 3)
    sampled, again = ([own.message.content for own in chat(n=3, temperature=2, seed=1).choices] for _ in range(2))
    assert (sampled, len(set(sampled))) == (again, 3)
    assert text(temperature=2) != text(temperature=2)
    for name, value in {
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "response_format": {"type": "json_object"},
        "logprobs": True,
        "presence_penalty": 1,
        "temperature": 3,
        "stop": [1],
        "n": 99,
    }.items():
        with pytest.raises(openai.BadRequestError, match=name):
            chat(**{name: value}, stream=True)
    with pytest.raises(openai.BadRequestError, match="image_url"):
        chat(messages=[user([{"type": "image_url", "image_url": {"url": "data:,"}}])])
    with pytest.raises(openai.BadRequestError, match="context"):
        chat(messages=[user("tide " * 99_999)])
    assert "1874" in client.completions.create(model="any", prompt=f"Question: {WHEN}\nAnswer:").choices[0].text
