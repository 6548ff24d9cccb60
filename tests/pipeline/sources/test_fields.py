import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramtable_pipeline.sources.document import GAP, Document, Skipped
from gramtable_schemas.errors import Error
from tests.support.reading import notices_of, records_of, texts_of

ASKED, ANSWERED = "How do I reset it?", "Hold the button."
BOTH = f"{ASKED}\n\n{ANSWERED}"
LONG = "The pond fills through a gate, and drains past the wheel at low water."
CHAT = {"messages": [{"role": "user", "content": ASKED}, {"role": "assistant", "content": ANSWERED}]}
SHAPES = {
    "messages": (CHAT, BOTH),
    "sharegpt": ({"conversations": [{"from": "human", "value": ASKED}, {"from": "gpt", "value": ANSWERED}]}, BOTH),
    "parts": (
        {
            "system": "Be brief.",
            "messages": [
                {"role": "user", "name": "ann", "content": [{"type": "image_url"}, {"type": "text", "text": ASKED}]},
                {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look"}}]},
                {"role": "assistant", "content": [{"type": "text", "text": ANSWERED}]},
            ],
        },
        f"Be brief.\n\n{BOTH}",
    ),
    "lines": ({"dialog": [ASKED, ANSWERED]}, BOTH),
    "instruction": ({"output": "Done.", "input": ANSWERED, "instruction": ASKED}, f"{BOTH}\n\nDone."),
    "question": ({"Answer": ANSWERED, "Question": ASKED}, BOTH),
    "answers": ({"question": ASKED, "context": LONG, "answers": {"text": [ANSWERED]}}, f"{LONG}\n\n{BOTH}"),
    "no question": ({"instruction": None, "input": "", "output": ANSWERED}, ANSWERED),
    "a solution": ({"problem": ASKED, "answer": "4", "solution": ANSWERED}, f"{BOTH}\n\n4"),
    "options": ({"question": ASKED, "options": {"A": ANSWERED}, "answer": "A"}, f"{ASKED}\n\nA\n\n{ANSWERED}\n\nA"),
    "history": (
        {"instruction": "And?", "output": "No more.", "history": [[ASKED, ANSWERED]]},
        f"{BOTH}\n\nAnd?\n\nNo more.",
    ),
    "a reply apart": ({"messages": CHAT["messages"][:1], "response": ANSWERED}, BOTH),
    "by heading": ({"abstract": ASKED, "sections": {"Use": ANSWERED}}, f"{ASKED}\n\nUse\n\n{ANSWERED}"),
    "by field": ({"full_text": {"section_name": ["Use"], "paragraphs": [[ASKED, ANSWERED]]}}, f"Use\n\n{BOTH}"),
    "a number": ({"problem": ASKED, "answer": 42}, f"{ASKED}\n\n42"),
    "choices": ({"question": ASKED, "choices": [ANSWERED], "answer": 0}, BOTH),
    "paragraphs": (
        {
            "body_text": [{"section": "Use", "text": ASKED}, {"section": "Use", "text": ANSWERED}],
            "abstract": [{"text": "In short."}],
        },
        f"In short.\n\nUse\n\n{BOTH}",
    ),
    "sections": (
        {"abstract": "In short.", "sections": [{"title": "Use", "text": ASKED, "subsections": [{"text": ANSWERED}]}]},
        f"In short.\n\nUse\n\n{BOTH}",
    ),
    "an abstract and a body": ({"full_text": ANSWERED, "abstract": ASKED}, BOTH),
    "an abstract and an article": ({"article": ANSWERED, "abstract": ASKED}, BOTH),
    "a nested text": ({"content": {"text": ANSWERED}}, ANSWERED),
    "a nested record": ({"score": 1, "hit": {"_source": {"body": ANSWERED}}}, ANSWERED),
    "text wins": ({"text": "Already whole.", **CHAT}, "Already whole."),
}


@pytest.fixture
def stored(saved_as):
    def save(records, form="jsonl"):
        path = saved_as({f"a.{form}": "".join(json.dumps(record) + "\n" for record in records)})
        if form == "json":
            path.write_text(json.dumps({"data": records}, indent=1))
        elif form == "parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        return path

    return save


@pytest.mark.parametrize(("form", "count"), [("jsonl", 1), ("jsonl", 3), ("json", 2), ("parquet", 2)])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_record_is_one_document_with_all_its_text_in_order(stored, shape, form, count):
    record, text = SHAPES[shape]
    if (shape, form) == ("parts", "parquet"):
        record = {**record, "messages": record["messages"][::2]}
    path = stored([record] * count, form)
    assert [document.text for document in records_of(path)] == [text] * count
    assert notices_of(path) == []


@pytest.mark.parametrize("form", ["jsonl", "json"])
@pytest.mark.parametrize("record", [CHAT["messages"], {"id": "a", "data": [ASKED, ANSWERED]}], ids=["bare", "data"])
def test_a_conversation_is_never_cut_into_its_turns(stored, record, form):
    path = stored([record] * 2)
    if form == "json":
        path.write_text(json.dumps([record] * 2, indent=1))
    assert texts_of(path) == [BOTH] * 2


def test_a_page_of_results_is_no_pair(stored):
    assert texts_of(stored([{"query": "mills", "answer": None, "results": [{"content": LONG}]}])) == [LONG]


def test_pairs_in_columns(saved_as):
    assert texts_of(saved_as({"a.csv": f"answer,question\n{ANSWERED},{ASKED}\n"})) == [BOTH]


def test_the_first_of_several_lines_is_no_wrapper(stored):
    path = stored([{"notes": [{"text": "One."}, {"text": "Two."}]}] * 2)
    assert all("it has 'notes.text'" in record.reason for record in records_of(path))
    assert texts_of(path, text_field="notes.text") == ["One.\n\nTwo."] * 2
    assert texts_of(stored([{"text": ["One.", "Two."]}] * 2)) == ["One.\n\nTwo."] * 2


def test_a_cut_first_conversation_costs_only_itself(saved_as):
    line = json.dumps(CHAT)
    bad, good = records_of(saved_as({"a.jsonl": f"{line[:-20]}\n{line}\n"}))
    assert (bad.position, good.text) == ("line 1", BOTH)


@pytest.mark.parametrize("name", ["messages", "content", "paragraphs"])
def test_a_lone_object_still_wraps_records_that_have_their_own_ids(stored, name):
    path = stored([{name: [{"id": 1, "text": "One."}, {"id": 2, "text": "Two."}]}])
    assert records_of(path) == [Document("1", "", "One."), Document("2", "", "Two.")]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("field", "text"),
    [
        (("lead", "head"), "Lead.\n\nHead."),
        ("head, lead", "Head.\n\nLead."),
        ("2", "Lead."),
        ("parts.words", "One.\n\nTwo."),
        ("parts[].words", "One.\n\nTwo."),
        ("parts.*.words", "One.\n\nTwo."),
        ("head,parts[1].words", "Head.\n\nTwo."),
        ("a, b", "Comma."),
    ],
)
def test_several_fields_paths_and_numbers(stored, form, field, text):
    record = {"head": "Head.", "lead": "Lead.", "parts": [{"words": "One."}, {"words": "Two."}], "a, b": "Comma."}
    assert texts_of(stored([record] * 2, form), text_field=field) == [text] * 2


def test_a_mistyped_one_of_several_fields_is_told(stored):
    [notice] = notices_of(stored([{"head": "Head.", "lead": "Lead."}] * 2), text_field="head,laed")
    assert "no field 'laed'" in notice.warning


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize(("other", "named"), [({"story": LONG}, "story"), ({"a": [{"b": LONG}]}, "a.b")])
def test_a_much_longer_field_is_told_before_the_first_document(cli, stored, form, other, named):
    path = stored([{"abstract": "A mill.", **other}] * 3, form)
    printed = cli("preview", path, "--limit", 1)
    assert json.loads(printed.out)["text"] == "A mill."
    assert f"taken from 'abstract', but '{named}' is much longer. Choose with ingest.text_field" in printed.err
    assert notices_of(path, text_field="abstract") == []


def test_one_long_list_of_authors_or_a_long_address_is_not_told(stored):
    records = [{"abstract": LONG, "url": "https://a.example/" + "x" * 300}] * 3 + [{"abstract": LONG, "by": LONG * 3}]
    assert notices_of(stored(records)) == []


def test_a_dump_of_a_search_index(stored):
    page = {"namespace": 0, "page_id": 7, "title": "Mill", "text": "A mill.", "source_text": LONG * 2}
    path = stored([{"index": {"_id": "7"}}, page, {"index": {"_id": "8"}}, {**page, "namespace": 1}])
    assert records_of(path)[1::2] == [Document("7", "Mill", "A mill."), Skipped("pages that are not articles")]
    assert notices_of(path) == []


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("body", "names"),
    [
        ({"wikitext": "A '''mill''' by the [[sea]].\n[[Kategorie:Mühlen]]"}, ("sea",)),
        ({"html": "<p>A mill by the sea."}, ()),
    ],
)
def test_records_of_wikimedia_enterprise(stored, form, body, names):
    record = {
        "name": "Mill",
        "identifier": 7,
        "abstract": "A mill.",
        "namespace": {"identifier": 0},
        "article_body": body,
    }
    path = stored([{**record, "categories": [{"name": "Kategorie:Mühlen"}]}], form)
    assert records_of(path) == [Document("7", "Mill", "A mill by the sea.", names)]


@pytest.fixture
def chat_model(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    tokenizer.save_pretrained(folder)
    turn = "{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}{{ m.role }}: {{ m.content }}"
    (folder / "chat_template.jinja").write_text("{% for m in messages %}" + turn + "{{ eos_token }}{% endfor %}")
    return str(folder)


def test_a_chat_template_renders_conversations_and_pairs(stored, chat_model):
    records = [CHAT, SHAPES["sharegpt"][0], SHAPES["question"][0], {"text": "Prose."}]
    *documents, refused = records_of(
        stored([*records, {"messages": [{"role": "tool", "content": "x"}]}]), chat_template=chat_model
    )
    assert [document.text for document in documents] == [f"user: {ASKED}{GAP}assistant: {ANSWERED}{GAP}"] * 3 + [
        "Prose."
    ]
    assert "no tools" in refused.reason


def test_a_model_without_a_chat_template_is_named(stored, chat_model):
    Path(chat_model, "chat_template.jinja").unlink()
    with pytest.raises(Error, match="has no chat template"):
        records_of(stored([CHAT]), chat_template=chat_model)
