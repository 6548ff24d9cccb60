import openai
import psutil
import pytest

from tests.support.serving import WHEN, check_endpoint, served

pytestmark = pytest.mark.engines


def addresses_on(port):
    listening = (each.laddr for each in psutil.net_connections("tcp") if each.status == "LISTEN")
    return {address.ip for address in listening if address.port == port}


@pytest.mark.parametrize("engine", ["llama.cpp", "transformers"])
def test_each_field_works_or_is_refused_by_name(stored_folder, tiny_gguf, tmp_path, engine):
    model = ("--model", tiny_gguf) if engine == "llama.cpp" else ("--engine", engine)
    exact = ("--type_k", 0, "--type_v", 0) * (engine == "llama.cpp")  # a random model's near ties need float32
    with served(tmp_path / "log", stored_folder / "passage-table", *model, engine_options=exact) as client:
        assert addresses_on(client.base_url.port) == {"127.0.0.1"}
        check_endpoint(client)
    assert addresses_on(client.base_url.port) == set()
    assert "warning" not in (tmp_path / "log").read_text()


def test_the_strength_the_name_and_the_engines_own_options_arrive(stored_folder, tiny_gguf, tmp_path):
    arguments = stored_folder / "passage-table", "--model", tiny_gguf, "--strength", 0, "--name", "mine"
    with served(tmp_path / "log", *arguments, engine_options=("--n_ctx", 256)) as client:
        assert [model.id for model in client.models.list()] == ["mine"]
        assert "1874" not in client.completions.create(model="mine", prompt=f"Q: {WHEN}\nA:").choices[0].text
        with pytest.raises(openai.BadRequestError, match="context of 256 tokens"):
            client.completions.create(model="mine", prompt="tide " * 300)


def test_mistakes_are_explained(cli, table_folder, tiny_gguf, tmp_path):
    (junk := tmp_path / "junk.gguf").write_text("not a model")
    for options, message in (
        (("--model", tmp_path / "none.gguf"), "is no file"),
        (("--model", junk), "Can't load the GGUF"),
        (("--model", tiny_gguf, "--dtype", "float16"), "its own precision"),
        (("--model", tiny_gguf, "--methods", "ngm"), "no hidden states"),
        (("--model", tiny_gguf, "--device", "cuda"), "for the CPU alone"),
        (("--model", tiny_gguf, "--", "--api_key", "key"), "no option --api_key"),
    ):
        assert message in cli("serve", table_folder, "--port", 0, *options, status=1).err
