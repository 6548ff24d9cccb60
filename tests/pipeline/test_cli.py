import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gramtable
from gramtable.pretrained import models as causal
from gramtable_pipeline.builds.kinds import KINDS
from gramtable_pipeline.java import java_home
from gramtable_pipeline.schemas import NAMES
from tests.support import tiny
from tests.support.files import write_jsonl
from tests.support.naive import NaiveTable, assert_same, passages_of

BIN, JOBS = Path(sys.executable).parent, Path(__file__).parents[2] / "jobs"


def test_inspect(cli, table_folder, naive, model_folder):
    figures = json.loads(cli("inspect", table_folder, "--json").out)
    assert (figures["entries"], figures["vectors"]) == (len(naive.phrases), 1500)
    assert [calibration["model"] for calibration in figures["calibrations"]] == [str(model_folder)]
    assert f"{len(naive.phrases):,}" in cli("inspect", table_folder).out


def test_generate_shows_both_sides(cli, table_folder, table, model, tokenizer):
    def continuation():
        ids = tokenizer("Return the", return_tensors="pt")["input_ids"]
        return tokenizer.decode(model.generate(ids, max_new_tokens=6)[0, ids.shape[1] :], skip_special_tokens=True)

    result = json.loads(cli("generate", table_folder, "Return the", "--max-new-tokens", 6, "--json").out)
    assert result["bare"] == continuation()
    with gramtable.attach(model, table):
        assert result["memory"] == continuation() != result["bare"]
    heading = cli("generate", table_folder, "Hello", "--chat", "--temperature", 0.8).out.split("\n")[0]
    assert heading.split() == ["Without", "the", "memory", "With", "the", "memory"]
    assert "prompt is empty" in cli("generate", table_folder, "", status=1).err


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_copy_is_calibrated_for_another_model(cli, table_copy, tokenizer, texts, tmp_path):
    other = tiny.causal_model("gpt2", hidden_size=48)
    folder = tiny.save(tmp_path / "other", other, tokenizer)
    figures = json.loads(cli("calibrate", table_copy, "--model", folder, "--json").out)
    assert figures["memory_perplexity"] < figures["bare_perplexity"] / 2
    assert len(json.loads(cli("inspect", table_copy, "--json").out)["calibrations"]) == 2
    ids = torch.tensor([tokenizer(texts[0])["input_ids"]])
    bare = other(ids, labels=ids).loss
    with gramtable.open(table_copy) as table, gramtable.attach(other, table, tokenizer=tokenizer):
        assert other(ids, labels=ids).loss < bare - 1


def test_each_stage_but_the_miners_has_a_job():
    scripts = [path.read_text() for path in JOBS.glob("*.py")]
    stages = {stage.name for stages in KINDS.values() for stage in stages if stage.output.schema is not NAMES}
    stages.remove("scorer")  # it is a part of the job that writes
    assert stages == {name for script in scripts for name in re.findall(r'run_job\("(\w+)"\)', script)}
    assert not {path.stem for path in JOBS.glob("*.py")} & sys.stdlib_module_names


@pytest.mark.slowest
def test_spark_submit_runs_some_stages_and_the_command_does_the_rest(texts, tokenizer, model_folder, tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", texts[:15])
    arguments = [
        "--input",
        "corpus.jsonl",
        "--out",
        "table",
        "--set",
        f"model={model_folder}",
        "--set",
        "embed.max_vectors=0",
        "--set",
        "mine.entities=none",
        "--set=recall.vectors=false",
    ]
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_HOME": str(java_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    submit = [BIN / "spark-submit", "--master", "local[2]", JOBS / "mine_phrases.py", *arguments]
    job = subprocess.run(submit, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert job.returncode == 0, job.stdout + job.stderr
    assert not (tmp_path / "table").exists()

    rest = subprocess.run(
        [BIN / "gramtable", "build", *arguments, "--json"], cwd=tmp_path, capture_output=True, text=True
    )
    assert [line.split()[0] for line in rest.stderr.splitlines() if "..." not in line] == [
        *("ingest", "tokenize", "select", "mine", "rank", "passages", "postings", "publish", "write", "scorer"),
        *("calibrate", "report", "total"),
    ]
    assert rest.stderr.count("reused") == 4
    with gramtable.open(tmp_path / "table") as table:
        assert json.loads(rest.stdout)["entries"] == len(table)
        assert_same(table, NaiveTable(passages_of(tokenizer, texts[:15])))


def test_commands_take_a_device_and_a_dtype(cli, table_folder, corpus, tmp_path, monkeypatch):
    loaded, load = [], causal.load_model
    monkeypatch.setattr(causal, "load_model", lambda *given: loaded.append(load(*given)) or loaded[-1])
    for options in ((), ("--dtype", "bfloat16", "--device", "cpu")):
        cli("generate", table_folder, "Return the", "--max-new-tokens", 1, *options)
    assert [str(model.dtype) for model in loaded] == ["torch.float32", "torch.bfloat16"]
    building = "build", "--input", corpus, "--out", tmp_path / "table"
    for command in (("generate", table_folder, "The"), ("calibrate", table_folder), building):
        for device in ("gpu", "cuda:99", "meta"):
            assert f"The device '{device}' can't be used" in cli(*command, "--device", device, status=1).err
    assert not (tmp_path / "table").exists()


def test_a_chats_reply_is_on_its_own_line(cli, table_folder):
    lines = cli("generate", table_folder, "Why?", "--chat", "--max-new-tokens", 4).out.splitlines()
    assert lines[2].split() == ["Why?", "Why?"]
    assert lines[3].strip()
