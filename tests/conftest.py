import json
import shutil

import pytest
import torch
import xxhash
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

import gramtable
from gramtable.output.progress import Activity
from gramtable.pretrained.models import load_model
from gramtable_pipeline.calibration import fitting, views
from gramtable_pipeline.cli.main import main
from gramtable_pipeline.config import CalibrateConfig, load_config
from gramtable_pipeline.writing import shards
from tests.support import stored, tiny
from tests.support.checking import keep_checked_scorer, leave_out_scorer
from tests.support.files import write_jsonl
from tests.support.jvm import QUICK_JVM
from tests.support.naive import NaiveTable, passages_of


def pytest_addoption(parser):
    parser.addoption("--repin", action="store_true", help="record the output of stages that have a new version")
    parser.addoption("--device", default="cuda", help="what the tests of a GPU compare with the CPU")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from gramtable_pipeline.spark.session import start_session  # here, because the tests of a GPU need no Spark

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", QUICK_JVM)
        session = start_session(tmp_path_factory.mktemp("spark") / "spark.log")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def stored_folder(tmp_path_factory):
    return stored.copy_to(tmp_path_factory.mktemp("stored") / "tiny")


@pytest.fixture(scope="session")
def corpus(stored_folder):
    """Real text: the docstrings of Python's email package."""
    return stored_folder / "docstrings.jsonl"


@pytest.fixture(scope="session")
def texts(corpus):
    return [json.loads(line)["text"] for line in corpus.read_text().splitlines()]


@pytest.fixture(scope="session")
def tokenizer(model_folder):
    return PreTrainedTokenizerFast.from_pretrained(model_folder)


@pytest.fixture(scope="session")
def model_folder(stored_folder):
    return stored_folder / "llama"


@pytest.fixture(scope="session")
def encoder_folder(stored_folder):
    return stored_folder / "encoder"


@pytest.fixture(scope="session")
def reranker_folder(tmp_path_factory, tokenizer):
    return tiny.save(tmp_path_factory.mktemp("reranker"), tiny.reranker(), tokenizer)


@pytest.fixture
def tiny_reranker(reranker_folder, monkeypatch):
    """Stands in for the default one."""
    monkeypatch.setattr("gramtable.retrieval.search.RERANKER", str(reranker_folder))


@pytest.fixture
def no_reranker(monkeypatch):
    monkeypatch.setattr("gramtable.retrieval.search.RERANKER", "/none")


@pytest.fixture
def model(model_folder):
    return AutoModelForCausalLM.from_pretrained(model_folder)


@pytest.fixture(scope="session")
def build(spark, model_folder, encoder_folder):
    """Builds with the tiny models, in small shards, and with no vectors, passages or calibration unless asked."""
    from gramtable_pipeline.builds.build import run_build

    def run(inputs, out, *settings, last_stage=None):
        inputs = [str(path) for path in (inputs if isinstance(inputs, list) else [inputs])]
        defaults = [
            f"model={model_folder}",
            f"embed.encoder={encoder_folder}",
            "embed.max_vectors=0",
            "ingest.held_out=0",
            "mine.entities=none",
            "recall.enabled=false",
            "recall.vectors=false",
        ]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shards, "_PIECE_PHRASES", 4096)
            patch.setattr(shards, "_LEAST_ROW_BYTES", 1 << 15)
            run_build(load_config(None, [*defaults, f"input={inputs}", f"out={out}", *settings]), last_stage)
        return out

    return run


@pytest.fixture
def no_scorer(monkeypatch):
    leave_out_scorer(monkeypatch)


@pytest.fixture(scope="session")
def table_folder(stored_folder):
    """A table of `corpus` with every part, calibrated for `model`."""
    return stored_folder / "phrase-table"


@pytest.fixture(scope="session")
def folder_with_projection(table_folder, model_folder, tmp_path_factory):
    """A random model gains nothing from vectors, so calibration has to be made to keep them."""
    folder = shutil.copytree(table_folder, tmp_path_factory.mktemp("attach") / "table")
    with pytest.MonkeyPatch.context() as patch, gramtable.open(folder) as table:
        patch.setattr(views, "_STRENGTHS", (2.0,))
        keep_checked_scorer(patch)
        fitting.calibrate(
            load_model(str(model_folder), "cpu"), table.reader, CalibrateConfig(exit_layer=0), Activity("calibrate")
        )
    return folder


@pytest.fixture
def ids(tokenizer, texts):
    return torch.tensor([tokenizer(text)["input_ids"][:24] for text in texts[:3]])


@pytest.fixture
def table(table_folder):
    with gramtable.open(table_folder) as opened:
        yield opened


@pytest.fixture
def table_copy(table_folder, tmp_path):
    return shutil.copytree(table_folder, tmp_path / "copy")


@pytest.fixture(scope="session")
def naive(tokenizer, texts):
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
def mamba_folders(stored_folder):
    return {name: stored_folder / name for name in ("mamba", "mamba2")}


@pytest.fixture(scope="session")
def state_tables(stored_folder, mamba_folders, texts):
    """Tables of states by architecture, with their corpus beside them."""
    (folder := stored_folder / "states").mkdir()
    write_jsonl(folder / "corpus.jsonl", texts[:10])
    return {name: shutil.copytree(stored_folder / f"{name}-table", folder / name) for name in mamba_folders}
