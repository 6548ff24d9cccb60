import gzip
import json
import subprocess
import sys

import pytest

from tests.support.files import write_jsonl
from tests.support.reading import record_id

GOOD, BAD = '{"text": "Sound."}\n', "oops\n"


def texts(printed):
    return [json.loads(line)["text"] for line in printed.out.splitlines()]


def test_documents_are_json_lines_that_cannot_drive_a_terminal(cli, tmp_path):
    text = "Héllo\x1b[2J\x9b\u2028\u202e\U000e0041."
    printed = cli("preview", write_jsonl(tmp_path / "a.jsonl", [text, "Second."]), "--limit", 1)
    assert json.loads(printed.out) == {"id": record_id("a.jsonl", text), "title": "", "text": text}
    assert printed.out.strip().isprintable()


def test_a_url_and_a_page_are_shown_where_there_are_any(cli, saved_as):
    record = {"id": "1", "title": "T", "url": "https://coast.example/", "page": 0, "text": "Words."}
    assert json.loads(cli("preview", saved_as({"a.jsonl": json.dumps(record)})).out) == record


def test_folders_globs_and_several_sources(cli, tmp_path):
    for name in ("b.txt", "a.txt", "deep/c.md", ".hidden/d.txt", ".e.txt.part"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "image.png").write_bytes(bytes(100))
    printed = cli("preview", tmp_path)
    assert texts(printed) == ["a.txt", "b.txt", "deep/c.md"]
    assert "3 documents, 1 files that are not text" in printed.err
    assert texts(cli("preview", tmp_path / "**/*.md", tmp_path / "*.txt")) == ["deep/c.md", "a.txt", "b.txt"]
    assert "does not exist" in cli("preview", tmp_path / "*.csv", status=1).err


def test_a_few_malformed_records_are_set_aside(cli, tmp_path):
    (tmp_path / "a.jsonl").write_text(GOOD * 19 + BAD)
    printed = cli("preview", tmp_path)
    assert len(texts(printed)) == 19
    assert "a.jsonl, line 20: it is not valid JSON" in printed.err
    assert "ingest.max_malformed" in cli("preview", tmp_path, "--set", "ingest.max_malformed=0", status=1).err


def test_a_bad_file_cannot_hide_in_a_large_source(cli, tmp_path):
    (tmp_path / "good.jsonl").write_text(GOOD * 500)
    (tmp_path / "bad.jsonl").write_text(GOOD + BAD * 2)
    assert f"2 of 3 records in {tmp_path / 'bad.jsonl'}" in cli("preview", tmp_path, status=1).err
    assert len(texts(cli("preview", tmp_path, "--set", "ingest.max_malformed=0.7"))) == 501


def test_a_file_in_the_wrong_format_is_refused_by_its_start(cli, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"left": "Words in a row."}\n' * 5000)
    said = cli("preview", tmp_path, status=1).err
    assert "1,000 of 1,000 records in the start of" in said
    assert "'left'" in said


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", ""), ("a.json", "[]"), ("a.csv", "id,text\n"), ("a.csv", "")]
)
def test_a_source_with_no_text_is_refused(cli, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "is empty of text" in cli("preview", tmp_path / name, status=1).err


def test_a_cut_file_is_named(cli, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(GOOD.encode() * 100)[:-9])
    assert "a.jsonl.gz is cut short" in cli("preview", tmp_path, status=1).err


def test_only_columnar_formats_need_the_build_extra(tmp_path):
    for name, content in {"a.jsonl": GOOD, "b.csv": "text\nRow.\n", "c.txt": "Prose.", "d.parquet": "PAR1"}.items():
        (tmp_path / name).write_text(content)
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['pyarrow', 'datasets', 'pyspark', 'torch']));"
        "from gramtable_pipeline.cli.main import main; sys.exit(main())"
    )
    run = subprocess.run([sys.executable, "-c", program, "preview", tmp_path], capture_output=True, text=True)
    assert len(run.stdout.splitlines()) == 3
    assert "[build]" in run.stderr
    assert "Traceback" not in run.stderr
