import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import xxhash

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable.storage.sizes import format_size, parse_size
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.inspection import caching, phrases
from gramtable_pipeline.sources.source import documents_in
from gramtable_pipeline.writing.work import report_path
from tests.support.files import table_contents, write_jsonl

HOSTILE = '<script>alert("&")</script><img src=x>\x1b[2J\u202e'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.sections, self._title, self._tag = set(), set(), {}, "", ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self._tag == "h2" and data.strip() and data not in self.sections:
            self._title, self._tag = data, ""
        self.sections[self._title] = self.sections.get(self._title, "") + f"|{data}" * bool(data.strip())


@pytest.fixture(scope="module")
def built(build_samples, tmp_path_factory):
    return build_samples(tmp_path_factory.mktemp("report") / "table")


def test_a_build_writes_a_report_that_a_copy_gives_again(cli, built, tmp_path):
    copy = shutil.copytree(built, tmp_path / "elsewhere" / built.name)
    cli("report", copy, "--out", tmp_path / "new" / "page.html")
    assert (tmp_path / "new" / "page.html").read_bytes() == report_path(built).read_bytes()
    assert (
        " ".join(read_manifest(built).seconds)
        == "ingest tokenize select entities mine rank passages postings publish embed dense write scorer calibrate"
    )


def test_the_report_lists_the_held_out_documents_as_search_names_them(built, samples):
    texts = {document.text for document in documents_in([str(samples)], IngestConfig())}
    held_out = sorted(texts, key=lambda text: xxhash.xxh3_128_digest(text.encode()))[:6]
    with gramtable.open(built) as table:
        found = [table.search(text[:300], k=1)[0] for text in held_out]
        listed = [(each.source, each.id, each.title) for each in table.reader.held_out_documents()]
    assert listed == [(passage.source, passage.document, passage.title) for passage in found]
    section = Page(report_path(built)).sections["Held-out documents"]
    assert all("|".join(filter(None, names)) in section for names in listed)


def test_the_report_has_the_tables_figures(cli, table_folder, naive, tmp_path):
    cli("report", table_folder, "--out", tmp_path / "page.html")
    sections, figures = Page(tmp_path / "page.html").sections, json.loads(cli("inspect", table_folder, "--json").out)

    counts = sorted((naive.counts[phrase] for phrase in naive.phrases), reverse=True)
    ranks = np.geomspace(1, len(counts), 2000).round().astype(int)
    slope = np.polyfit(np.log(ranks), np.log(np.array(counts)[ranks - 1]), 1)[0]
    assert float(re.search(r"exponent is \|([\d.]+)", sections["Zipf plot"])[1]) == pytest.approx(-slope, abs=0.02)
    assert f"|3-grams|{sum(len(phrase) == 3 for phrase in naive.phrases):,}|" in sections["Entries by order"]
    assert "documents counted|152" in sections["What ingest kept"]
    assert f"|index|{format_size(figures['bytes']['index'])}|" in sections["Bytes per part"]
    assert f"to {figures['calibrations'][0]['memory_perplexity']:.2f}" in sections["Measured gain"]
    assert "no interval" in sections["Measured gain"]
    assert "did not list them" in sections["Held-out documents"]
    assert list(figures["seconds"]) == ["ingest", "tokenize", "select", "mine", "rank", "embed", "write", "calibrate"]
    assert all(
        f"|{stage}|{seconds:.1f} s" in sections["Time per stage"] for stage, seconds in figures["seconds"].items()
    )
    assert all(map(parse_size, re.findall(r'(?:dram|gpu)="(.*?)"', sections["Hit rate against cache size"]), "ab"))


def test_the_predicted_hit_rates_are_those_of_a_table_opened_with_that_budget(table_folder, monkeypatch):
    monkeypatch.setattr(caching, "_MOST_TOKENS", 16 * 36)
    with gramtable.open(table_folder, dram=0) as table:
        reader = table.reader
        curves, (trace, _) = caching.curves_of(reader), caching.traces_of(reader, [p[:16] for p in reader.held_out()])
    assert curves.dram[0].hit_rate < 0.5
    assert curves.dram[-1].hit_rate == curves.gpu[-1].hit_rate == 1
    for budget, predicted in curves.dram[::3]:
        with gramtable.open(table_folder, dram=budget) as table:
            for blocks in trace:
                table.reader.tiers.read(blocks)
            hits = table.stats()["hits"]
        assert hits["dram"] / (hits["dram"] + hits["ssd"]) == pytest.approx(predicted, abs=0.02)


@pytest.mark.long
def test_corpus_text_stays_text_and_the_report_is_no_part_of_the_corpus(cli, build, tmp_path, monkeypatch):
    name = "Ada <b>Lovelace"
    days = ("one", "two", "three", "four", "five", "six")  # or the sentence would be boilerplate
    texts = [f"We met {name} on day {n}, and {name} wrote {HOSTILE} that {n} for Charles Babbage." for n in days]
    (corpus := tmp_path / "corpus").mkdir()
    write_jsonl(corpus / "a.jsonl", texts)
    out = build(corpus, corpus / "<i>table\x1b", "mine.entities=fast", "mine.max_order=2")
    page, whole = Page(report_path(out)), table_contents(out)
    assert "Charles Babbage|6" in page.sections["Top entities"]
    monkeypatch.setattr(phrases, "most_frequent", lambda *_: [(HOSTILE, 2)])
    cli("report", out, "--out", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert HOSTILE[:-5] + r"\x1b[2J\u202e" in page.sections["Top terms"]
    assert "<i>table\\x1b" in page.sections[""]
    assert page.tags.isdisjoint({"script", "img", "b", "i", "link"})
    assert page.attributes.isdisjoint({"src", "href"})
    assert "no held-out text" in page.sections["Hit rate against cache size"]
    for arguments in (("lookup", out, HOSTILE), ("inspect", out), ("lookup", out, HOSTILE, "--json")):
        assert "\x1b" not in (printed := cli(*arguments).out)
        assert "\u202e" not in printed
    seconds = read_manifest(out).seconds
    build(corpus, out, "mine.entities=fast", "mine.max_order=2")
    assert (table_contents(out), read_manifest(out).seconds) == (whole, seconds)


@pytest.mark.long
def test_the_names_of_held_out_documents_stay_text(build, texts, tmp_path):
    copies = [f"{number}. {max(texts, key=len)}" for number in range(10)]
    rows = [{"id": f"<b>{number}", "title": HOSTILE, "text": text} for number, text in enumerate(texts[:10] + copies)]
    (corpus := tmp_path / "<i>.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = build(corpus, tmp_path / "table", "ingest.held_out=10", last_stage="write")
    page, counts = Page(report_path(out)), read_manifest(out).counts["select"]
    section = page.sections["Held-out documents"]
    title = HOSTILE[:-5].replace("<img src=x>", "") + r"\x1b[2J\u202e"  # a title loses its images
    assert section.count("|<i>.jsonl|<b>") == section.count(title) == 10
    assert section.count("repeats the corpus") == counts["held_out_but_repeating_the_corpus"] > 0
    assert page.tags.isdisjoint({"script", "img", "b", "i"})


def test_every_kind_and_release_of_table_has_a_report(cli, state_tables, model_folder, tmp_path):
    cli("pack", model_folder, "--tensor", "embed_tokens", "--out", tmp_path / "rows")
    for table, expected in (
        (tmp_path / "rows", "|rows|"),
        (state_tables["mamba"], "|states|"),
        (Path(__file__).parents[1] / "fixtures/version-1", "|index|"),
    ):
        cli("report", table, "--out", tmp_path / "page.html")
        assert expected in Page(tmp_path / "page.html").sections["Bytes per part"]
    assert (
        "part of the table" in cli("report", tmp_path / "rows", "--out", tmp_path / "rows/manifest.json", status=1).err
    )
    assert "is a folder" in cli("report", tmp_path / "rows", "--out", tmp_path, status=1).err
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "Not a regular file" in cli("report", tmp_path / "rows", "--out", pipe, status=1).err
    assert pipe.is_fifo()
