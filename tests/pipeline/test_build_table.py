"""`build_table`, on a session that belongs to its caller."""

import json
import os
import subprocess
import sys

import pandas as pd
import pyspark
import pytest
from pyspark.sql import functions as F

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline import build_table
from gramtable_pipeline.builds import runner
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.records.columns import records_in
from gramtable_pipeline.sources.records.fields import FieldReader
from gramtable_pipeline.spark import executors
from gramtable_pipeline.writing import work
from tests.support.files import table_contents, write_jsonl
from tests.support.jvm import QUICK_JVM


@pytest.fixture
def settings(model_folder):
    least = {"embed.max_vectors": 0, "ingest.held_out": 0, "mine": {"entities": "none", "max_order": 4}}
    return {"model": model_folder, "recall.enabled": False, **least}


def files_of(table):
    return {name: content for name, content in table_contents(table).items() if name != "manifest"}


def state_of(spark):
    context = spark.sparkContext
    return sorted(spark.sql("SET").collect()), dict(context.environment), context.getJobTags(), cached_rdds(spark)


def cached_rdds(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


@pytest.fixture
def odd_session(spark):
    """With settings that are its owner's business, and a cached frame."""
    odd = {
        "spark.sql.adaptive.enabled": True,
        "spark.sql.ansi.enabled": False,
        "spark.sql.execution.arrow.maxRecordsPerBatch": 7,
        "spark.sql.execution.arrow.useLargeVarTypes": True,
        "spark.sql.execution.pyspark.binaryAsBytes": False,
        "spark.sql.files.ignoreCorruptFiles": True,
    }
    for name, value in odd.items():
        spark.conf.set(name, value)
    (own := spark.range(5).cache()).count()
    yield spark
    own.unpersist()
    for name in odd:
        spark.conf.unset(name)


@pytest.mark.long
def test_a_dataframe_gives_the_table_of_its_file_and_the_session_is_left_as_it_was(
    request, spark, texts, settings, tmp_path, capsys
):
    settings |= {"mine.entities": "fast"}
    build_table([write_jsonl(tmp_path / "corpus.jsonl", texts[:40])], tmp_path / "file", settings=settings)
    before = state_of(request.getfixturevalue("odd_session"))
    frame = spark.createDataFrame([(text, [1.5]) for text in texts[:40]], "text string, `a.b` array<double>")
    summary = build_table(frame, tmp_path / "frame", settings=settings)
    assert state_of(spark) == before
    assert files_of(tmp_path / "frame") == files_of(tmp_path / "file")
    assert json.loads(json.dumps(summary))["entries"] == read_manifest(tmp_path / "file").entries

    capsys.readouterr()
    assert build_table(frame.repartition(3), tmp_path / "frame", settings=settings) == summary
    assert capsys.readouterr().err.count("reused") == 7
    assert build_table(frame.limit(30), tmp_path / "frame", settings=settings)["counts"]["select"]["documents"] == 30


@pytest.mark.long
def test_a_dataframes_rows_are_read_as_records_are(spark, settings, tmp_path):
    key = "AKIA" + "Q7" * 8
    rows = [("7", "Tides", f"The tide at Ashby turns. Its key is {key}."), (None, None, "Barnaby gauges the tide.")]
    rows += [("9", "Gone", "Zebras graze."), ("10", "Empty", " ")]
    frame = spark.createDataFrame(rows, "id string, title string, `my.notes` string")
    settings |= {"recall.enabled": True, "ingest.text_field": "my.notes", "ingest.exclude_ids": [9]}
    (tmp_path / "a.txt").write_text("Ely.")
    counts = build_table([frame, tmp_path / "a.txt"], tmp_path / "t", None, settings)["counts"]
    assert counts["ingest"].items() >= {"documents": 3, "empty": 1, "excluded by ID": 1, "keys redacted": 1}.items()
    with gramtable.open(tmp_path / "t") as table:
        named, unnamed = (table.search(word, 1)[0] for word in ("Ashby", "Barnaby"))
    assert (named.source, named.document, named.title, key in named.text) == ("DataFrame", "7", "Tides", False)
    assert len(unnamed.document) == 16


def test_conversations_that_spark_has_taken_for_maps(spark):
    frame = spark.createDataFrame([{"messages": [{"role": "user", "content": "When?"}]}])
    (record,) = records_in(frame.toArrow().to_batches(), FieldReader("rows", IngestConfig()), IngestConfig())
    assert "When?" in record.text


@pytest.mark.long
def test_a_program_with_no_session_is_left_with_none_and_one_with_a_context_keeps_it(tmp_path):
    program = """
from pathlib import Path
from pyspark import SparkContext
from gramtable_pipeline.spark.session import is_embedded, start_session, stopping_new_session
with stopping_new_session():
    assert is_embedded(start_session(Path("spark.log")))
assert SparkContext._active_spark_context is None
context = SparkContext(appName="mine")
assert not context.getConf().contains("spark.sql.shuffle.partitions")
with stopping_new_session():
    assert not is_embedded(start_session(Path("spark.log")))
print(context.range(3).count())
"""
    environment = os.environ | {"JAVA_TOOL_OPTIONS": QUICK_JVM, "SPARK_LOCAL_IP": "127.0.0.1"}
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.stdout == "3\n", ran.stderr


@pytest.mark.long
def test_a_path_with_a_colon_and_brackets(spark, texts, settings, tmp_path, monkeypatch):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [*texts[:20], ""])
    build_table(corpus, tmp_path / "plain", settings=settings)
    monkeypatch.setattr(runner, "_CHECKSUMMED_ON_DRIVER", 0)
    monkeypatch.setattr(work, "describe_file", None)  # so the executors checksum the input
    build_table(corpus, tmp_path / "12:30 [new]" / "table", settings=settings)
    assert table_contents(tmp_path / "12:30 [new]" / "table") == table_contents(tmp_path / "plain")


def test_bad_arguments_are_refused_and_leave_nothing(spark, corpus, settings, tmp_path):
    frame, before = spark.createDataFrame([(1, "a")], "number int, text string"), cached_rdds(spark)
    for source, config, given, message in (
        (pd.DataFrame({"text": ["a"]}), None, {}, "not a pandas.DataFrame"),
        ([], None, {}, "needs a DataFrame or at least one path"),
        (spark.readStream.format("rate").load(), None, {}, "streaming"),
        (frame.toDF("text", "Text"), None, {}, "two columns named 'text'"),
        (frame.select("number"), None, {}, "ingest.text_field"),
        (frame.select(F.raise_error("no such rows").cast("string").alias("text")), None, {}, "no such rows"),
        (corpus, None, {"mine.max_ordr": 3}, "Did you mean 'mine.max_order'"),
        (corpus, {"mine.max_order": 3}, {}, "config is the path of a TOML file"),
    ):
        with pytest.raises(gramtable.Error, match=message):
            build_table(source, tmp_path / "table", config, settings | given)
        assert not (tmp_path / "table").exists()
    assert cached_rdds(spark) == before


def test_an_old_spark_a_wrong_java_and_connect_are_refused_first(spark, corpus, settings, tmp_path, monkeypatch):
    def refusal():
        with pytest.raises(gramtable.Error) as raised:
            build_table(corpus, tmp_path / "table", settings=settings)
        assert not list(tmp_path.iterdir())
        return str(raised.value)

    monkeypatch.setattr(pyspark, "__version__", "3.4.4")
    assert "needs Spark 3.5 or newer, and this is Spark 3.4.4" in refusal()
    system = spark._jvm.System
    java = system.setProperty("java.specification.version", "25")
    try:
        monkeypatch.setattr(pyspark, "__version__", "4.1.0")
        assert "Spark 4.1.0 needs Java 17 or 21, and it was started on Java 25" in refusal()
    finally:
        system.setProperty("java.specification.version", java)
    monkeypatch.setenv("SPARK_REMOTE", "local")
    assert "Spark Connect" in refusal()


def test_executors_are_checked(spark, corpus, tmp_path, monkeypatch):
    assert executors.check_executors(spark, [corpus]) == set()
    with pytest.raises(gramtable.Error, match=r"can't read .*absent: No such file.*Every machine needs it"):
        executors.check_executors(spark, [corpus, tmp_path / "absent"])
    (tmp_path / "only_here.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(executors, "_PACKAGES", ("numpy", "only_here"))
    with pytest.raises(gramtable.Error, match=f"lacks only_here in its Python, {sys.executable}"):
        executors.check_executors(spark, [corpus])
