import bz2
import gzip
import json
import pickle
import random
import tracemalloc

import pytest

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import GAP, Document, Malformed, Skipped
from gramtable_pipeline.sources.notices import Notice
from gramtable_pipeline.sources.reading import read_part
from gramtable_pipeline.sources.source import find_source
from gramtable_schemas.errors import Error
from tests.support.reading import records_of, texts_of

TEXTS = ["  The crème sets by noon.\r\n", 'She wrote "}{" and left.\n{"a": 1}', "A line\u2028goes on,\x85and on."]
RECORDS = [{"id": number, "text": text, "tags": [{"n": 1.5}]} for number, text in enumerate(TEXTS)]
GOOD = '{"text": "Sound."}'


def lines(records, **style):
    return "".join(json.dumps(record, ensure_ascii=False, **style) + "\n" for record in records)


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="corpus.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return to_file


LAYOUTS = {
    "lines": lines(RECORDS),
    "no last newline": lines(RECORDS).rstrip(),
    "windows": "\ufeff" + lines(RECORDS).replace("\n", "\r\n\r\n"),
    "old mac": lines(RECORDS).replace("\n", "\r"),
    "joined files": "".join("\ufeff" + lines([record]) for record in RECORDS),
    "commas": lines(RECORDS).replace("\n", ",\n"),
    "pretty objects": lines(RECORDS, indent=2),
    "glued objects": "".join(map(json.dumps, RECORDS)),
    "list": json.dumps(RECORDS),
    "pretty list": json.dumps(RECORDS, indent="\t"),
    "list of strings": json.dumps(TEXTS),
    "lists on lines": lines([RECORDS[:1], RECORDS[1:]]),
    "wrapper": json.dumps({"version": 2, "tags": ["x"], "data": RECORDS, "next": None}, indent=1),
    "wrapper of strings": json.dumps({"texts": TEXTS}),
    "wrapper of any name": json.dumps({"by": [{"name": "Ann"}], "reply": {"notes": RECORDS[:1], "more": RECORDS[1:]}}),
    "wrappers on lines": lines([{"items": RECORDS[:2]}, {"items": RECORDS[2:]}]),
    "list that starts on its first line": "[ " + ",\n ".join(map(json.dumps, RECORDS)) + " ]",
    "keyed by id": json.dumps({record["id"]: record for record in RECORDS}),
}


@pytest.mark.parametrize("name", ["corpus.json", "corpus.txt"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_text_as_written(write, layout, name):
    assert [record.text for record in records_of(write(LAYOUTS[layout], name))] == TEXTS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(write, encoding):
    assert texts_of(write(lines(RECORDS[:2]).encode(encoding))) == TEXTS[:2]


def test_several_streams(write):
    assert texts_of(write(b"".join(bz2.compress(lines([r]).encode()) for r in RECORDS), "c.jsonl.bz2")) == TEXTS


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"TEXT": "Right."}, {}),
        ({"abstract": "Wrong.", "Body": "Wrong.", " Content ": "Right."}, {}),
        ({"Text": "Wrong.", "text": "Right."}, {}),
        ({"context": "Wrong.", "review_text": "Right."}, {}),
        ({"text": "Wrong.", "Story": "Right."}, {"text_field": "story"}),
        ({"page": {"Main": {"words": "Right."}}}, {"text_field": "page.main.words"}),
        ({"page.words": "Right."}, {"text_field": "page.words"}),
    ],
)
def test_the_text_field(write, fields, settings):
    path = write(lines([{"ID": 7, "Title": "T", **fields}]))
    assert records_of(path, **settings) == [Document("7", "T", "Right.")]


@pytest.mark.parametrize(
    ("fields", "settings", "said"),
    [
        ({"left": 1, "right": {"inner": "x"}}, {}, "'left', 'right.inner'"),
        ({"source_text": "a", "target_text": "b"}, {}, "'source_text', 'target_text'"),
        ({"text": "a"}, {"text_field": "story"}, "no field 'story'"),
        ({"page": "a"}, {"text_field": "page.words"}, "no field 'page.words'"),
        ({"text": 5}, {}, "holds a number"),
        ({"data": [{"left": 1}]}, {}, "'left'"),
    ],
)
def test_without_a_text_field_the_fields_and_the_setting_are_named(write, fields, settings, said):
    [record] = records_of(write(lines([fields])), **settings)
    assert said in record.reason
    assert "ingest.text_field" in record.reason


def test_missing_text_is_counted(write):
    assert records_of(write('{"text": null}\n{"text": NaN}\n{"text": " "}')) == [Skipped("empty")] * 3


def test_half_a_surrogate_pair_leaves_a_gap(write):
    assert texts_of(write('{"text": "cut \\ud83d here"}')) == [f"cut {GAP} here"]


def test_only_abstracts_are_cleaned(write):
    tex = '  We bound the\nK\\"ahler metric in \\emph{flat} space.\n'
    path = write(lines([{"id": "1", "title": "On\n  Metrics", "abstract": tex}, {"text": tex}]))
    paper, other = records_of(path)
    assert (paper.title, paper.text, other.text) == ("On Metrics", "We bound the Kähler metric in flat space.", tex)


def test_categories(write):
    own = ["cs.CL cs.AI", "math.AG", "math-ph", ["stat.ML", "CS.cl"], "cs.CV", None]
    path = write(lines([{"text": str(n), "categories": c} for n, c in enumerate(own)] + [{"text": "none"}]))
    records = records_of(path, categories=("cs.CL", "math"))
    assert [record.text for record in records if not isinstance(record, Skipped)] == ["0", "1", "3"]
    assert len(records) == 7


BAD_LINES = ['{"text": "cut', '{"text": ', "{", "words", "[INFO] start", "{'text': 'x'}", GOOD + " x", "[1, 2]", "null"]


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus"])
@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("bad", BAD_LINES)
def test_a_bad_line_costs_only_itself(write, bad, place, name):
    content = [GOOD] * 3
    content.insert(place, bad)
    records = records_of(write("\n".join(content) + "\n", name))
    assert records.pop(place).position == f"line {place + 1}"
    assert [record.text for record in records] == ["Sound."] * 3


def test_bytes_outside_the_encoding_cost_their_line(write):
    records = records_of(write('{"text": "été"}\n'.encode() + b'{"text": "a\xffb"}\n'))
    assert (records[0].text, records[1].position) == ("été", "line 2")


@pytest.mark.parametrize("layout", ["pretty objects", "pretty list", "wrapper", "glued objects", "list"])
def test_broken_json_that_is_not_in_lines_is_refused_at_its_place(write, layout):
    line = LAYOUTS[layout][: LAYOUTS[layout].index('"id": 1')].count("\n") + 1
    with pytest.raises(Error, match=rf"corpus\.jsonl, line {line}: it is not valid JSON"):
        records_of(write(LAYOUTS[layout].replace('"id": 1', '"id": oops')))


@pytest.mark.parametrize("layout", ["list", "pretty list", "wrapper"])
def test_a_cut_list_never_passes_for_a_whole_one(write, layout):
    whole = LAYOUTS[layout]
    for size in range(whole.index("tags", whole.index("text")), len(whole), 5):
        with pytest.raises(Error, match=r"corpus\.jsonl"):
            records_of(write(whole[:size]))


@pytest.mark.parametrize(
    "text",
    [
        "[1] Smith wrote it.\n",
        '["Quoted"] she said.\n',
        "{braces} open this.\n",
        '{"a": 1} is JSON.\nSo.\nThere.\n',
        "[a](b)",
    ],
)
def test_prose_that_starts_with_a_bracket_stays_prose(write, text):
    assert texts_of(write(text, "notes.txt")) == [text]


@pytest.mark.parametrize("opener", ["[", '{"a":'])
def test_nesting_is_limited(write, opener):
    depth = 100_000
    deep = opener * depth + "1" + ("]" if opener == "[" else "}") * depth
    bad, good = records_of(write(f'{{"text": "x", "deep": {deep}}}\n{GOOD}'))
    assert "too deeply" in bad.reason
    assert good.text == "Sound."


def test_record_size_is_limited(write, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 200_000)
    long = lines([{"text": "x" * 1_000_000}])
    records = records_of(write(f"{long}{GOOD}\n{long}{GOOD}\n"))
    assert [records[0].position, records[2].position, len(records)] == ["line 1", "line 3", 4]


@pytest.mark.parametrize("wrap", [list, lambda records: {"data": records}])
def test_a_large_list_is_streamed(write, monkeypatch, wrap):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100_000)
    path = write(gzip.compress(json.dumps(wrap([{"text": "word " * 2000}] * 3000)).encode(), 1), "large.json.gz")
    [part] = find_source(str(path), IngestConfig()).parts
    tracemalloc.start()
    count = sum(isinstance(record, Document) for record in read_part(part, IngestConfig()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < 15_000_000


@pytest.mark.parametrize("part_bytes", [1, 97, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_parts_lose_and_repeat_nothing(write, monkeypatch, part_bytes, encoding):
    chance = random.Random(0)
    texts = [
        f"{number} " + "".join(chance.choices(["Das Café ist größer. ", "}", "{", '"', "\n"], k=chance.randrange(30)))
        for number in range(100)
    ]
    path = write(lines([{"text": text} for text in texts]).replace("\n", "\r\n").encode(encoding))
    monkeypatch.setattr(limits, "PART_BYTES", part_bytes)
    parts = pickle.loads(pickle.dumps(find_source(str(path), IngestConfig()).parts))
    records = [record for part in parts for record in read_part(part, IngestConfig())]
    records = [record for record in records if not isinstance(record, Notice)]
    assert len(parts) > 4
    assert [record.text for record in records] == texts
    assert len({record.id for record in records}) == len(texts)


def test_a_bad_line_in_a_later_part_can_be_found(write, monkeypatch):
    monkeypatch.setattr(limits, "PART_BYTES", 30)
    assert records_of(write(f"{GOOD}\n" * 3 + "oops\n"))[3].position == f"line 2 after byte {2 * len(GOOD) + 2}"


@pytest.mark.parametrize("content", [LAYOUTS["pretty list"], LAYOUTS["wrapper"], LAYOUTS["lines"].encode("utf-16")])
def test_what_cannot_be_cut_is_one_part(write, monkeypatch, content):
    monkeypatch.setattr(limits, "PART_BYTES", 10)
    assert texts_of(write(content)) == TEXTS


def test_a_table_by_columns_as_pandas_saves_it(write):
    table = {"id": {"0": "a", "1": "b", "5": "c"}, "Text": {"0": "One.", "1": None, "5": "Two."}}
    assert records_of(write(json.dumps(table) + "\n", "frame.json")) == [
        Document("a", "", "One."),
        Skipped("empty"),
        Document("c", "", "Two."),
    ]


def test_a_wrapper_with_a_text_of_its_own_loses_no_records(write):
    wrapper = json.dumps({"content": "About.", "data": [{"text": "One."}, {"text": "Two."}]})
    assert texts_of(write(wrapper)) == ["About.", "One.", "Two."]
    assert texts_of(write(f"{wrapper}\n{wrapper}\n")) == ["About.", "About."]


@pytest.mark.parametrize(("name", "content"), [("a.jsonl", f"{GOOD}\n```\n"), ("a.csv", "id,text\n1,Sound.\n```\n")])
def test_a_markdown_fence_is_named(write, name, content):
    assert "Markdown fence" in records_of(write(content, name))[-1].reason


MANY = [{"text": f"Record {number}.", "score": float("nan"), "items": [1]} for number in range(500)]
LARGE = {
    "deep": json.dumps({"response": {"found": 500, "docs": MANY}}),
    "two lists": json.dumps({"data": MANY[:300], "results": MANY[300:], "next": None}),
    "strings": json.dumps([record["text"] for record in MANY]),
    "objects": lines(MANY, indent=1),
}


@pytest.mark.parametrize("layout", LARGE)
def test_a_file_past_the_limit_on_a_record_loses_nothing(write, monkeypatch, layout):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 1000)
    assert texts_of(write(LARGE[layout], "a.json")) == [record["text"] for record in MANY]
    with pytest.raises(Error, match="not valid JSON"):
        texts_of(write(LARGE[layout][:-60], "a.json"))


def test_a_small_broken_file_is_one_malformed_record(write):
    assert [type(record) for record in records_of(write("{'name': 'x'}", "a.json"))] == [Malformed]
