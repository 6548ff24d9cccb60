import json
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramtable_pipeline.builds.runner import _source_key, _with_checksums
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.source import documents_in, find_source
from gramtable_schemas.errors import Error
from tests.support.documents import zipped
from tests.support.reading import documents_of, notices_of, record_id, records_of, texts_of

LONG = "Some words.\n" * 12_000
PAPER = r"\documentclass{article}\begin{document}Tides rise.\end{document}"


def lines(*records):
    return "".join(json.dumps({"text": each} if isinstance(each, str) else each) + "\n" for each in records)


def ids_of(source, **settings):
    return [document.id for document in documents_of(source, **settings)]


def refusal_of(source, *entries):
    with pytest.raises(Error, match="gramtable preview") as refusal:
        list(documents_in([str(source)], IngestConfig(exclude_ids=entries)))
    return str(refusal.value)


def test_a_files_id_is_its_path_below_the_input(saved_as, monkeypatch):
    members = {"dir/x.md": "Three.", "p/main.tex": PAPER}
    folder = saved_as({"a.md": "One.", "sub/a.md": "Two.", "sub/a.zip": zipped(members), "sub/q/main.tex": PAPER})
    below = ["a.md", "a.zip/p/main.tex", "a.zip/dir/x.md", "q/main.tex"]
    assert ids_of(folder) == ["a.md", *(f"sub/{path}" for path in below)]
    assert ids_of(folder / "sub") == below
    assert ids_of(folder / "s*/a.md") == ["sub/a.md"]
    assert ids_of(folder / "sub/*.md") == ids_of(folder / "sub/a.md") == ["a.md"]
    monkeypatch.chdir(folder / "sub")
    assert ids_of(".") == ids_of("../sub/") == ids_of("*") == below


def test_pieces_are_numbered(saved_as, tmp_path):
    saved_as({"sub/a.md": LONG})
    pieces = [(document.id, document.piece) for document in documents_of(tmp_path)]
    assert pieces[:3] == [("sub/a.md", 0), ("sub/a.md#2", 1), ("sub/a.md#3", 2)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_a_records_id_survives_edits_elsewhere(tmp_path, name):
    (path := tmp_path / "sub" / name).parent.mkdir()
    for texts in (["Two words."], ["New words.", "Two words."]):
        if name == "a.parquet":
            pq.write_table(pa.table({"text": texts}), path)
        else:
            path.write_text(
                {"a.jsonl": lines(*texts), "a.json": json.dumps(texts)}.get(name, "\n".join(["text", *texts]))
            )
        assert ids_of(tmp_path) == [record_id(f"sub/{name}", text) for text in texts]
        assert texts_of(tmp_path, exclude_ids=(record_id(f"sub/{name}", "Two words."),)) == texts[:-1]


def test_moving_a_file_within_the_input_changes_the_key_and_moving_the_input_does_not(saved_as):
    folder = saved_as(dict.fromkeys(["one/x/a.md", "two/x/a.md", "three/y/a.md"], "Words."))
    build = SimpleNamespace(work=SimpleNamespace(content_checksums=lambda files, _: ["same"]))
    sources = (find_source(str(folder / name), IngestConfig()) for name in ("one", "two", "three"))
    keys = [_source_key(_with_checksums(source, build)) for source in sources]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("entry", ["sub/a.md", "sub/a.md#2", "sub/a.md#999", "a.md#2"])
@pytest.mark.parametrize("text", [LONG, "It has shrunk."], ids=["long", "short"])
def test_a_file_is_excluded_whole(saved_as, entry, text):
    assert ids_of(saved_as({"sub/a.md": text, "b.md": "Kept."}), exclude_ids=(entry,)) == ["b.md"]


def test_every_entry_that_matches_is_known_to_have(saved_as):
    [skipped] = records_of(saved_as({"a.md": "Words."}), exclude_ids=("a.md#2", "a.md", "b.md"))
    assert skipped.ids == ("a.md", "a.md#2")


def test_a_files_id_excludes_its_records_that_have_none_of_their_own(saved_as):
    path = saved_as({"a.jsonl": lines("Gone.", {"id": "own", "text": "Kept."})})
    assert ids_of(path, exclude_ids=("a.jsonl",)) == ["own"]


def test_a_bare_name_excludes_at_any_depth_and_says_so(saved_as):
    folder = saved_as({"README.md": "Top.", "sub/README.md": LONG, "a.zip": zipped({"README.md": "Packed."})})
    assert ids_of(folder, exclude_ids=("README.md",)) == []
    packed, deep = (notice.warning for notice in notices_of(folder, exclude_ids=("README.md",)) if notice.warning)
    assert "matches a.zip/README.md," in packed
    assert "matches sub/README.md," in deep
    assert "ingest.exclude=/README.md" in deep
    assert texts_of(folder, exclude_ids=("sub/README.md",)) == ["Top.", "Packed."]
    assert not notices_of(folder, exclude_ids=("sub/README.md",))


def test_a_paper_is_excluded_by_its_folder_or_its_archive_and_its_name(saved_as):
    folder = saved_as({"all/p/main.tex": PAPER, "all/a.zip": zipped({"x/main.tex": PAPER}), "all/q/main.tex": PAPER})
    assert ids_of(folder, exclude_ids=("p/main.tex", "a.zip/x/main.tex")) == ["all/q/main.tex"]
    assert ids_of(folder / "all/p/main.tex", exclude_ids=("p/main.tex",)) == []


def test_positions_are_refused_all_at_once_with_the_ids_of_the_records_now_there(saved_as):
    folder = saved_as({"a.jsonl": lines("One.", "Two."), "sub/b.zip": zipped({"b.csv": "text\nThree.\n"})})
    said = refusal_of(folder, "a.jsonl#2", "a.jsonl#9", "b.csv#1", "other.jsonl#1")
    assert f"a.jsonl#2 is now {record_id('a.jsonl', 'Two.')}" in said
    assert "a.jsonl#9 is now no record" in said
    assert f"b.csv#1 is now {record_id('sub/b.zip/b.csv', 'Three.')}" in said
    assert "other" not in said


def test_a_position_past_the_end_is_refused_before_any_record_is_shown(cli, saved_as):
    folder = saved_as({"a.jsonl": lines("It may have moved up."), "b.md": "Words."})
    printed = cli("preview", folder, "--limit", 1, "--set", "ingest.exclude_ids=a.jsonl#7", status=1)
    assert not printed.out
    assert "a.jsonl#7 is now no record" in printed.err


def test_a_position_in_a_part_of_a_large_file(saved_as, monkeypatch):
    monkeypatch.setattr(limits, "PART_BYTES", 1)
    path, entry = saved_as({"a.jsonl": lines("One.", "Two.")}), f"a.jsonl@{len(lines('One.'))}#1"
    assert ids_of(path) == [record_id("a.jsonl", text) for text in ("One.", "Two.")]
    assert f"{entry} is now {record_id('a.jsonl', 'Two.')}" in refusal_of(path, entry)


def test_a_hash_of_digits_is_no_position(saved_as):
    text = next(text for text in map("Day {}.".format, range(9999)) if record_id("", text)[1:].isdecimal())
    path = saved_as({"a.jsonl": lines(text, "Kept.")})
    assert texts_of(path, exclude_ids=(record_id("a.jsonl", text),)) == ["Kept."]


def test_own_ids_match_exactly(saved_as):
    path = saved_as({"a.jsonl": lines(*({"id": own, "text": "Words."} for own in ("x", "x#2", "a.jsonl#1")))})
    assert ids_of(path, exclude_ids=("x",)) == ["x#2", "a.jsonl#1"]
    assert "doesn't match x#2" in notices_of(path, exclude_ids=("x",))[0].warning
    assert ids_of(path, exclude_ids=("x#2", "a.jsonl#1")) == ["x"]


def test_adding_a_redaction_brings_nothing_back(saved_as):
    text = "Ask ann@coast.example for ghp_" + "Zq7xVj" * 6
    folder = saved_as({"a.jsonl": lines(text, {"id": "bo@coast.example", "text": "Own."}), "cy@coast.example": "File."})
    assert ids_of(folder)[0] == record_id("a.jsonl", f"Ask ann@coast.example for {GAP}")
    for before in ("none", "keys", "emails"):
        assert ids_of(folder, redact=("emails", "(Ask)"), exclude_ids=tuple(ids_of(folder, redact=(before,)))) == []


def test_a_redaction_leaves_the_hash_in_an_id_whole(saved_as):
    assert ids_of(saved_as({"a1.jsonl": lines("Words.")}), redact=("[0-9]",)) == [record_id(f"a{GAP}.jsonl", "Words.")]


def test_an_address_that_serves_as_an_id_loses_its_secrets_and_still_excludes(tmp_path):
    address = "https://bob:hunter@example.org/p?token=abc"
    (path := tmp_path / "pages.jsonl").write_text(json.dumps({"url": address, "text": "The tide turns."}))
    (document,) = documents_in([str(path)], IngestConfig())
    assert document.url == "https://\ufffc@example.org/p?token=\ufffc"
    assert document.id == record_id(document.url, document.text)
    for entry in (address, document.url, document.id):
        with pytest.raises(Error, match="1 excluded by ID"):
            list(documents_in([str(path)], IngestConfig(exclude_ids=(entry,))))


def test_ids_that_redaction_makes_alike_are_told_apart_and_each_excludes_its_own(saved_as):
    people = ("ann@coast.example", "bo@coast.example")
    records = lines(*({"id": own, "text": f"Record {number}."} for number, own in enumerate(people)))
    folder = saved_as({"a.jsonl": records, f"{people[0]} notes.md": LONG, f"{people[1]} notes.md": "Short."})
    ids = ids_of(folder, redact=("emails",))
    assert len(set(ids)) == len(ids)
    assert "coast" not in " ".join(ids)
    pieces = ids[2:-1]
    for entry, gone in [(ids[0], ids[:1]), (ids[-1], ids[-1:]), (pieces[0], pieces), (pieces[1], pieces)]:
        assert ids_of(folder, redact=("emails",), exclude_ids=(entry,)) == [own for own in ids if own not in gone]
