"""`gramtable ask`, `serve` and `mcp`, as a user runs them."""

import asyncio
import json
import socket
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from gramtable.pretrained import models
from gramtable.server.assistant import DECLINED
from tests.support import tiny
from tests.support.serving import BUILT, WHEN, served, user
from tests.support.upstream import mock_upstream

pytestmark = pytest.mark.usefixtures("no_reranker")


@pytest.fixture
def folder(stored_folder):
    return stored_folder / "passage-table"


@pytest.fixture
def without_torch(tmp_path, monkeypatch):
    """Hides the models' libraries from the commands that are started."""
    for name in ("torch", "transformers", "numba"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return {"PYTHONPATH": str(tmp_path)}


def test_ask_prints_the_answer_and_its_sources(cli, folder, monkeypatch):
    monkeypatch.setenv("GRAMTABLE_UPSTREAM_API_KEY", "key")
    with mock_upstream(lambda _: f"{BUILT}\n\x1b[31mSo says Ada Vane.") as upstream:
        printed = cli("ask", folder, WHEN, "--upstream", upstream.url, "-k", 1)
        result = json.loads(cli("ask", folder, WHEN, "--upstream", upstream.url, "--json", "--model=mine").out)
        assert cli("ask", folder, WHEN, "--upstream", upstream.url, "--strict", "--under=x").out.startswith(DECLINED)
    assert printed.out == (
        f"{BUILT}\n\\x1b[31mSo says Ada Vane.\n\n"
        f'[1] notes/facts.jsonl, skerrow\n    supports "{BUILT}"\nIn no source: 31mSo, Ada Vane\n'
    )
    assert "Searching by words." in printed.err
    assert [(headers["Authorization"], body["model"]) for _, headers, body in upstream.requests] == [
        ("Bearer key", "big"),
        ("Bearer key", "mine"),
    ]
    assert result["sources"][0] == json.loads(cli("search", folder, WHEN, "--json").out)["passages"][0]
    assert result["citations"] == [{"start": 0, "end": len(BUILT), "passage": result["sources"][0]}]
    assert "Ada Vane" in result["unsupported"]


def test_with_no_model_a_chat_takes_one_that_can_chat(cli, folder, model_folder, texts, tmp_path):
    assert (
        json.loads(cli("ask", folder, WHEN, "--json", "--max-new-tokens=3").out)["sources"][0]["document"] == "skerrow"
    )
    assert models.chat_model_for(str(model_folder)) == str(model_folder)
    (base := tiny.tokenizer(texts[:5])).chat_template = None
    assert models.chat_model_for(str(tiny.save(tmp_path, tiny.causal_model(), base))) == models.CHAT_MODEL
    assert "has no chat template" in cli("ask", folder, WHEN, "--model", tmp_path, status=1).err


def test_serving_an_upstream_needs_no_torch(folder, tmp_path, without_torch, monkeypatch):
    monkeypatch.setenv("GRAMTABLE_API_KEY", "none")
    with (
        mock_upstream(lambda _: BUILT) as upstream,
        served(tmp_path / "log", folder, "--upstream", upstream.url) as client,
    ):
        assert client.chat.completions.create(model="big", messages=[user(WHEN)]).choices[0].message.annotations
        with pytest.raises(Exception, match="needs its key"):
            client.with_options(api_key="other").models.list()


def test_mistakes_are_explained(cli, folder, table_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --host or --port" in cli("serve", folder, "--port", taken.getsockname()[1], status=1).err
    for options, message in (
        (("--host", "0.0.0.0"), "Give --api-key"),
        (("--upstream", "127.0.0.1:1"), "must be a URL"),
        (("--upstream", "http://me:word@127.0.0.1:1"), "no credentials"),
        (("--upstream", "http://127.0.0.1:1", "--methods", "recall"), "no model runs here"),
        (("--strength", 9), "strength must be"),
        (("--engine", "vllm"), "vLLM is not installed"),
        (("--model", tmp_path), "Can't load the model"),
        (("--methods", "recall"), "has no passages"),
        (("--strict",), "has no passages"),
        (("--", "--continuous-batching"), "takes no options"),
    ):
        table = table_folder if message == "has no passages" else folder
        assert message in cli("serve", table, "--port", 0, *options, status=1).err


def test_mcp_searches_and_fetches(folder, without_torch):
    command = str(Path(sys.executable).with_name("gramtable"))

    async def converse():
        async with Client(
            StdioServerParameters(command=command, args=["mcp", str(folder)], env=without_torch)
        ) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["search", "fetch"]
            best = (await client.call_tool("search", {"query": WHEN})).structured_content["results"][0]
            assert (best.keys(), BUILT in best["text"]) == ({"id", "title", "text", "url"}, True)
            assert (await client.call_tool("fetch", {"id": best["id"]})).structured_content == best
            for name, arguments in (
                ("fetch", {"id": "0" * 16}),
                ("fetch", {"id": "../a"}),
                ("search", {"query": "a", "k": 0}),
            ):
                assert (await client.call_tool(name, arguments)).is_error

    asyncio.run(converse())
