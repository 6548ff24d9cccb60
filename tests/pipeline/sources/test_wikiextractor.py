import pytest

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import GAP, Document, Malformed, Skipped
from tests.support.reading import records_of, texts_of


def doc(title, text, number=1):
    return f'<doc id="{number}" url="?curid={number}" title="{title}">\n{title}\n\n{text}\n\n</doc>\n'


def saved(folder, *docs, encoding="utf-8"):
    path = folder / "wiki_00"
    path.write_bytes("".join(docs).encode(encoding))
    return path


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_documents_lose_their_title_line_and_their_escapes(tmp_path, encoding, line_end):
    text = doc('R&amp;D "Café"', "R&amp;D is a café.\nHistory.\nIt opened.", 12) + doc("Redirect", "")
    assert records_of(saved(tmp_path, text.replace("\n", line_end), encoding=encoding)) == [
        Document("12", 'R&D "Café"', "R&D is a café.\n\nHistory.\n\nIt opened.", url="?curid=12"),
        Skipped("empty"),
    ]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Ely () is a city.", "Ely @ is a city."),
        ("Ada (; ; born 1815) wrote f() once.", "Ada (@ born 1815) wrote f() once."),
        ("It covers . In , it was  long . . . or so.", "It covers @. In @, it was @ long . . . or so."),
        ("It has a beam of and runs from to the sea.", "It has a beam of @ and runs from @ to the sea."),
        ("Let formula_12 be codice_3 here.", "Let @ be @ here."),
        ('It fell.&lt;ref name="a"&gt;&lt;/ref&gt; It rose.', "It fell. It rose."),
        ("Section::::History.\nBULLET::::- One", "History.\n\nOne"),
    ],
)
def test_what_it_dropped_is_marked_and_what_it_leaked_goes(tmp_path, written, read):
    assert texts_of(saved(tmp_path, doc("A", written))) == [read.replace("@", GAP)]


def test_links_are_names(tmp_path):
    text = (
        'By &lt;a href="River%20Ouse"&gt;the Ouse&lt;/a&gt;, <a href="Ely">Ely</a> and <a href="http%3A//a.org">so</a>.'
    )
    assert records_of(saved(tmp_path, doc("A", text))) == [
        Document("1", "A", "By the Ouse, Ely and so.", ("the Ouse", "Ely"), url="?curid=1")
    ]


def test_broken_documents_are_set_aside_with_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100)
    unclosed = doc("A", "Cut.").removesuffix("</doc>\n")
    docs = unclosed, doc("B", "Whole."), "stray\ntext\n", doc("C", "x" * 200), doc("D", "some\n" * 30), unclosed
    assert records_of(saved(tmp_path, *docs)) == [
        Malformed("line 1", "its <doc> has no </doc>"),
        Document("1", "B", "Whole.", url="?curid=1"),
        Malformed("line 12", "it is outside any <doc>"),
        Malformed("line 14", limits.TOO_LONG),
        Malformed("line 20", limits.TOO_LONG),
        Malformed("line 56", "its <doc> has no </doc>"),
    ]
