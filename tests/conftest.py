import shutil
import sysconfig
from pathlib import Path

import pytest
import xxhash
from transformers import AutoModelForCausalLM

import gramtable
from gramtable_pipeline.builds.build import run_build
from gramtable_pipeline.cli.main import main
from gramtable_pipeline.config import load_config
from gramtable_pipeline.spark.session import start_session
from gramtable_pipeline.store import shards
from scripts.demo_corpus import docstrings
from tests.support import tiny
from tests.support.files import write_jsonl
from tests.support.naive import NaiveTable, passages_of


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = start_session(tmp_path_factory.mktemp("spark") / "spark.log")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def texts():
    """Real text: the docstrings of Python's email package."""
    return list(dict.fromkeys(docstrings(Path(sysconfig.get_path("stdlib")) / "email")))


@pytest.fixture(scope="session")
def tokenizer(texts):
    return tiny.tokenizer(texts)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, tokenizer):
    return tiny.save(tmp_path_factory.mktemp("model"), tiny.causal_model(), tokenizer)


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory, tokenizer):
    return tiny.save(tmp_path_factory.mktemp("encoder"), tiny.encoder(), tokenizer)


@pytest.fixture
def model(model_folder):
    return AutoModelForCausalLM.from_pretrained(model_folder)


@pytest.fixture(scope="session")
def build(spark, model_folder, encoder_folder):
    """Builds with the tiny models, in small shards, and with no vectors or calibration unless the settings ask."""

    def run(inputs, out, *settings, last_stage=None):
        inputs = [str(path) for path in (inputs if isinstance(inputs, list) else [inputs])]
        defaults = [
            f"model={model_folder}",
            f"embed.encoder={encoder_folder}",
            "embed.max_vectors=0",
            "ingest.held_out=0",
            "mine.entities=none",
        ]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shards, "_LEAST_PHRASES", 4096)
            patch.setattr(shards, "_LEAST_ROW_BYTES", 1 << 15)
            run_build(load_config(None, [*defaults, f"input={inputs}", f"out={out}", *settings]), last_stage)
        return out

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, texts):
    return write_jsonl(tmp_path_factory.mktemp("corpus") / "docstrings.jsonl", texts)


@pytest.fixture(scope="session")
def table_folder(build, corpus, tmp_path_factory):
    """A table with every part, calibrated for `model`."""
    return build(corpus, tmp_path_factory.mktemp("tables") / "full", "embed.max_vectors=1500", "ingest.held_out=36")


@pytest.fixture
def table(table_folder):
    with gramtable.open(table_folder) as opened:
        yield opened


@pytest.fixture
def table_copy(table_folder, tmp_path):
    return shutil.copytree(table_folder, tmp_path / "copy")


@pytest.fixture(scope="session")
def naive(table_folder, tokenizer, texts):
    """What `table` should hold."""
    counted = sorted(texts, key=lambda text: xxhash.xxh3_128_digest(text.encode()))[36:]
    return NaiveTable(passages_of(tokenizer, counted))


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def mamba_folders(tmp_path_factory, tokenizer):
    names = ("mamba", "mamba2")
    return {name: tiny.save(tmp_path_factory.mktemp(name), tiny.causal_model(name), tokenizer) for name in names}


@pytest.fixture(scope="session")
def state_tables(build, mamba_folders, texts, tmp_path_factory):
    """By architecture. They share a work folder, and so every stage but the model's."""
    folder = tmp_path_factory.mktemp("states")
    corpus = write_jsonl(folder / "corpus.jsonl", texts[:10])
    settings = ("kind=states", "states.chunk_tokens=70", "ingest.held_out=2", f"work={folder / 'work'}")
    return {name: build(corpus, folder / name, f"model={model}", *settings) for name, model in mamba_folders.items()}
