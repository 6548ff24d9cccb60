import socket

import psutil
import pytest

from tests.support.serving import ANSWERS, ask, check_endpoint, served

pytestmark = pytest.mark.engines
WHEN = next(iter(ANSWERS))


def addresses_on(port):
    listening = (each.laddr for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    return {address.ip for address in listening if address.port == port}


@pytest.mark.parametrize("options", [(), ("--methods", "continuations,recall,back_off,drafting")], ids=len)
@pytest.mark.parametrize("engine", ["llama.cpp", "transformers"])
def test_concurrent_chats_and_streams_answer_from_the_table(
    stored_folder, model_folder, tiny_gguf, tmp_path, engine, options
):
    model = ("--model", tiny_gguf) if engine == "llama.cpp" else ("--engine", engine)
    with served(tmp_path / "log", stored_folder / "passage-table", *model, *options) as client:
        assert addresses_on(client.base_url.port) == {"127.0.0.1"}
        check_endpoint(client, str(model_folder))
    assert addresses_on(client.base_url.port) == set()
    assert "not calibrated" not in (tmp_path / "log").read_text()


def test_the_strength_and_the_engines_own_options_arrive(stored_folder, tiny_gguf, tmp_path):
    arguments = stored_folder / "passage-table", "--model", tiny_gguf, "--strength", 0
    with served(tmp_path / "log", *arguments, engine_options=("--model_alias", "mine")) as client:
        assert [model.id for model in client.models.list()] == ["mine"]
        assert "1874" not in ask(client, "mine", WHEN)


def test_mistakes_are_explained(cli, table_folder, tiny_gguf, tmp_path):
    (junk := tmp_path / "junk.gguf").write_text("not a model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "Give another --host or --port"
            in cli("serve", table_folder, "--port", taken.getsockname()[1], status=1).err
        )
    for options, message in (
        (("--model", tmp_path / "none.gguf"), "is no file"),
        (("--model", junk), "Can't load the GGUF"),
        (("--model", tiny_gguf, "--dtype", "float16"), "its own precision"),
        (("--model", tiny_gguf, "--methods", "ngm"), "no hidden states"),
        (("--model", tiny_gguf, "--device", "cuda"), "for the CPU alone"),
        (("--model", tiny_gguf, "--strength", 9), "strength must be"),
        (("--engine", "vllm"), "vLLM is not installed"),
        (("--model", tmp_path), "Can't load the model"),
        (("--methods", "recall"), "has no passages"),
        (("--", "--continuous-batching"), "continuous batching"),
    ):
        assert message in cli("serve", table_folder, "--port", 0, *options, status=1).err
