"""Everyday office files and mail, as their own libraries write them."""

import datetime
from email.message import EmailMessage

import docx as word
import openpyxl
import pptx
import pytest

from gramtable_pipeline.sources.document import Document
from tests.support.documents import docx, epub, opendocument, pdf, saved
from tests.support.reading import documents_of, notices_of, texts_of


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def typeset(*lines):
    """Returns a page's commands, from each line's place and text."""
    return b"".join(b"BT /F 10 Tf %d %d Td (%s) Tj ET\n" % (x, y, text.encode()) for x, y, text in lines)


def workbook(rows):
    book = openpyxl.Workbook()
    book.active.title = "Pumps"
    for row in rows:
        book.active.append(row)
    (hidden := book.create_sheet("Pay")).append(["Secret"])
    hidden.sheet_state = "hidden"
    return saved(book)


@pytest.mark.parametrize("name", ["a.xlsx", "A.XLSX"])
def test_a_sheet_is_a_table_under_its_real_header(saved_as, name):
    rows = [["Stock list"], [], ["Pump", "Count", "Since"], ["5*3*2", None, datetime.date(2024, 3, 1)], ["Old", 14]]
    table = "| Pump | Count | Since |\n| --- | --- | --- |\n| 5*3*2 |  | 2024-03-01 |\n| Old | 14 |  |"
    assert texts_of(saved_as({name: workbook(rows)})) == [f"## Pumps\n\nStock list\n\n{table}"]


def test_a_long_sheet_is_whole_and_each_piece_has_its_header(saved_as):
    first, *later = documents_of(saved_as({"a.xlsx": workbook([[*"ABCDEFGHIJ"], *[range(10)] * 10_001])}))
    assert sum(piece.text.count("| 0 | 1 |") for piece in (first, *later)) == 10_001
    assert all("| A | B |" in piece.lead for piece in later)


def test_slides_keep_their_numbers_and_notes(saved_as):
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[6])
    for title in ("Tides", "Mills"):
        (slide := deck.slides.add_slide(deck.slide_layouts[1])).shapes.title.text = title
        slide.notes_slide.notes_text_frame.text = f"Speak of {title}."
    text = "## Tides\n\nSpeak of Tides.\n\f\n## Mills\n\nSpeak of Mills."
    assert documents_of(saved_as({"a.pptx": saved(deck)})) == [Document("a.pptx", "a.pptx", text, page=2)]


RAISED = '<style:style style:name="T1" style:family="text"><style:text-properties style:text-position="super 58%"/>'
SIX = '<text:p>It holds 10<text:span text:style-name="T1">6</text:span> litres.</text:p>'
POWERS = {
    "a.docx": docx(
        f"""<w:p>{run("It holds 10")}{run("6", '<w:vertAlign w:val="superscript"/>')}{run(" litres.")}</w:p>"""
    ),
    "a.odt": opendocument(SIX, RAISED + "</style:style>"),
    "a.rtf": rb"{\rtf1\ansi{\fonttbl{\f0 Arial;}}It holds 10{\super\insrsid12 6} litres.\par}",
    "a.epub": epub("Ponds", "<p>It holds 10<sup>6</sup> <b>litres</b>.</p>"),
}


@pytest.mark.parametrize("name", POWERS)
def test_a_power_is_no_larger_number(saved_as, name):
    assert texts_of(saved_as({name: POWERS[name]})) == ["It holds 10⁶ litres."]


def test_formatting_and_comments_leave_no_trace_and_signs_stay(saved_as):
    line = (document := word.Document()).add_paragraph()
    line.add_run("Ja").bold = True
    line.add_run("ne").font.highlight_color = 7
    line.add_run(" Doe").underline = True
    document.add_comment(line.add_run(": x[i](y), *a*, _b_ and 5*3*2."), text="Private")
    assert texts_of(saved_as({"a.docx": saved(document)})) == ["Jane Doe: x[i](y), *a*, _b_ and 5*3*2."]


def test_equations_stay_in_their_sentence(saved_as):
    first, second = (f"<m:oMath><m:r><m:t>{text}</m:t></m:r></m:oMath>" for text in ("a=1", "b=2"))
    body = f"<w:p><m:oMathPara>{second}</m:oMathPara></w:p><w:p>{run('If ')}{first}{run(' then ')}{second}</w:p>"
    body += f"<w:tbl><w:tr><w:tc><w:p>{run('Of ')}{first}</w:p></w:tc></w:tr></w:tbl>"
    [text] = texts_of(saved_as({"a.docx": docx(body)}))
    assert text.startswith("$$b=2$$\n\nIf $a=1$ then $b=2$\n\n")
    assert (text.count("a=1"), text.isascii()) == (2, True)


def test_a_hyphen_at_a_lines_end_stays_only_in_a_compound(saved_as):
    page = "The wrought-\niron gate is main-\ntained by forty-\ntwo of the Hausge-\nmeinschaft."
    assert texts_of(saved_as({"a.pdf": pdf(page)})) == [
        "The wrought-iron gate is maintained by forty-two of the Hausgemeinschaft."
    ]


def test_running_lines_go_and_a_sentence_stays_whole(saved_as):
    bodies = ["The gate must be", "opened at dawn. It shuts at dusk.", "Oil it weekly.", "Paint it in June."]
    pages = (
        typeset((72, 760, "Gate manual"), (72, 600, body), (72, 300, "Checked."), (72, 90, f"Sheet {n + 5} of 9"))
        if n > 1
        else typeset((72, 760, "Gate manual"), (72, 600, body), (72, 90, f"Sheet {n + 5} of 9"))
        for n, body in enumerate(bodies, 1)
    )
    [text] = texts_of(saved_as({"a.pdf": pdf(*pages)}))
    assert [" ".join(page.split()) for page in text.split("\f")] == [
        "Gate manual The gate must be opened at dawn.",
        "It shuts at dusk. Checked.",
        "Oil it weekly. Checked.",
        "Paint it in June. Checked.",
    ]


def test_columns_are_read_one_after_the_other(saved_as):
    sides = {72: "the western wall was built of stone number", 330: "an eastern field is sown with barley batch"}
    lines = [(x, 700 - 12 * row, f"{text} {row}") for row in range(12) for x, text in sides.items()]
    [text] = texts_of(saved_as({"a.pdf": pdf(typeset(*lines))}))
    assert text.rindex("western") < text.index("eastern")


BAD = {
    "cut.xlsx": workbook([[1]])[:-50],
    "locked.docx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600),
    "empty.pptx": b"",
    "words.pdf": b"Not found",
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_the_rest_are_read(saved_as, name):
    folder = saved_as({name: BAD[name], **POWERS})
    assert len(texts_of(folder)) == len(POWERS)
    assert [name in notice.warning for notice in notices_of(folder)] == [True]


def message(subject, body, **options):
    mail = EmailMessage()
    mail["Subject"], mail["From"], mail["Bcc"] = subject, "Ann <ann@coast.example>", "bo@coast.example"
    mail.set_content(body, **options)
    return mail


@pytest.mark.parametrize("name", ["a.eml", "1700000000.host"])
def test_a_message_gives_its_body_and_its_attachments(saved_as, name):
    mail = message("Café", "<style>p{a:b}</style><p>жди.", subtype="html", charset="koi8-r", cte="base64")
    mail.add_attachment(POWERS["a.docx"], "application", "octet-stream", filename="pond.docx")
    mail.add_attachment("KEY=1", filename=".env")
    mail.add_attachment("KEY=2", filename=".env")
    mail.add_attachment(message("Earlier", "Forwarded."))
    text = "From: Ann <ann@coast.example>\n\nжди.\n\nForwarded.\n\n# pond.docx\n\nIt holds 10⁶ litres."
    assert documents_of(saved_as({name: bytes(mail)})) == [Document(name, "Café", text)]


def test_each_message_of_a_box_is_a_document(saved_as):
    mails = [message("One", "First.\n>From here on."), message("Two", "Zweite Grüße.", cte="base64")]
    box = b"".join(b"From ann@coast.example Tue Mar  4 09:00:00 2031\n%s\n" % bytes(mail) for mail in mails)
    found = documents_of(saved_as({"Inbox": box}))
    assert [(own.title, own.text.partition("\n\n")[2]) for own in found] == [
        ("One", "First.\nFrom here on."),
        ("Two", "Zweite Grüße."),
    ]


@pytest.mark.parametrize("charset", [b"", b"unknown-8bit", b"quoted-printable", b"base64"])
def test_a_careless_message_is_read(saved_as, charset):
    kind = charset and b"Content-Type: text/plain; charset=%s\n" % charset
    mail = b'From: J. Q. <a@coast.example>, "\n%s\nThe caf\xe9 opens at nine.' % kind
    assert texts_of(saved_as({"a.eml": mail}))[0].endswith("The café opens at nine.")


def test_an_empty_plain_part_gives_way_to_the_html(saved_as):
    (mail := message("One", "")).add_alternative("<p>Words.", subtype="html")
    assert texts_of(saved_as({"a.eml": bytes(mail)}))[0].endswith("\n\nWords.")
