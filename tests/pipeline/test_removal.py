"""What must not get into a table, and getting a document out of one."""

import errno
import json
import os
import stat
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest
import xxhash
import zstandard

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.stages import write
from gramtable_pipeline.writing.access import User, open_to
from gramtable_schemas.errors import Error

SETTINGS = ("embed.max_vectors=200", "recall.enabled=true", "mine.entities=fast", "ingest.held_out=12")
SECRET = "Zqxv Jwkq"
KEY = "ghp_" + "Zq7xVj" * 6
ZSTD = b"\x28\xb5\x2f\xfd"


def contents(path):
    """Yields a file's bytes, and all that is compressed in it."""
    yield (data := path.read_bytes())
    if path.suffix == ".parquet":
        for column in pq.read_table(path).columns:
            yield b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in column.to_pylist())
    for frame in data.split(ZSTD)[1:]:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(ZSTD + frame)


def holders(folder, text, tokenizer):
    """Names the outputs in a folder that hold a text, as characters or as tokens of any width."""
    ids = np.array(tokenizer(text, add_special_tokens=False)["input_ids"][2:7])
    forms = [text.encode(), *(ids.astype(width).tobytes() for width in ("<u2", ">u2", "<i4"))]
    files = (path for path in folder.rglob("*") if path.is_file())
    found = (path for path in files if any(form in data for data in contents(path) for form in forms))
    return {path.relative_to(folder).as_posix() for path in found}


@pytest.mark.long
def test_after_a_rebuild_no_byte_holds_a_removed_document_or_a_key(build, cli, texts, tokenizer, tmp_path, capsys):
    def by_hash(text):
        return xxhash.xxh3_128_digest(text.encode())

    held = min((f"Only {SECRET} knows how the tide turned on day {day}." for day in range(999)), key=by_hash)
    counted = max((f"So {SECRET} rules. Ask {SECRET} why, {n} times. " * 3 for n in range(999)), key=by_hash)
    records = [{"id": "held", "title": SECRET, "text": held}, {"id": 7, "text": counted}]
    records += [{"text": f"{text}\nexport API_KEY={KEY}"} for text in texts[:2]] + [
        {"text": text} for text in texts[2:150]
    ]
    corpus, out = tmp_path / "corpus.jsonl", tmp_path / "built"
    corpus.write_text("".join(json.dumps(record) + "\n" for record in records))

    table = build(corpus, out / "table", *SETTINGS)
    before = " ".join(holders(out, SECRET, tokenizer))
    assert all(
        part in before
        for part in (
            "/held-out.zst",
            "/held-out.json",
            "report.html",
            "/phrases-",
            "/passages-",
            "/ingest-",
            "/tokenize-",
            "/mine-",
            "/rank-",
        )
    )
    assert holders(out, KEY, tokenizer) == set()
    assert read_manifest(table).counts["ingest"]["keys redacted"] == 2

    capsys.readouterr()
    build(corpus, table, *SETTINGS, "ingest.exclude_ids=[held, 7, mistyped]", f"ingest.redact=({SECRET}!)")
    assert "no document has these IDs of ingest.exclude_ids: mistyped\n" in capsys.readouterr().err
    assert holders(out, SECRET, tokenizer) == set()
    assert "2 excluded by ID" in cli("inspect", table).out
    with gramtable.open(table) as opened:
        assert all(SECRET not in hit.text for hit in opened.search(SECRET))


@pytest.mark.long
def test_a_checkout_builds_and_what_tasks_notice_reaches_the_user(build, tmp_path, texts, capsys):
    files = {
        ".gitignore": "dist/",
        "dist/a.js": "a()",
        "package.json": "{}",
        "a.html": f"<p>{texts[0]}",
        "b.md": texts[1],
    }
    files |= {f"old/{number}.txt": "Привет, башня круглая." for number in range(11)}
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(text.encode("cp1251"))
    counts = read_manifest(build(tmp_path / "in", tmp_path / "table")).counts["ingest"]
    assert {name: count for name, count in counts.items() if name != "bytes" and count} == {
        "documents": 13,
        "files of settings or data": 1,
        "files read as Windows-1251": 11,
        "ignored files and folders": 1,
    }
    said = capsys.readouterr().err
    assert said.count("was read as Windows-1251. If that is wrong, set ingest.encoding") == 10
    [listing] = tmp_path.glob("table.work/warnings-*/*.json")
    assert len(listing.read_text().splitlines()) == 12


@pytest.mark.long
def test_a_redacted_file_name_is_in_no_output(build, cli, texts, tokenizer, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    (corpus / "Zqxv Jwkq.md").write_text(texts[0])
    (corpus / "Zqxv Jwkq.pdf").write_text("")
    (corpus / "Zqxv Jwkq 2.md").write_text(texts[1])
    settings = ("recall.enabled=true", f"ingest.redact=({SECRET})", f"ingest.exclude_ids={SECRET} 2.md")
    table = build(corpus, tmp_path / "built/table", *settings)
    assert SECRET not in cli("search", table, texts[0][:200], "--by", "words", "--json").out
    assert {path.rpartition("/")[2] for path in holders(table.parent, SECRET, tokenizer)} <= {"spark.log"}


@pytest.mark.long
def test_a_file_that_no_task_wrote_does_not_get_into_the_table(build, corpus, tmp_path, monkeypatch):
    def planting(context, folder):
        (folder / "planted.calibration").write_text("")
        return write_generation(context, folder)

    write_generation = write.write_generation
    monkeypatch.setattr(write, "write_generation", planting)
    assert not list(build(corpus, tmp_path / "table").rglob("planted*"))


def test_a_folder_is_opened_to_the_executors_users_alone(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "Not supported")

    tmp_path.chmod(0o755)
    for user in (User(65534, (65534,)), User(65534, (tmp_path.stat().st_gid,))):
        with suppress(Error), open_to(tmp_path, [user]):  # the first needs a file system that has such lists
            assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o775
        assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
        monkeypatch.setattr(os, "setxattr", refuse, raising=False)
    with pytest.raises(Error, match="chgrp"), open_to(tmp_path, [User(65534, (65534,))]):
        pass
