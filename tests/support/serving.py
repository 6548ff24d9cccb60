"""Runs `gramtable serve` on loopback, and checks it as a client would."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import openai

BUILT = "The lighthouse of Skerrow was built in 1874."
ANSWERS = {
    "When was the lighthouse of Skerrow built?": BUILT,
    "How many steps does the granite tower have?": "Its granite tower has 212 steps.",
}


@contextmanager
def served(log, *arguments, engine_options=(), patience=120):
    """Yields a client, and then stops the server as Ctrl-C does."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("gramtable"), "serve", *arguments, "--port", port, "--", *engine_options]
    with log.open("w") as output:
        server = subprocess.Popen(map(str, command), stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + patience
        while not _is_listening(port):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0, timeout=90) as client:
            yield client
        os.killpg(server.pid, signal.SIGINT)
        server.wait(60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def ask(client, model, question, stream=False, **options):
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=40, stream=stream, **options
    )
    if stream:
        return "".join(choice.delta.content or "" for chunk in reply for choice in chunk.choices)
    return reply.choices[0].message.content


def check_endpoint(client, model):
    """Asks at once, streamed and not, while another client hangs up in the middle of a long reply."""

    def hang_up():
        with client.completions.create(model=model, prompt="Return the", max_tokens=400, stream=True) as chunks:
            next(iter(chunks))

    asked = [(question, stream) for question in ANSWERS for stream in (False, True, True)]
    with ThreadPoolExecutor(len(asked) + 1) as pool:
        left = pool.submit(hang_up)
        replies = list(pool.map(lambda each: ask(client, model, *each), asked))
        left.result()
    assert replies == [ANSWERS[question] for question, _ in asked]
    messages = [{"role": "user", "content": next(iter(ANSWERS))}]
    chunks = client.chat.completions.create(model=model, messages=messages, temperature=0, max_tokens=6, stream=True)
    assert "length" in [choice.finish_reason for chunk in chunks for choice in chunk.choices]
    prompt = f"Question: {next(iter(ANSWERS))}\nAnswer:"
    assert "1874" in client.completions.create(model=model, prompt=prompt, temperature=0, max_tokens=12).choices[0].text
