import csv
import io

import pytest

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document, Malformed, Skipped
from tests.support.reading import notices_of, records_of, texts_of

TEXTS = ["The crème sets; then, it cools.", 'She said "stop" | twice.\n\nThen\tleft.', "A plain one."]
DOCUMENTS = [Document(f"n{number}", f"Title {number}", text) for number, text in enumerate(TEXTS)]


def table(rows=None, **style):
    file = io.StringIO()
    rows = rows or [("ID", "Title", "Text"), *(document[:3] for document in DOCUMENTS)]
    csv.writer(file, lineterminator="\n", **style).writerows(rows)
    return file.getvalue()


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="corpus.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return to_file


@pytest.mark.parametrize("name", ["corpus.csv", "corpus.tsv", "corpus.txt"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_separators(write, name, separator, quoting):
    assert records_of(write(table(delimiter=separator, quoting=quoting), name)) == DOCUMENTS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends(write, encoding, newline):
    assert records_of(write(table(delimiter=";").replace("\n", newline), encoding=encoding)) == DOCUMENTS


@pytest.mark.parametrize(("above", "separator"), [("sep=;\n", ";"), ("sep=^\n", "^"), ("\n,,\n\n", ",")])
def test_lines_that_say_nothing_are_not_counted(write, above, separator):
    assert records_of(write(above + table(delimiter=separator) + "\n" + separator * 2 + "\n")) == DOCUMENTS


@pytest.mark.parametrize(
    "title", ["Notes", "Notes,,", "Notes, May 2024", "Exported text,,", "Text", "Notes; text", "Source,Survey,Spring"]
)
@pytest.mark.parametrize("name", ["corpus.csv", "corpus.txt"])
def test_a_title_above_the_header_is_counted(write, title, name):
    assert records_of(write(f"{title}\n\n{table()}", name)) == [Skipped("lines above a header"), *DOCUMENTS]


def test_padding_and_joined_files(write):
    content = 'id, text, \n1, "One, two", \nid, text, \n2, Three, \n'
    assert records_of(write(content)) == [
        Document("1", "", "One, two"),
        Skipped("repeated headers"),
        Document("2", "", "Three"),
    ]


def test_a_survey_whose_columns_are_questions(write):
    assert texts_of(write("Review Text|Did you like it?\nYes, more text|1\nNo, none|2\n")) == [
        "Did you like it?: 1\n\nYes, more text",
        "Did you like it?: 2\n\nNo, none",
    ]


def test_a_large_field(write):
    text = "Many words, and lines.\n" * 50_000
    assert texts_of(write(table([("id", "text"), (1, text), (2, "Next.")]))) == [text, "Next."]


def test_tabs_with_bare_quotes(write):
    texts = ['"Stop," she said.', '"It opens here', "and goes on", 'to the height of 5"', 'a "b" c', '"never closed']
    assert texts_of(write("id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts)), "c.tsv")) == texts


@pytest.mark.parametrize("above", ["", "My notes\n", "Notes, May 2024\n", "Exported text\n"])
def test_a_single_column_is_never_cut_at_a_comma(write, above):
    content = above + 'Text\nOne, more text\n"Three,\n""four"""\n\nFive; six, seven\n"Eight," he said.\n'
    assert texts_of(write(content)) == ["One, more text", 'Three,\n"four"', "Five; six, seven", '"Eight," he said.']


@pytest.mark.parametrize("bad", ["2,Cut, here,x", "2,Cut", "2", '2,"Never closed,x', '2,"A "bare" quote",x'])
def test_a_bad_row_costs_only_itself(write, bad):
    first, broken, last = records_of(write(f'id,text,note\n1,"First\nrow.",x\n{bad}\n3,Last.,x\n'), text_field="text")
    assert (first.text, broken.position, last.text) == ("First\nrow.", "line 4", "Last.")


def test_a_short_row_is_kept_if_its_text_is_whole(write):
    assert texts_of(write("id,text,note,more\n1,One.,x\n3,Two.,x,y,,\n"), text_field="text") == ["One.", "Two."]


def test_record_size_is_limited(write, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 100)
    records = records_of(write(f'id,text\n1,{"x" * 500}\n2,"open\n' + "3,Sound.\n" * 40))
    assert [record.position for record in records[:2] if "limit" in record.reason] == ["line 2", "line 3"]
    assert [record.text for record in records[2:]] == ["Sound."] * 40


def test_rows_whose_quotes_never_close_are_all_counted(write):
    first, *rest = records_of(write("id,text\n1,Sound.\n" + 'x","y\n' * 5000))
    assert (first.text, len(rest), {type(record) for record in rest}) == ("Sound.", 5000, {Malformed})


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("id;Sort;Price\nk1;Bean;3,40\nk2;;2\n", ["id: k1\nSort: Bean\nPrice: 3,40", "id: k2\nPrice: 2"]),
        ("Seed list,,\n\nSort,Size,Size\nBean,1,2\n", ["Sort: Bean\nSize: 1\nSize (3): 2"]),
        ("Town, 2020, 2021\nLeith, 5, 6\n", ["Town: Leith\n2020: 5\n2021: 6"]),
        (",Code,Text\n0,E-41,The guard is open.\n", ["Code: E-41\n\nThe guard is open."]),
        ("Remarks\nGood, but slow\nFine, thanks\n", ["Remarks: Good, but slow", "Remarks: Fine, thanks"]),
        ("1,The first one.\n2,More text\n", ["1\nThe first one.", "2\nMore text"]),
        (",text\n0,the pump is loud\n", ["the pump is loud"]),
        ("Order No.,2024\nA1,5\n", ["Order No.: A1\n2024: 5"]),
        ("the pump is loud\nit leaks\n", ["the pump is loud", "it leaks"]),
        ("One line.\nAnother line.\n", ["One line.", "Another line."]),
    ],
    ids=range(10),
)
def test_a_row_keeps_every_column_under_its_header(write, content, texts):
    assert texts_of(write(content)) == texts


def test_a_named_column_is_read_alone(write):
    assert texts_of(write("key;story\nk1;Some text\n"), text_field="Story") == ["Some text"]


@pytest.mark.parametrize(
    "prose",
    [
        "Well, text\nYes, indeed\nNo, never\n",
        "Abstract\nWe study tides, and more.\nThey rise, and fall.\n",
        "Title, abstract, and body are given.\nOne, two, three.\n",
        "| id | text |\n|---|---|\n| 1 | A cell. |\n",
        "\tIndented text\n\tgoes on\n\tand on.\n",
    ],
)
def test_prose_stays_prose(write, prose):
    assert texts_of(write(prose, "notes.txt")) == [prose]


@pytest.mark.parametrize("text_column", [0, 9000])
def test_a_header_may_be_longer_than_the_head(write, text_column):
    names, cells = [f"column_{number}" for number in range(9001)], ["1"] * 9001
    names[text_column], cells[text_column] = "text", "Words, in a row."
    assert texts_of(write(table([names, cells, cells])), text_field="text") == ["Words, in a row."] * 2


@pytest.mark.parametrize(
    ("name", "content", "field", "texts"),
    [
        ("a.tsv", "0\tOne, first.\n1\tTwo, second.\n", "2", ["One, first.", "Two, second."]),
        ("a.txt", "ham\tSee you there\nspam\tWin it\n", "2", ["See you there", "Win it"]),
        ("a.csv", '3,"A title","Its text."\n4,Next,More.\n', "2,3", ["A title\n\nIts text.", "Next\n\nMore."]),
        ("a.csv", "3,A title,Its text.\n4,Next,More.\n", "3", ["Its text.", "More."]),
        ("a.csv", "One line, whole.\nAnother.\nA third.\n", "1", ["One line, whole.", "Another.", "A third."]),
        ("a.csv", "ham,Ok then\nspam,Win it\n", "2", ["Ok then", "Win it"]),
        ("a.csv", "key,story\nk1,One.\n", "2", ["One."]),
        ("a.csv", ",0,1\n0,One.,Two.\n", "0", ["One."]),
        ("a.csv", "key,2020\nk1,One.\n", "2020", ["One."]),
    ],
)
def test_a_column_by_its_number(write, name, content, field, texts):
    assert texts_of(write(content, name), text_field=field) == texts


def test_a_first_row_that_is_taken_for_a_header_is_told(write):
    [notice] = notices_of(write("ham,Thanks\nspam,Win it\n"), text_field="2")
    assert "first row is taken for a header" in notice.warning
