"""What a document carries besides its text: its title, description, URL, page and lead."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramtable_pipeline.sources.document import GAP
from tests.support.documents import docx, pdf, zipped
from tests.support.reading import documents_of

KEY = "ghp_" + "Zq7xVj" * 6
FILLER = "Some words.\n\n" * 12_000
URL = "https://coast.example/mill"


@pytest.fixture
def read(saved_as):
    return lambda name, content, **settings: documents_of(saved_as({name: content}), **settings)


def record(**fields):
    return json.dumps({"text": "Words.", **fields})


def styled(style, text):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


@pytest.mark.parametrize(
    ("written", "title"),
    [
        (r'Batch\-Get \(v2\)<a name="API_Batch"></a>', "Batch-Get (v2)"),
        ("The **big** [`mill`](a.md) &amp; List<String>", "The big mill & List<String>"),
        (r"On *sets* $\{x\}\,a*b*c$ of Schr\"odinger", r"On sets $\{x\}\,a*b*c$ of Schr\"odinger"),
        (r"From \$5 to \$9, in `$a$`", "From $5 to $9, in $a$"),
        ("C#", "C#"),
    ],
)
def test_a_title_is_plain_text(read, written, title):
    assert read("a.md", f"# {written} ##\nWords.")[0].title == title
    assert read("a.md", f"---\ntitle: '{written}'\n---\nWords.")[0].title == title
    assert read("a.jsonl", record(title=written))[0].title == title


@pytest.mark.parametrize(
    ("name", "content", "title"),
    [
        ("a.md", "<!-- A\nlicence -->\n\n# Tides\n", "Tides"),
        ("a.txt", "Tides\n=====\nWords.", "Tides"),
        ("a.rst", "=====\nTides\n=====\nWords.", "Tides"),
        ("Sea notes.md", "Words.\n\n# Later\n", "Sea notes.md"),
        ("a.md", "## Minor\nWords.", "a.md"),
        ("a.md", "# ![](logo.png)\nWords.", "a.md"),
        ("a.html", "<h1>Tides</h1>Words.", "Tides"),
        ("a.html", "<title>The &lt;br> tag</title><h1>Tides</h1>", "The <br> tag"),
        ("a.html", "---\ntitle: Tides\n---\n<p>Words.", "Tides"),
        ("a.html", "<pre># A comment</pre>", "a.html"),
        ("a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": "# A comment"}]}), "a.ipynb"),
        ("a.docx", docx(styled("Normal", "Draft") + styled("Title", "Tides"), title="A template"), "Tides"),
        ("a.docx", docx(styled("Heading1", "Preface"), title="Tides"), "Tides"),
        ("a.docx", docx(styled("Heading1", "Tides")), "Tides"),
        ("a.docx", docx(styled("Normal", "Words.")), "a.docx"),
        ("a.jsonl", record(text="# Tides"), ""),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_is_titled_by_what_it_declares_or_its_opening_heading_or_its_name(read, name, content, title):
    [document] = read(name, content)
    assert (document.title, document.is_code) == (title, False)


@pytest.mark.parametrize("name", ["a.py", "a.YAML", "a.toml"])
def test_code_has_no_headings(read, name):
    documents = read(name, f"# A comment\n\f\n{FILLER}")
    assert {(each.title, each.is_code, each.lead, each.page) for each in documents} == {(name, True, "", None)}


@pytest.mark.parametrize("name", ["README", "notes.2", "a.Rmd", "To Dr. Lee"])
def test_other_files_are_prose(read, name):
    assert [(each.title, each.is_code) for each in read(name, "# Tides\n")] == [("Tides", False)]


@pytest.mark.parametrize(
    "front",
    [
        f"---\nurl: {URL}\ndescription: Ann's mill: old\n---\n",
        f"---\nurl: {URL} # moved\ndescription: 'Ann''s mill: old'\n---\n",
        f"---\nurl: {URL}\ndescription: >-\n  Ann's\n  mill: old\ntags: [a]\n---\n",
        f"---\nurl: {URL}\ndescription: |\n  Ann's\n\n  *mill*: old\n---\n",
        f'+++\nurl = "{URL}"\ndescription = """\nAnn\'s\nmill: old"""\n[menu]\nurl = "/other"\n+++\n',
        f'---\nurl: {URL}\ndescription: "Ann\'s mill: old"\ndeep: {"[" * 600}\n---\n',
        f'<html><meta name="Description" content="Ann\'s\nmill: old"><link rel="canonical" href="{URL}"><pre>',
    ],
    ids=range(7),
)
def test_the_first_piece_has_the_description_and_all_have_the_url(read, front):
    first, *later = read("a.md", front + FILLER)
    assert (first.description, first.url) == ("Ann's mill: old", URL)
    assert {(each.description, each.url) for each in later} == {("", URL)}


def test_front_matter_is_read_without_pyyaml(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert read("a.md", '---\ntitle: "Tides"\n---\nWords.')[0].title == "Tides"


@pytest.mark.parametrize(
    ("fields", "url", "page"),
    [
        ({"id": 1, "URL": "/mill", "page": 7}, "/mill", 7),
        ({"url": None, "link": URL, "page_number": "12"}, URL, 12),
        ({"source_url": URL, "page": 3.0}, URL, 3),
        ({"link": "strong", "page": "Home"}, "", None),
        ({"url": {"a": 1}, "page": True}, "", None),
        ({"id": 1, "url": "data:" + "a" * 5000, "page": 10**30}, "", None),
        ({"name": "Mill", "identifier": 1, "url": URL, "article_body": {"wikitext": "Words."}}, URL, None),
    ],
)
def test_a_records_url_and_page(read, fields, url, page):
    assert [(each.url, each.page) for each in read("a.jsonl", record(**fields))] == [(url, page)]


def test_columns_give_a_url_and_a_page_too(tmp_path):
    pq.write_table(pa.table({"text": ["Words."], "link": [URL], "page": [4]}), tmp_path / "a.parquet")
    assert [(each.url, each.page) for each in documents_of(tmp_path)] == [(URL, 4)]


def test_wikimedias_html_keeps_its_headings(read):
    article = {"name": "Mill", "identifier": 1, "article_body": {"html": "<h2>Past</h2><p>Words."}}
    assert read("a.jsonl", json.dumps(article))[0].text == "## Past\n\nWords."


@pytest.mark.parametrize("name", ["a.pdf", "a.txt"])
def test_each_piece_knows_the_page_that_it_starts_on(read, name):
    pages = ["" if number in (1, 2, 9) else f"Page {number} goes on and on.\n" * 40 for number in range(1, 200)]
    documents = read(name, pdf(*pages) if name == "a.pdf" else "\f".join(pages))
    assert len(documents) > 5
    for document in documents:
        for number, text in enumerate(document.text.split("\f"), document.page):
            assert not text.strip() or text.split()[1] == str(number)


def test_blank_pages_are_no_text(read):
    assert read("a.pdf", pdf("", "")) == []


def test_a_later_piece_has_the_headings_and_the_tables_header_above_it(read):
    documents = read("a.md", f"# Mills\n## Old\n{FILLER}## New\n\n| A | B |\n|---|---|\n" + "| 1 | 2 |\n" * 20_000)
    leads = list(dict.fromkeys(document.lead for document in documents))
    assert leads[:2] + leads[-1:] == ["", "# Mills\n## Old\n", "# Mills\n## New\n| A | B |\n|---|---|\n"]


def test_a_lead_does_not_pass_from_one_file_to_the_next(saved_as):
    documents = documents_of(saved_as({"a.zip": zipped({"a.md": f"# Mills\n{FILLER}", "b.md": FILLER})}))
    assert {document.lead for document in documents if "b.md" in document.id} == {""}


def test_no_field_holds_a_secret(read):
    front = f"---\nurl: {URL}/{KEY}\ndescription: Use {KEY}\n---\n"
    text = f"# A\\-1 Zqxv\n## {KEY}\nHIDE\n### Zqxv\nSHOW\n{FILLER}"
    documents = read("a.md", front + text, redact=("(?s)HIDE.*?SHOW", r"A\\-1 \w+"))
    assert (documents[0].description, documents[1].lead) == (f"Use {GAP}", f"# {GAP}\n## {GAP}\n")
    assert KEY not in repr(documents)
    assert "Zqxv" not in repr(documents)


@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("https://ann:hunter@coast.example/a@b", f"https://{GAP}@coast.example/a@b"),
        (
            f"{URL}?id=7&access_token=abc&X-Amz-Signature=0f#top",
            f"{URL}?id=7&access_token={GAP}&X-Amz-Signature={GAP}#top",
        ),
        (f"{URL}?author=ann&q=\ud83d", f"{URL}?author=ann&q={GAP}"),
    ],
    ids=range(3),
)
def test_a_url_holds_no_password_or_token(read, url, stored):
    assert read("a.jsonl", record(id=1, url=url))[0].url == stored
