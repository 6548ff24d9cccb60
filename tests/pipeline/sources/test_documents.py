import gzip
import json

import brotli
import pytest

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document, Malformed, Skipped
from gramtable_schemas.errors import Error
from tests.support.documents import docx, pdf, warc_record, warc_response
from tests.support.reading import notices_of, records_of, texts_of

PAGE = """<!DOCTYPE html><html><head><title>A  mill</title><style>p{color:red}</style></head><body><nav>Home</nav>
<h1>Mills<a class="headerlink" href="#">¶</a></h1><p>The café <b>turns</b>
 by sea &amp; moon.</p><p hidden>No.</p><pre>if a:\n    b()</pre>
<script>track()</script><div><footer>Terms</footer></div>"""
PAGE_TEXT = "# Mills\n\nThe café turns by sea & moon.\n\n```\nif a:\n    b()\n```"
UNCONVERTED = Skipped("files that can't be converted")


def paragraph(runs):
    return f"<w:p><w:r>{runs}</w:r></w:p>"


@pytest.mark.parametrize("name", ["a.html", "a.txt", "a"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_html_gives_its_visible_text(saved_as, name, encoding):
    assert records_of(saved_as({name: PAGE.encode(encoding)})) == [Document(name, "A mill", PAGE_TEXT)]


@pytest.mark.parametrize(
    ("name", "markup"),
    [
        ("a.html", "Some <b>words</b>."),
        ("a.html", "---\nlayout: page\n---\n<p>Some words."),
        ("a.xhtml", '<html><title/><script src="a.js"/><body>Some words.'),
        ("a", '<?xml version="1.0"?>\n<!-- saved -->\n<html lang="en">Some words.'),
    ],
)
def test_html_in_other_guises(saved_as, name, markup):
    assert texts_of(saved_as({name: markup})) == ["Some words."]


def table(*rows):
    return "<table>" + "".join(f"<tr>{row}" for row in rows) + "</table>"


GRID = table("<th>A<th>B", "<td>1<td>2")
GRID_TEXT = "| A | B |\n| --- | --- |\n| 1 | 2 |"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("One<h3>Two<br><b>lines</b></h3>More<h2> </h2><h4 hidden>No</h4>", "One\n\n### Two lines\n\nMore"),
        ("<ol start=3><li>A<li>B</ol>", "3. A\n4. B"),
        ("<form><header><h1>Top</h1></header>10<sup>6</sup> of H<sub>2</sub>O</form>", "# Top\n\n10⁶ of H₂O"),
        ("<p>Use &lt;b>, *a* and <a href=x>_b_</a>.<p># c", "Use <b>, *a* and _b_.\n\n\\# c"),
        ("<div>" * 200 + "Deep", "Deep"),
        ("<nav><h1>Menu</h1>" + GRID + "</nav>Words", "Words"),
        ("<pre>  # a\n\n```\n<b>b</b>\n</pre>After", "````\n  # a\n\n```\nb\n````\n\nAfter"),
        (f"Before{GRID}{GRID}After", f"Before\n\n{GRID_TEXT}\n\n{GRID_TEXT}\n\nAfter"),
        (
            table("<td><td>B<td>C", "<td><p>a|b<p>c<td><td><pre>d\ne</pre><script>no()</script>", "<td>f"),
            "|  | B | C |\n| --- | --- | --- |\n| a\\|b c |  | `d e` |\n| f |  |  |",
        ),
        (
            table("<th>A<th>B<th>C", "<td rowspan=2>a<td colspan=2>b", "<td>c<td>d", "<td colspan=x>e<td>f<td>g"),
            "| A | B | C |\n| --- | --- | --- |\n| a | b | |\n| a | c | d |\n| e | f | g |",
        ),
        (GRID.replace("<tr>", "<caption>Sizes</caption><tr>", 1), f"Sizes\n\n{GRID_TEXT}"),
        (GRID.replace("</table>", "<tr hidden><td>3<td>4</table>"), GRID_TEXT),
        (table("<td>One", "<td>Two"), "One\n\nTwo"),
        (table("<td><td>Top", f"<td><td>{GRID}"), f"Top\n\n{GRID_TEXT}"),
        (table("<td><td><h1>Top</h1>", "<td><td>Words"), "# Top\n\nWords"),
    ],
)
def test_headings_data_tables_and_code_become_markdown(saved_as, markup, text):
    assert texts_of(saved_as({"a.html": f"<body>{markup}"})) == [text]


def test_a_long_table_is_converted_within_the_limit_on_time(saved_as):
    text = "".join(texts_of(saved_as({"a.html": table(*["<td>a<td>b"] * 5000)})))
    assert text.count("| a | b |") == 5000


def test_a_word_documents_headings_and_tables_become_markdown(saved_as):
    heading = '<w:p><w:pPr><w:pStyle w:val="Heading2"/></w:pPr><w:r><w:t>Sizes</w:t></w:r></w:p>'
    rows = ("".join(f"<w:tc>{paragraph(f'<w:t>{cell}</w:t>')}</w:tc>" for cell in row) for row in ("AB", ("", "2")))
    body = heading + "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in rows) + "</w:tbl>"
    assert texts_of(saved_as({"a.docx": docx(body)})) == ["## Sizes\n\n| A | B |\n| --- | --- |\n|  | 2 |"]


def test_an_error_page_does_not_pass_for_the_corpus_that_it_replaced(saved_as):
    with pytest.raises(Error, match="not valid JSON"):
        texts_of(saved_as({"corpus.jsonl": PAGE}))


@pytest.mark.parametrize("name", ["a.pdf", "2301.00001v2.pdf", "a"])
def test_a_pdf_gives_its_pages_with_hyphenated_words_joined(saved_as, name):
    path = saved_as({name: pdf("The mill is con-\nnected to\nthe sea.", "It turns.")})
    assert records_of(path) == [Document(name, name, "The mill is connected to the sea.\n\f\nIt turns.", page=1)]


def test_a_scanned_or_damaged_file_is_skipped_by_name_and_fails_no_folder(cli, saved_as):
    files = {"scan.pdf": pdf(b"0 0 9 9 re f"), "cut.pdf": b"%PDF-1.4\n1 0", "cut.docx": docx("")[:99], "a.md": "Words."}
    printed = cli("preview", saved_as(files))
    assert "scan.pdf: it is a scanned PDF" in printed.err
    assert "cut.pdf: it can't be converted" in printed.err
    assert "1 documents, 2 files that can't be converted, 1 scanned PDFs" in printed.err


@pytest.mark.parametrize("name", ["a.docx", "a"])
def test_a_word_document_gives_its_paragraphs_tables_and_footnotes(saved_as, name):
    body = paragraph('<w:t>One</w:t><w:br/><w:t>line.</w:t><w:footnoteReference w:id="1"/>')
    body += f"<w:tbl><w:tr><w:tc>{paragraph('<w:t>A cell.</w:t>')}</w:tc></w:tr></w:tbl>"
    body += "<w:p><w:del><w:r><w:delText>Gone.</w:delText></w:r></w:del></w:p>"
    note = f'<w:footnote w:id="1">{paragraph("<w:t>A note.</w:t>")}</w:footnote>'
    [text] = texts_of(saved_as({name: docx(body, note)}))
    assert text.replace("|", "").replace("---", "").split() == ["One", "line.", "A", "cell.", "A", "note."]


@pytest.mark.parametrize("name", ["a.ipynb", "a.txt"])
def test_a_notebook_gives_its_cells_without_outputs(saved_as, name):
    cells = [
        {"cell_type": "markdown", "source": ["# Tides\n", "![](data:image/png;base64,iVBORw0K)"]},
        {"cell_type": "code", "source": "fit()", "outputs": [{"text": ["Printed."]}]},
        {"cell_type": "code", "source": []},
    ]
    path = saved_as({name: json.dumps({"cells": cells, "nbformat": 4}, indent=1)})
    assert records_of(path) == [Document(name, "Tides", "# Tides\n![]()\n\n```\nfit()\n```")]


def test_an_old_notebook(saved_as):
    notebook = {"nbformat": 2, "worksheets": [{"cells": [{"input": ["a()", "b()"], "outputs": ["Printed."]}]}]}
    assert texts_of(saved_as({"a.ipynb": json.dumps(notebook)})) == ["```\na()\nb()\n```"]


def test_a_long_document_is_cut_as_a_text_is(saved_as):
    documents = records_of(saved_as({"a.html": "<title>T</title>" + "<p>Some words." * 9000}))
    assert "".join(document.text for document in documents) == "\n\n".join(["Some words."] * 9000)
    assert [document[:2] for document in documents[:2]] == [("a.html", "T"), ("a.html#2", "T")]


def test_a_file_past_the_size_limit_is_skipped(saved_as, monkeypatch):
    monkeypatch.setattr(limits, "CONVERTED_BYTES", 100)
    path = saved_as({"a.html": PAGE})
    assert records_of(path) == [UNCONVERTED]
    assert "larger than the limit" in notices_of(path)[0].warning


def test_a_word_document_is_refused_by_the_size_that_it_declares(saved_as):
    [notice] = notices_of(saved_as({"a.docx": docx(" " * (limits.CONVERTED_BYTES + 1))}))
    assert "limit of 128 MiB of XML" in notice.warning


def test_a_file_that_crashes_the_converter_costs_only_itself(saved_as):
    folder = saved_as({"a.html": "<font>a" * 20_000, "b.html": PAGE})
    assert records_of(folder) == [UNCONVERTED, Document("b.html", "A mill", PAGE_TEXT)]


@pytest.mark.slowest
def test_a_file_that_takes_too_long_costs_only_itself(cli, saved_as):
    printed = cli(
        "preview", saved_as({"a.html": "<a " + " ".join(map("a{:x}".format, range(150_000))) + ">", "b.html": PAGE})
    )
    assert "a.html: it takes longer to convert than the limit" in printed.err
    assert json.loads(printed.out)["text"] == PAGE_TEXT


def chunked(data):
    return b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)


CRAWL = [
    warc_record("warcinfo", b"software: a crawler", "application/warc-fields"),
    warc_record("request", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"),
    warc_response(PAGE.encode(), headers="Content-Encoding: none\r\n"),
    warc_response(
        chunked(gzip.compress(b"<p>Packed.")), headers="Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n"
    ),
    warc_response(brotli.compress(b"<p>Tighter."), headers="Content-Encoding: br\r\n"),
    warc_response("<p>Привет".encode("koi8-r"), "text/html; charset=KOI8-R"),
    warc_response(b"<p>Not found.", status="404 Not Found"),
    warc_response(b"body{color:red}", "text/css"),
    warc_response(pdf("Typeset."), "application/pdf"),
    warc_record("conversion", b"Extracted.", address="<https://coast.example/wet>"),
]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_crawl_gives_its_pages_and_none_of_its_headers(saved_as, pack):
    records = records_of(saved_as({"crawl": b"".join(map(pack, CRAWL))}))
    documents = [record for record in records if isinstance(record, Document)]
    assert [document.text for document in documents] == [
        PAGE_TEXT,
        "Packed.",
        "Tighter.",
        "Привет",
        "Typeset.",
        "Extracted.",
    ]
    assert (documents[0].title, documents[-1].id) == ("A mill", "https://coast.example/wet")
    assert [document.url for document in documents] == [document.id for document in documents]
    assert [document.page for document in documents] == [None] * 4 + [1, None]
    assert sum(isinstance(record, Skipped) for record in records) == 4


@pytest.mark.parametrize("charset", ["none", "base64", "zip", "undefined"])
def test_a_page_whose_charset_is_no_encoding_is_read(saved_as, charset):
    page = warc_response("<p>The café opens.".encode(), f"text/html; charset={charset}")
    assert texts_of(saved_as({"a.warc": page})) == ["The café opens."]


def test_a_cut_crawl_is_refused(saved_as):
    for size in range(1, len(CRAWL[-1]) - len("\r\n\r\n"), 3):
        with pytest.raises(Error, match=r"a\.warc is cut short"):
            records_of(saved_as({"a.warc": CRAWL[0] + CRAWL[-1][:size]}))


def test_a_page_past_the_limit_costs_only_itself(saved_as):
    bomb = warc_response(gzip.compress(b"a" * (limits.RECORD_CHARACTERS + 9), 1), headers="Content-Encoding: gzip\r\n")
    bad, good = records_of(saved_as({"a.warc": bomb + CRAWL[-1]}))
    assert (bad, good.text) == (Malformed("record 1", limits.TOO_LONG), "Extracted.")
