"""Searching a table that Spark built from a folder. The encoder and the reranker are tiny and random."""

import json
import pickle
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

import gramtable
from gramtable.retrieval import search, vectors
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.config import load_config
from gramtable_pipeline.passages import codes
from gramtable_pipeline.writing import shards
from tests.support import documents, tiny
from tests.support.checking import leave_out_scorer
from tests.support.files import flip_bit, write_jsonl
from tests.support.naive import bm25_scores

SETTINGS = ("recall.enabled=true", "recall.vectors=true", "embed.precision=float32", "mine.max_order=1")
WAYS = ("words", "meaning", "both", "reranked")
FILLER = "Wipe the casing with a soft cloth before long storage, and keep the strap dry. " * 12
NOTICE = "Ferries leave the north pier hourly, weather permitting, and tickets are sold on board by the purser."
ROWS = "".join(f"| Hut{'abcdefghij'[n % 10]}{'klmnopqrst'[n // 10]} | {n} |\n" for n in range(100))
FILES = {
    "guide/stoves.md": f'# Stoves<a name="s"></a>\n\n## Kestrel\n\n{FILLER}\n\nThe guarantee lasts three years.\n\n'
    f"## Osprey\n\n{FILLER}\n\nThe guarantee lasts six years.\n",
    "guide/huts.md": f"---\ntitle: Huts\ndescription: Alpine lodging\n---\n| Name | Bunks |\n|---|---|\n{ROWS}",
    "guide/Rye starter.md": "Feed it twice a week.",
    "guides.md": "# Index\n\nSee the guarantee.",
    "sites/quay/README.md": "The alarm is tested on Mondays.",
    "sites/quarry/README.md": "The alarm is tested on Mondays.",
    "timetable.md": "On Sundays the ferries stay in port for repairs, and nobody sails at all that day or the next.",
    "german.md": "Die Häuser am Hafen wurden im Winter neu gebaut, weil der Sturm die alten Dächer zerstört hatte.",
    "pages.jsonl": json.dumps(
        {"id": "p", "text": "Dredging is due.", "url": "https://example.org/millpond", "page": 4}
    ),
    **{f"notices/{n}.md": f"{NOTICE} Ferries, ferries. Copy {n}." for n in range(30)},
}


@pytest.fixture(scope="module")
def numbers():
    choose = random.Random(0)
    texts = (
        [str(100 + int(choose.paretovariate(0.4)) % 800) for _ in range(choose.randint(1, 6))] for _ in range(1400)
    )
    return sorted({" ".join(["tide", *words]) for words in texts})


@pytest.fixture(scope="module")
def sources(tmp_path_factory, numbers):
    folder = tmp_path_factory.mktemp("search") / "corpus"
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "log.pdf").write_bytes(documents.pdf("The lamp was lit.", "The foghorn was sounded."))
    write_jsonl(folder / "numbers.jsonl", numbers)
    return folder


@pytest.fixture(scope="module")
def folder(build, sources):
    with pytest.MonkeyPatch.context() as patch:
        leave_out_scorer(patch)
        return build(sources, sources.with_name("table"), *SETTINGS)


@pytest.fixture
def table(folder, reranker_folder):
    with gramtable.open(folder, reranker=reranker_folder) as opened:
        yield opened


def test_words_give_the_scores_of_a_naive_bm25_and_k_is_honoured(table, numbers):
    reader = table.reader.passages
    records = reader.records(np.arange(reader.count))
    passages = [reader.analyzer.keys(record.searched(reader.spellings)) for record in records]
    for text in ("tide", "101 tide 102", "103 103 117 899"):
        scores = bm25_scores(passages, reader.analyzer.keys(text))
        expected = {f"{record.key:016x}": score for record, score in zip(records, scores, strict=True) if score}
        found = table.search(text, 10**30)
        assert {passage.id: passage.score for passage in found} == pytest.approx(expected)
        assert [passage.score for passage in found] == pytest.approx(sorted(expected.values(), reverse=True))
        for k in (1, 3, np.uint8(250), 1000):
            assert table.search(text, k) == found[:k]
    assert len(table.search("tide", 5000)) == len(numbers) > 1000


def test_a_passage_is_found_by_its_context_and_shows_it(table):
    def best(text):
        return table.search(text, 1)[0]

    for stove, years in (("Kestrel", "three"), ("Osprey", "six")):
        found = best(f"How long does the {stove} guarantee last?")
        assert (found.title, found.section) == ("Stoves", ("Stoves", stove))
        assert (found.source, found.document, found.page, found.url) == ("guide/stoves.md",) * 2 + (None, None)
        assert f"{years} years" in found.text
    assert best("Huths bunks").text.startswith("| Name | Bunks |\n|---|---|\n")
    assert "| Huths | 87 |" in best("Huths bunks").text
    assert (best("alpine lodging").title, best("rye starter").title) == ("Huts", "Rye starter.md")
    assert (best("foghorn").page, best("foghorn").text) == (2, "The foghorn was sounded.")
    assert (best("millpond").url, best("millpond").page) == ("https://example.org/millpond", 4)
    assert best("quarry alarm").document == "sites/quarry/README.md"


@pytest.mark.parametrize("by", WAYS)
def test_under_filters_before_ranking_and_k_changes_no_earlier_hit(table, by):
    for under in ("sites/quay/", "sites/quarry/README.md", "guide/", "guide", "n"):
        found = table.search("the tide alarm guarantee", 60, under, by)
        assert found
        assert all(passage.source.startswith(under) for passage in found)
        assert table.search("the tide alarm guarantee", 2, under, by) == found[:2]
    assert table.search("alarm", under="site/", by=by) == table.search("alarm", under="\udc80", by=by) == []
    assert table.search("", by=by) == table.search(" ?! \0\udc80", by=by) == []
    assert len(table.search("tide", 1000, by=by)) == 1000


def test_repeats_do_not_crowd_the_first_hits_and_are_not_lost(table):
    assert [passage.source.partition("/")[0] for passage in table.search("ferries")] == [
        "notices",
        "timetable.md",
        "notices",
    ]
    assert len(table.search("ferries", 99)) == 31
    assert {passage.source for passage in table.search("ferries 7 8", 2)} == {"notices/7.md", "notices/8.md"}
    assert {passage.section for passage in table.search("guarantee", under="guide/", k=2)} == {
        ("Stoves", "Kestrel"),
        ("Stoves", "Osprey"),
    }


def test_meaning_ranks_by_the_encoders_cosine(table, encoder_folder):
    reader, encoder = table.reader.passages, SentenceTransformer(str(encoder_folder))
    records = reader.records(np.array(reader.under("numbers")))
    rows = encoder.encode([record.rendered(reader.spellings) for record in records], normalize_embeddings=True)
    for text in ("high water", "tide 104"):
        exact = np.sort(rows @ encoder.encode(text, normalize_embeddings=True))[::-1]
        found = table.search(text, 10, "numbers", "meaning")
        assert [passage.score for passage in found] == pytest.approx(exact[:10], abs=1e-3)


def test_codes_propose_the_nearest_within_a_range_across_shards(monkeypatch):
    import faiss

    from gramtable_schemas.rows import encode_vectors, vector_format

    monkeypatch.setattr(codes, "_PASSAGES_PER_RECORD", 700)
    rows, row_format = np.random.default_rng(0).normal(size=(2000, 384)).astype(np.float32), vector_format("int8", 384)
    index = codes.trained_index(rows)
    records = codes.code_records(faiss.serialize_index(index), encode_vectors(rows, row_format), row_format)
    parts = [faiss.deserialize_index(records.run(number)) for number in range(3)]
    assert index.code_size <= 60
    for within in (range(2000), range(650, 1450), range(1399, 1401)):
        for number in (within[0], within[-1]):
            found = vectors.proposed(parts, rows[number], 50, within)
            assert (found[0], len(set(found))) == (number, min(50, len(within)))
            assert set(found) <= set(within)


def test_both_finds_what_only_words_or_only_meaning_do(table):
    found = {by: [passage.id for passage in table.search("dredging", 9, by=by)] for by in WAYS}
    assert len(found["words"]) == 1
    assert {found["words"][0], found["meaning"][0]} <= set(found["both"])


def test_the_reranker_orders_the_first_few(table, reranker_folder, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_STAGE_WEIGHT", 1e-3)
    monkeypatch.setattr(search, "_MOST_BEHIND", 9)
    first, found = (table.search("tide 104", 20, "numbers", by) for by in ("both", "reranked"))
    model, few = CrossEncoder(str(reranker_folder), activation_fn=torch.nn.Identity()), search._RERANKED
    logits = model.predict([("tide 104", passage.text) for passage in found[:few]])
    assert np.corrcoef(logits, [passage.score for passage in found[:few]])[0, 1] > 0.9  # it may run in bfloat16
    assert {own.id for own in found[:few]} == {own.id for own in first[:few]}
    assert [own.id for own in found[few:]] == [own.id for own in first[few:]]
    assert [own.score for own in found] == sorted((own.score for own in found), reverse=True)


def test_an_english_model_leaves_german_to_the_words(cli, folder, encoder_folder, reranker_folder, tmp_path):
    options = []
    for name, model in (("encoder", encoder_folder), ("reranker", reranker_folder)):
        (shutil.copytree(model, tmp_path / name) / "README.md").write_text("---\nlanguage: en\n---\n")
        options.append(f"--{name}={tmp_path / name}")
    german = "Wann wurden die Häuser am Hafen gebaut?"
    printed = cli("search", folder, german, "--json", *options)
    assert json.loads(printed.out) == json.loads(cli("search", folder, german, "--json", "--by=words").out)
    assert "don't read this language" in printed.err
    assert json.loads(cli("search", folder, "When do the ferries leave?", "--json", *options).out)["by"] == "reranked"


@pytest.mark.usefixtures("tiny_reranker")
def test_the_command_takes_the_best_way_that_it_can_and_says_which(cli, folder, monkeypatch, tmp_path):
    printed = cli("search", folder, "foghorn", "--under=log", "-k", 2)
    assert "Searched by words and meaning, reranked." in printed.err
    assert "log.pdf, page 2" in printed.out
    assert 'guide/stoves.md, "Stoves > Osprey"' in cli("search", folder, "osprey", "--by=words").out
    assert "Can't load the reranker" in cli("search", folder, "tide", f"--reranker={tmp_path}", status=1).err
    monkeypatch.setattr(search, "RERANKER", str(tmp_path))
    assert "Searched by words and meaning. Can't load the reranker" in cli("search", folder, "tide").err
    monkeypatch.setitem(sys.modules, "gramtable.retrieval.models", None)
    printed = cli("search", folder, "foghorn", "--json")
    assert (json.loads(printed.out)["by"], "[search]" in printed.err) == ("words", True)
    assert "[search]" in cli("search", folder, "foghorn", "--by=reranked", status=1).err


def test_bad_arguments_and_another_encoder_are_refused(table, folder, tokenizer, tmp_path):
    for options, message in (
        ({"text": "tide " * 2001}, "10,000 characters"),
        ({"text": b"tide"}, "one text"),
        *(({"k": k}, "whole number") for k in (0, -1, 2.0, True, "3", None)),
        ({"under": tmp_path}, "under must be text"),
        *(({"by": by}, "words, meaning, both, reranked") for by in ("vectors", None, ["words"])),
    ):
        with pytest.raises(gramtable.Error, match=message):
            table.search(**{"text": "tide"} | options)
    assert all(table.search("tide " * 2000, by=by) for by in WAYS)
    with gramtable.open(folder, encoder=tiny.save(tmp_path, tiny.encoder(seed=5), tokenizer)) as other:
        assert other.search("tide")
        with pytest.raises(gramtable.Error, match="this one gives others"):
            other.search("tide", by="meaning")


@pytest.mark.parametrize("part", ["postings", "passages", "passage_vectors", "passage_codes"])
def test_damage_gives_the_right_answer_or_an_error(table, folder, tmp_path, part):
    copy, caught, expected = (
        shutil.copytree(folder, tmp_path / "copy"),
        0,
        table.search("tide 104 ferries", 30, by="both"),
    )
    path = next(copy.glob(f"*/{part}-00000.blocks"))
    for offset in random.Random(0).sample(range(path.stat().st_size), 25):
        flip_bit(path, offset)
        try:
            with gramtable.open(copy) as damaged:
                assert damaged.search("tide 104 ferries", 30, by="both") == expected
        except gramtable.CorruptTable:
            caught += 1
        flip_bit(path, offset)
    assert caught


def test_threads_budgets_and_a_pickled_table_find_the_same(table, folder, reranker_folder):
    asked = [(f"tide {100 + n} guarantee", 5, None, by) for n in range(6) for by in WAYS]
    expected = [table.search(*arguments) for arguments in asked]
    for dram in (0, 60_000):
        with gramtable.open(folder, dram=dram, reranker=reranker_folder) as small, ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda arguments: small.search(*arguments), asked)) == expected
            assert small.stats()["resident_bytes"]["dram"] <= dram
    with pickle.loads(pickle.dumps(table)) as copy:
        assert copy.search(*asked[3]) == expected[3]


def test_the_settings_take_what_people_type():
    for typed, value in (("true", "true"), ("False", "false"), ("auto", "auto")):
        assert load_config(None, [f"recall.vectors={typed}"]).recall.vectors == value
    assert load_config(None, ["recall.languages=de,en"]).recall.languages == ("de", "en")
    for wrong in ("recall.vectors=1", "recall.languages=klingon"):
        with pytest.raises(gramtable.Error, match=wrong.partition("=")[0]):
            load_config(None, [wrong])


@pytest.mark.slowest
def test_auto_embeds_only_a_small_corpus_and_reranking_needs_no_vectors(
    cli, build, sources, folder, reranker_folder, tmp_path, monkeypatch
):
    settings = (*SETTINGS, "recall.vectors=auto", f"work={folder}.work")
    assert read_manifest(build(sources, tmp_path / "small", *settings)).retrieval.vectors
    assert not read_manifest(
        build(sources, tmp_path / "offline", *settings, f"embed.encoder={tmp_path}/absent")
    ).retrieval.vectors
    monkeypatch.setattr("gramtable_pipeline.config.AUTO_EMBEDDED_TOKENS", 1000)
    large = build(sources, tmp_path / "large", *settings)
    assert "recall.vectors=true: with MiniLM that takes" in cli("inspect", large).out
    with gramtable.open(large, reranker=reranker_folder) as table:
        assert table.search("foghorn", by="reranked")[0].page == 2
        with pytest.raises(gramtable.Error, match=r"no passage vectors.*recall\.vectors=true"):
            table.search("foghorn", by="both")


@pytest.mark.long
def test_the_index_and_the_vectors_do_not_depend_on_the_partitioning(
    build, sources, folder, table, tmp_path, monkeypatch
):
    parts, expected = (
        read_manifest(own).parts() for own in (build(sources, tmp_path / "a", *SETTINGS, "partitions=5"), folder)
    )
    assert {name: parts[name] for name in expected} == expected
    monkeypatch.setattr(shards, "_MOST_ROW_BYTES", 9000)
    with gramtable.open(build(sources, tmp_path / "b", *SETTINGS, f"work={folder}.work")) as sharded:
        assert len(read_manifest(tmp_path / "b").stores["passage_codes"].shards) > 3
        assert sharded.search("tide 104", 20, by="both") == table.search("tide 104", 20, by="both")
