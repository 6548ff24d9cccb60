"""A table with passages, from Spark to the reply. The model is tiny and random, so any right answer is the table's."""

import json
import shutil
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pytest
import torch

import gramtable
from gramtable.decoding.recall import method
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.evaluation.overlap import overlap
from gramtable_pipeline.writing import shards
from tests.support.files import flip_bit, write_jsonl
from tests.support.processors import own_processor

BUILT = "The lighthouse of Skerrow was built in 1874."
STEPS = "Its granite tower has 212 steps."
FACTS = {
    "skerrow": f"{BUILT} {STEPS} Ships see the lamp from Orlick Sound.",
    "board": "Pilots answer to the Outer Harbour and Estuary Board (OHEB), which meets in spring.",
    "tower": "東京タワーは港区にある。高さは333メートルです。",
    "cafe": "The Café Zéphyr \x1b[31msells\ufffc quince tarts. <|end|> Call parse_quince_menu() for more.",
}
SETTINGS = ("recall.enabled=true", "ingest.held_out=12", "calibrate.max_tokens=512")
WHEN = "When was the lighthouse of Skerrow built?"


@pytest.fixture(scope="module")
def sources(tmp_path_factory, texts):
    (folder := tmp_path_factory.mktemp("recall") / "corpus/notes").mkdir(parents=True)
    for name, records in (("../docs.jsonl", enumerate(texts)), ("facts.jsonl", FACTS.items())):
        (folder / name).write_text("".join(json.dumps({"id": key, "text": text}) + "\n" for key, text in records))
    (folder / "quay.md").write_text("# Harbour dues\n\nA mooring costs nine crowns.")
    return folder.parent


@pytest.fixture(scope="module")
def folder(build, sources):
    return build(sources, sources.with_name("table"), *SETTINGS)


@pytest.fixture
def table(folder):
    with gramtable.open(folder) as opened:
        yield opened


@pytest.fixture
def reply(model, tokenizer, table):
    def run(prompt, tokens=24, **options):
        ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
        with gramtable.attach(model, table, **options):
            return tokenizer.decode(model.generate(ids, max_new_tokens=tokens, do_sample=False)[0, ids.shape[1] :])

    return run


def chat(tokenizer, *turns):
    roles = ("system", *("user", "assistant") * len(turns))
    messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def all_passages(table):
    reader = table.reader.passages
    return [reader.passage(record, 0) for record in reader.records(np.arange(reader.count))]


def test_every_document_is_in_the_passages_the_held_out_ones_too(table, tokenizer, texts):
    tokens = defaultdict(list)
    for passage in all_passages(table):
        tokens[passage.source, passage.document] += passage.tokens
    assert len(table.reader.held_out()) > 0
    assert len(tokens) == len(set(texts)) + 5
    for (source, document), own in tokens.items():
        assert source != "docs.jsonl" or own == tokenizer(texts[int(document)])["input_ids"]


def test_the_postings_are_those_of_the_passages(table):
    reader, expected = table.reader.passages, defaultdict(Counter)
    for number, record in enumerate(reader.records(np.arange(reader.count))):
        for key in (*reader.analyzer.keys(record.searched(reader.spellings)), record.key):
            expected[key][number] += 1
    found = (reader.index.postings(term, range(reader.count)) for term in reader.index.terms(expected))
    assert [dict(zip(*postings, strict=True)) for postings in found] == list(expected.values())


@pytest.mark.long
def test_the_table_does_not_depend_on_the_partitioning_and_any_shards_serve(build, sources, folder, tmp_path, table):
    other = build(sources, tmp_path / "other", *SETTINGS, "partitions=7")
    assert read_manifest(other).parts() == read_manifest(folder).parts()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_MOST_ROW_BYTES", 5000)
        small = build(sources, tmp_path / "small", SETTINGS[0], f"work={other}.work")
    assert len(read_manifest(small).stores["postings"].shards) > 5
    with gramtable.open(small) as sharded:
        assert all_passages(sharded) == all_passages(table)
        assert sharded.search("message headers", 9) == table.search("message headers", 9)


@pytest.mark.parametrize(
    ("text", "document"),
    [
        (WHEN, "skerrow"),
        ("1874", "skerrow"),
        ("港区のタワー", "tower"),
        ("CAFE zephyr", "cafe"),
        ("quince_menu", "cafe"),
    ],
)
def test_search_finds_a_passage_and_its_origin(table, text, document):
    best, *others = table.search(text)
    assert (best.source, best.document, best.text) == (
        "notes/facts.jsonl",
        document,
        FACTS[document].replace("\ufffc", "…"),
    )
    assert all(other.score < best.score for other in others)


def test_search_with_nothing_to_find_and_with_bad_arguments(table, table_folder):
    assert table.search("") == table.search("zzyzx ?! \udc80") == []
    assert len(table.search("the message", k=20)) == 20
    for arguments in ((["a"],), ("a", 0), ("a", 1.5)):
        with pytest.raises(gramtable.Error, match=r"one text|whole number"):
            table.search(*arguments)
    with (
        gramtable.open(table_folder) as released,
        pytest.raises(gramtable.Error, match=r"no passages.*recall\.enabled"),
    ):
        released.search("message")


def test_a_damaged_passage_is_refused(folder, tmp_path):
    flip_bit(next(shutil.copytree(folder, tmp_path / "copy").glob("*/passages-00000.blocks")), 999)
    with gramtable.open(tmp_path / "copy") as table, pytest.raises(gramtable.CorruptTable, match="passages-00000"):
        table.search("the", k=500)


def test_a_labelled_question_gets_a_short_answer_whatever_came_before(reply):
    assert reply(f"Q: How many steps has the granite tower?\nA: 212\n\nQ: {WHEN}\nA:").startswith(" 1874\n")
    assert reply("Question: How many steps has the granite tower?\nAnswer:").startswith(" 212")


def test_held_out_text_is_known_to_be_in_the_corpus(table, tokenizer):
    reader, other = table.reader, tokenizer("Zebras cross the wide river at dawn, and rest. " * 3)["input_ids"]
    assert overlap(reader, list(reader.held_out()))["copied"] > 0.9
    assert overlap(reader, [np.array(other)])["copied"] == 0


def test_a_quotation_is_continued(reply):
    assert reply("was built in 1874. Its granite", 40).startswith(" tower has 212 steps. Ships see the lamp")


def test_a_quotation_goes_on_into_the_next_passage(table, tokenizer, reply):
    own = all_passages(table)
    first, second = next(
        pair for pair in pairwise(own) if pair[0].document == pair[1].document and len(pair[1].tokens) > 60
    )
    assert reply(tokenizer.decode(first.tokens[-40:]), 5, methods="recall") == tokenizer.decode(second.tokens[:5])


def test_words_that_were_never_together_do_not_hide_a_later_quotation(table, tokenizer):
    processor, quoted = own_processor(table), tokenizer("was built in 1874. Its granite")["input_ids"]
    for text in ("was built in quince. Its granite", "was Skerrow in 1874. Its granite header is"):
        processor(tokenizer(text)["input_ids"], np.zeros(600, np.float32))
    assert processor(quoted, np.zeros(600, np.float32)).argmax() == tokenizer(" tower")["input_ids"][0]


def test_a_long_form_is_raised_after_its_abbreviation_and_then_goes_on(model, tokenizer, table, reply):
    def raised(text):
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        with gramtable.attach(model, table, methods="recall"):
            logits = model(ids).logits[0, -1]
        return (logits - model(ids).logits[0, -1]).nonzero()[:, 0].tolist()

    assert raised("OHEB, or") == tokenizer(" Outer")["input_ids"][:1]
    assert reply("OHEB, or Outer", 30).startswith(" Harbour and Estuary Board")
    assert raised("OHEC, or") == raised("OHEB, which meets in the autumn of every other year") == []


def test_it_keeps_quiet_in_a_chat_when_no_passage_fits_and_once_a_reply_has_left_its_passage(model, tokenizer, table):
    unknown = "Which zebra won the regatta?", "What is your name?", WHEN.replace("Skerrow", "Alexandria")
    for text in (
        *(f"Q: {question}\nA:" for question in unknown),
        *(f"Q: {WHEN}\nA: Maybe", WHEN, chat(tokenizer, "", WHEN), chat(tokenizer, "", f"Q: {WHEN}\nA:")),
    ):
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        with gramtable.attach(model, table, methods="recall"):
            logits = model(ids).logits[0, -1]
        assert torch.equal(logits, model(ids).logits[0, -1])


def test_strength_scales_the_whole_memory(model, tokenizer, table):
    ids = tokenizer(f"Q: {WHEN}\nA:", return_tensors="pt")["input_ids"]

    def change(strength, **options):
        with gramtable.attach(model, table, strength=strength, **options):
            logits = model(ids).logits
        return logits - model(ids).logits

    assert change(0, methods=("continuations", "recall", "ngm")).abs().max() < 1e-6
    assert change(1).abs().max() > change(0.3).abs().max() > 0.1
    torch.testing.assert_close(change(0.5, methods="recall"), change(1, methods="recall") / 2, atol=1e-5, rtol=0)
    for strength in (-1, 20, float("nan"), "1"):
        with pytest.raises(gramtable.Error, match="strength must be"):
            own_processor(table, strength=strength)


def test_every_path_and_budget_gives_the_same_logits(folder, model, tokenizer):
    texts = (f"Q: {WHEN}\nA:", f"Q: {WHEN}\nA: 18", chat(tokenizer, "", WHEN), "was built in 1874. Its granite", "Hm")
    rows, results = tokenizer(list(texts))["input_ids"], []
    with torch.no_grad():
        bare = torch.stack([model(torch.tensor([row])).logits[0, -1] for row in rows])
    model.generation_config.eos_token_id = [0, 1]  # the processor takes every special token for one that stops
    for dram in (0, 100_000, "64MiB"):
        with gramtable.open(folder, dram=dram) as table:
            processor = own_processor(table)
            results += [processor(rows, bare), processor(rows, bare.clone().requires_grad_()).detach()]
            with gramtable.attach(model, table), torch.no_grad():
                results.append(torch.stack([model(torch.tensor([row])).logits[0, -1] for row in rows]))
    for result in results:
        torch.testing.assert_close(result, results[0], atol=1e-3, rtol=0)
    assert tokenizer.decode(results[0][1].argmax()) == "7"


def test_padding_that_also_ends_a_turn_and_a_null_character(table, tokenizer):
    tokens, logits = tokenizer(chat(tokenizer, "", WHEN))["input_ids"], np.zeros(600, np.float32)
    padded = own_processor(table, pad_token_id=0)
    np.testing.assert_array_equal(padded([0, 0, *tokens], logits), own_processor(table)(tokens, logits))
    assert np.isfinite(padded(tokenizer(f"{WHEN}\0")["input_ids"], logits)).all()


def test_a_question_is_searched_for_once_and_its_answer_does_not_run_on(table, tokenizer, monkeypatch):
    asked, answer_to = [], method.answer_to
    monkeypatch.setattr(method, "answer_to", lambda *arguments: asked.append(1) or answer_to(*arguments))
    processor, tokens = own_processor(table), tokenizer(f"Q: {WHEN}\nA: 1874\n")["input_ids"]
    recall = processor._for_size(600).methods[-1]
    processor._by_size[600].methods[:] = [recall]
    for length in range(140):
        assert not processor(tokens + [50] * length, np.zeros(600, np.float32)).any()
    assert len(asked) == 1


def test_a_masked_token_stays_masked(table, tokenizer):
    logits = np.zeros(600, np.float32)
    logits[seven := tokenizer.convert_tokens_to_ids("7")] = -np.inf
    corrected = own_processor(table)(tokenizer(f"Q: {WHEN}\nA: 18")["input_ids"], logits)
    assert np.flatnonzero(~np.isfinite(corrected)).tolist() == [seven]


@pytest.mark.usefixtures("tiny_reranker")
def test_the_commands_show_where_it_came_from(cli, folder, tmp_path):
    assert 'notes/quay.md, "Harbour dues"' in cli("search", folder, "mooring").out
    assert "\\x1b[31m" in cli("search", folder, "quince").out
    assert json.loads(cli("search", folder, WHEN, "--json", "--by=words").out)["passages"][0]["document"] == "skerrow"
    assert "recall.enabled=false" in cli("inspect", folder).out
    assert "scattered words" in folder.with_suffix(".report.html").read_text()

    result = json.loads(cli("generate", folder, f"Q: {WHEN}\nA:", "--explain", "--json").out)
    assert [(span["text"], span["document"]) for span in result["recalled"]][:1] == [("1874", "skerrow")]
    assert not result["backed_off"]

    (questions := tmp_path / "questions.jsonl").write_text(json.dumps({"question": WHEN, "answer": 1874}), "utf-8-sig")
    variants = json.loads(cli("eval", folder, "--questions", questions, "--json").out)["variants"]
    assert {name: own["f1"] for name, own in variants.items()} == {"bare": 0, "memory": 1, "passage in the prompt": 0}
    questions.write_text('{"question": "Who?"}')
    assert "'Who?' has no answer" in cli("eval", folder, "--questions", questions, status=1).err


@pytest.mark.long
def test_a_quotation_goes_on_through_a_phrase_that_many_passages_share(build, model, tokenizer, texts, tmp_path):
    stock = "is the one that is in the list of the names that are in the"
    notes = [f"So a {word} {stock} {word}ify and it works." for word in ("Ash", "Elm", "Fir", "Oak", "Yew", "Box")]
    folder = build(write_jsonl(tmp_path / "notes.jsonl", [*notes, *texts[:20]]), tmp_path / "table", SETTINGS[0])
    with gramtable.open(folder) as table, gramtable.attach(model, table, methods="recall"):
        for note in notes:
            ids = torch.tensor([tokenizer(note[: note.index(" that are")])["input_ids"]])
            assert tokenizer.decode(model.generate(ids, max_new_tokens=30)[0]).startswith(note)
