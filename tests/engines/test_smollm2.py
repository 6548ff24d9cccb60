"""A real model, converted by llama.cpp's own script, with a table that Spark builds for it."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import openai
import pytest

import gramtable
from gramtable.engines.attachment import overridden
from tests.support.files import write_jsonl
from tests.support.serving import BUILT, WHEN, listening, served, streamed, user

pytestmark = [pytest.mark.engines, pytest.mark.filterwarnings("error:.*is not calibrated")]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]
LLAMA_SERVER = Path(sys.prefix, "llama.cpp/bin/llama-server")


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm2") / "model.gguf"
    subprocess.run([sys.executable, ROOT / "scripts/convert_to_gguf.py", MODEL, path], check=True)
    return str(path)


@pytest.fixture(scope="module")
def folder(build, texts, tmp_path_factory):
    corpus = write_jsonl(
        tmp_path_factory.mktemp("facts") / "corpus.jsonl", [*texts, f"{BUILT} Its granite tower has 212 steps."]
    )
    settings = f"model={MODEL}", "recall.enabled=true", "ingest.held_out=12", "calibrate.max_tokens=512"
    return build(corpus, corpus.with_name("table"), *settings)


def test_the_gguf_is_recognised_and_learns_a_fact(load_llama, smollm2, folder, table):
    llama, prompt = load_llama(smollm2), f"Question: {WHEN}\nAnswer:"
    assert "1874" not in json.dumps(llama(prompt, temperature=0)["choices"])
    with gramtable.open(folder) as own, gramtable.attach(llama, own):
        assert "1874" in llama(prompt, temperature=0)["choices"][0]["text"]
    with pytest.raises(gramtable.Error, match="another vocabulary"):
        gramtable.attach(llama, table)


def test_a_grounded_chat_is_drafted_and_keeps_its_tokens(load_llama, smollm2, folder):
    llama, runs = load_llama(smollm2), []
    with gramtable.open(folder) as table:
        messages = table.ground([user(WHEN)]).messages
        for methods in (("drafting", "back_off"), "continuations"):
            sizes, decode = [], llama._ctx.decode
            counting = overridden(llama._ctx, decode=lambda batch: sizes.append(batch.n_tokens()) or decode(batch))  # noqa: B023
            with counting, gramtable.attach(llama, table, methods=methods, strength=0):
                runs.append(
                    (llama.create_chat_completion(messages, temperature=0, max_tokens=14)["choices"], len(sizes))
                )
    (drafted, steps), (plain, plain_steps) = runs
    assert drafted == plain
    assert steps < plain_steps


def check_cited_answer(client):
    chat = partial(client.chat.completions.create, model="any", messages=[user(WHEN)], temperature=0, max_tokens=30)
    reply = chat().model_dump()
    message = reply["choices"][0]["message"]
    assert "1874" in message["content"]
    assert message["annotations"][0]["url_citation"]["url"] == "corpus.jsonl"
    assert streamed(chat(stream=True)) == (message["content"], message["annotations"], reply["sources"])
    return chat


def test_a_gguf_answers_and_cites(smollm2, folder, tmp_path):
    with served(tmp_path / "log", folder, "--model", smollm2) as client:
        check_cited_answer(client)


def test_llama_server_as_the_upstream_gets_every_field(smollm2, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAMTABLE_UPSTREAM_API_KEY", "upstream")
    command = (
        LLAMA_SERVER,
        "-m",
        smollm2,
        "--host",
        "127.0.0.1",
        "--api-key",
        "upstream",
        "-c",
        4096,
        "--jinja",
        "-t",
        2,
    )
    with (
        listening(tmp_path / "upstream.log", *command) as port,
        served(tmp_path / "log", folder, "--upstream", f"http://127.0.0.1:{port}") as client,
    ):
        chat = check_cited_answer(client)

        def text(**options):
            return chat(**options).choices[0].message.content

        call = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
        tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}]
        earlier = [{"role": "developer", "content": "Be brief."}, user("Is the tide in?")]
        earlier += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "Yes"},
        ]
        assert chat(messages=[*earlier, user([{"type": "text", "text": WHEN}])], tools=tools).sources
        assert "1874" not in text(stop=["1874"])
        assert len(chat(n=2, temperature=1).choices) == 2
        schema = {
            "type": "object",
            "properties": {"year": {"type": "integer"}},
            "required": ["year"],
            "additionalProperties": False,
        }
        as_json = {"type": "json_schema", "json_schema": {"name": "year", "schema": schema}}
        assert json.loads(text(response_format=as_json)).keys() == {"year"}
        *_, last = chat(
            max_tokens=openai.omit, max_completion_tokens=3, stream=True, stream_options={"include_usage": True}
        )
        assert last.usage.completion_tokens == 3
        with pytest.raises(openai.BadRequestError, match="The upstream says"):
            chat(messages=[user("tide " * 9999)])
