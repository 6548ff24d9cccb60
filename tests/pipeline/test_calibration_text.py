"""What calibration reads, what it leaves out, and what it says of its gain."""

import json
import math
from collections import Counter

import numpy as np
import pytest

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.calibration import repeats
from gramtable_pipeline.calibration.repeats import Marked, mark_repeats
from gramtable_pipeline.calibration.text import held_out_text, own_text
from gramtable_pipeline.calibration.windows import TooLittleText, split_windows
from gramtable_pipeline.sources.document import Document
from gramtable_schemas.keys import BOUNDARY
from tests.support.checking import keep_checked_scorer, losses_on_new_tokens
from tests.support.files import contents, write_jsonl

FOOTER = "\n\nConfidential, and meant only for the staff of Harwood Quill Ltd, 14 Tanner Row, Leeds. Do not forward it."


@pytest.fixture
def new_texts(table, tokenizer):
    return [tokenizer.decode(passage) for passage in table.reader.held_out()]


@pytest.fixture
def counted_texts(texts, new_texts):
    return [text for text in texts if text not in new_texts]


def stream(*passages):
    return np.array([token for passage in passages for token in (*passage, BOUNDARY)])


def as_documents(texts):
    return [Document("", "", text) for text in texts]


def all_new(tokens):
    return Marked(tokens, np.zeros(len(tokens), bool), np.zeros(len(tokens), bool))


def naively_in_corpus(naive, tokens):
    runs = [[]]
    for place in range(1, len(tokens)):
        phrases = naive.ending_at(tokens, place - 1)
        if not phrases or tokens[place] == BOUNDARY or len(following := naive.following[phrases[-1]]) > 32:
            continue
        if tokens[place] not in following or (runs[-1] and place - runs[-1][-1][1] > 16):
            runs.append([])
        if tokens[place] in following:
            runs[-1].append((place - len(phrases[-1]), place))
    long_runs = [run for run in runs if len(run) >= repeats._LEAST_CONFIRMED]
    return {place for run in long_runs for place in range(run[0][0], run[-1][1] + 1)}


def test_repeated_spans_are_those_that_a_naive_search_finds(table, naive, tokenizer, new_texts, counted_texts):
    footer, copied = tokenizer(FOOTER)["input_ids"], tokenizer(max(counted_texts, key=len))["input_ids"][20:80]
    bodies = tokenizer(new_texts)["input_ids"]
    documents = [stream(body[:9], body[9:] + copied + footer) for body in bodies] + [stream([5]), stream([])]
    earlier = set()
    for number, marked in enumerate(mark_repeats(table.reader, documents)):
        tokens = marked.tokens.tolist()
        runs = {start: tuple(tokens[start : start + 8]) for start in range(len(tokens) - 7)}
        again = {start + step for start, run in runs.items() if run in earlier for step in range(8)}
        assert set(np.flatnonzero(marked.in_earlier)) == again
        assert set(np.flatnonzero(marked.in_corpus)) == naively_in_corpus(naive, tokens)
        earlier |= {run for run in runs.values() if BOUNDARY not in run}
        if number < len(bodies):
            assert marked.in_corpus[-1 - len(footer) - len(copied) : -1 - len(footer)].mean() > 0.9
            assert marked.in_earlier[-1 - len(footer) : -1].all() == (number > 0)


def test_every_new_token_is_read_once_and_a_long_header_is_not():
    documents = [
        all_new(stream(range(1000 * n, 1000 * n + 500), range(1000 * n + 500, 1000 * n + 530))) for n in (0, 1)
    ]
    for document in documents:
        document.in_corpus[:200] = document.in_corpus[300:320] = document.in_earlier[-11:] = True
    fitting, checking = split_windows(documents, 256, 32_768)
    for windows, document in zip((checking, fitting), documents, strict=True):
        assert np.array_equal(np.concatenate([w.tokens[w.is_new] for w in windows]), document.tokens[document.is_new])
        assert [len(window.tokens) for window in windows] == [32 + 56, 244, 20]


@pytest.mark.parametrize(("count", "length", "checked"), [(256, 4096, 32), (256, 64, 128), (20, 4096, 10), (3, 9, 1)])
def test_many_documents_check_and_none_of_them_is_fitted(count, length, checked):
    documents = [all_new(stream([number] * length)) for number in range(count)]
    fitting, checking = split_windows(documents, 256, 32_768)
    shares = Counter(window.document for window in checking)
    assert list(shares) == list(range(checked))
    assert max(shares.values()) - min(shares.values()) <= 1
    assert shares.keys().isdisjoint(window.document for window in fitting)
    assert sum(len(window.tokens) for window in fitting + checking) == min(32_768, count * length)
    _, later = split_windows([all_new(stream([count] * length)), *documents], 256, 32_768)
    assert len({window.tokens[0] for window in later} & shares.keys()) >= checked - 1


def test_a_lone_document_is_halved_and_too_little_is_refused():
    for length, expected in ((10, [[5], [5]]), (600, [[256, 88], [256]])):
        halves = split_windows([all_new(stream(range(length)))], 256, 32_768)
        assert [[len(window.tokens) for window in half] for half in halves] == expected
    for documents in ([], [all_new(stream([1, 2, 3]))]):
        with pytest.raises(TooLittleText, match="Too little text"):
            split_windows(documents, 256, 32_768)


def test_the_gain_is_what_attaching_gives_on_the_new_tokens(
    cli, table_copy, model, new_texts, counted_texts, tmp_path, monkeypatch
):
    keep_checked_scorer(monkeypatch)
    texts = [text + "\n" + max(counted_texts, key=len)[:100] for text in new_texts]
    for name, some in (("a.jsonl", texts[:20]), ("b.jsonl", texts[20:])):
        (tmp_path / name).write_text("".join(json.dumps({"mine": text}) + "\n" for text in some))
    before = contents(table_copy)
    inputs = "--input", tmp_path / "a.jsonl", "--input", tmp_path / "b.jsonl", "--set", "ingest.text_field=mine"
    printed = cli("calibrate", table_copy, *inputs).out
    (changed,) = [name for name, content in contents(table_copy).items() if before.get(name) != content]
    assert changed.endswith(".calibration")

    def summed_loss(window):
        return float(losses_on_new_tokens(model, window).sum())

    with gramtable.open(table_copy) as table:
        (calibration,) = table.reader.generation.calibrations()
        _, windows = split_windows(own_text(table.reader, as_documents(texts), 32_768), 256, 32_768)
        owners, bare = [window.document for window in windows], list(map(summed_loss, windows))
        with gramtable.attach(model, table):
            memory = list(map(summed_loss, windows))
    figures, sizes = calibration.figures, [window.is_new[1:].sum() for window in windows]
    assert figures["bare_perplexity"] == pytest.approx(math.exp(sum(bare) / sum(sizes)), rel=1e-4)
    assert figures["memory_perplexity"] == pytest.approx(math.exp(sum(memory) / sum(sizes)), rel=1e-4)
    assert (figures["checked_documents"], figures["checked_tokens"]) == (len(set(owners)), sum(sizes))
    assert figures["repeated_share"] > 0.2

    times = np.random.default_rng(1).choice(list(set(owners)), (2000, len(set(owners)), 1)) == owners
    changes = np.expm1(times.sum(1) @ np.subtract(memory, bare) / (times.sum(1) @ sizes))
    assert figures["interval"] == pytest.approx(np.percentile(changes, (2.5, 97.5)), abs=0.25 * changes.std())
    cli("report", table_copy, "--out", tmp_path / "page.html")
    for shown in (printed, cli("inspect", table_copy).out, (tmp_path / "page.html").read_text()):
        assert "{:+.1%} to {:+.1%}".format(*figures["interval"]) in shown
        assert f"{len(set(owners))} --input documents" in shown


def test_few_documents_give_no_interval_and_say_so(cli, table_copy, new_texts, tmp_path):
    printed = cli("calibrate", table_copy, "--input", write_jsonl(tmp_path / "few.jsonl", new_texts[:4] * 10)).out
    assert "of 2 --input documents" in printed
    assert "too few documents for an interval" in printed
    assert "95%" not in printed


def test_a_calibration_of_the_release_still_shows(cli, table_folder):
    printed = cli("inspect", table_folder).out
    assert "without the memory" in printed
    assert "An earlier release measured it" in printed


def test_bad_input_is_refused_and_changes_nothing(cli, table_copy, corpus, counted_texts, tmp_path):
    before, openings = contents(table_copy), [text[:25] for text in counted_texts]
    for arguments, message in (
        (("--input", corpus), "are in the table's corpus"),
        (("--input", write_jsonl(tmp_path / "short.jsonl", ["a"])), "Too little text"),
        (("--input", write_jsonl(tmp_path / "words.jsonl", ["hello world", "and so on"])), "keeps the calibration"),
        (("--input", write_jsonl(tmp_path / "cut.jsonl", openings)), "in the table's corpus"),
        (("--input", tmp_path / "absent"), "absent"),
        (("--set", "ingest.text_field=body"), "only calibrate.* settings"),
    ):
        assert message in cli("calibrate", table_copy, *arguments, status=1).err
    assert contents(table_copy) == before


def test_some_documents_of_the_corpus_are_left_out_with_a_warning(table, tokenizer, new_texts, counted_texts, capsys):
    copies = sorted(counted_texts, key=len)[-5:]
    kept = own_text(table.reader, as_documents(new_texts + copies), 32_768)
    assert {tokenizer.decode(document.tokens[:-1]) for document in kept}.isdisjoint(copies)
    assert len(kept) > 0.9 * len(new_texts)
    assert f"left out {len(new_texts) + 5 - len(kept)} of the" in capsys.readouterr().err


@pytest.mark.long
def test_a_shared_footer_leaves_the_gain_as_it_is(build, texts, tmp_path):
    figures, long_texts = [], [text for text in texts if len(text) > 300]
    for name, footer in (("clean", ""), ("footed", FOOTER)):
        corpus = write_jsonl(
            tmp_path / f"{name}.jsonl", [text.replace(". ", ".\ufffc", 1) + footer for text in long_texts]
        )
        with gramtable.open(build(corpus, tmp_path / name, "ingest.held_out=30")) as table:
            reader = table.reader
            figures.append(reader.generation.calibrations()[0].figures)
            documents = held_out_text(reader, 32_768)
            assert len(reader.held_out()) > len(documents) == reader.manifest.counts["select"]["held_out"]
    assert not any(document.is_new[-30:].any() for document in documents)
    lows, highs = zip(*(each["interval"] for each in figures), strict=True)
    assert max(lows) < min(highs)  # the footer changes the hashes, so other documents are held out


@pytest.mark.long
def test_a_table_with_none_held_out_is_calibrated_on_other_text(cli, build, texts, model, tmp_path, capsys):
    corpus, other = write_jsonl(tmp_path / "corpus.jsonl", texts[:60]), write_jsonl(tmp_path / "new.jsonl", texts[60:])
    out = build(corpus, tmp_path / "table", "ingest.held_out=0")
    remedy = f"gramtable calibrate {out} --input PATH"
    assert remedy in capsys.readouterr().err
    assert remedy in cli("inspect", out).out
    assert remedy in cli("calibrate", out, status=1).err
    with gramtable.open(out) as table, pytest.warns(UserWarning, match="--input PATH"), gramtable.attach(model, table):
        pass
    figures = json.loads(cli("calibrate", out, "--input", other, "--json").out)
    assert figures["interval"][1] < -0.5
    assert "held_out" not in read_manifest(out).files
    build(corpus, out, "ingest.held_out=0")
    assert remedy not in capsys.readouterr().err
    assert json.loads(cli("inspect", out, "--json").out)["calibrations"] == [figures]
