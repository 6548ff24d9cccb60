import pytest

from gramtable_pipeline.sources.document import Document, Skipped
from tests.support.reading import records_of, texts_of


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="notes.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return to_file


def test_text_is_kept_as_written_but_for_its_line_ends_and_last_blank_lines(write):
    assert records_of(write("\ufeff  One  *two*.\r\n\r\nThree\r \r\r")) == [
        Document("notes.txt", "notes.txt", "  One  *two*.\n\nThree\n")
    ]


@pytest.mark.parametrize(
    ("content", "title", "text"),
    [
        ("# Tides\n\nThey rise.\n", "Tides", "# Tides\n\nThey rise.\n"),
        ('---\ntitle: "Tides"\ntags: [sea]\n---\n\nThey rise.\n', "Tides", "They rise.\n"),
        ('+++\ntitle = "Tides"\ntags = [\n"sea",\n]\n+++\n\nThey rise.\n', "Tides", "They rise.\n"),
        ("+++\n# A note\n[params]\ndraft = true\n+++\nThey rise.\n", "", "They rise.\n"),
        ("---\n# A note\n\ntitle: Tides\ntags:\n- sea\n# More\n--- \n\nThey rise.\n", "Tides", "They rise.\n"),
        ("<!--\n---\ntitle: Tides\n---\n-->\nThey rise.\n", "Tides", "They rise.\n"),
        ("---\n# Tides\nNote: one\nThey rise.\n---\n", "", "---\n# Tides\nNote: one\nThey rise.\n---\n"),
        ('+++\n# A note\nlead = """\nTwo\nlines"""\n+++\nThey rise.\n', "", "They rise.\n"),
        ("---\n# A note\nlast seen: May\n...\nThey rise.\n", "", "They rise.\n"),
        ("---\n\n# One\n\nAnn: Hello.\n\n---\nMore.\n", "", "---\n\n# One\n\nAnn: Hello.\n\n---\nMore.\n"),
        ("---\nA rule, not data.\n---\n", "", "---\nA rule, not data.\n---\n"),
    ],
)
def test_markdown(write, content, title, text):
    assert records_of(write(content, "a.md")) == [Document("a.md", title or "a.md", text)]


@pytest.mark.parametrize(
    ("unit", "start"), [("Some words.\nMore.\n\n", "Some"), ("Some words.\n", "Some"), (" word", " word"), ("字", "字")]
)
def test_a_long_file_is_cut_at_the_widest_break_and_loses_nothing(write, unit, start):
    whole = unit * (300_000 // len(unit)) + "."
    documents = records_of(write(whole))
    assert "".join(document.text for document in documents) == whole
    assert all(document.text.startswith(start) and len(document.text) <= 1 << 16 for document in documents)
    assert len({document.id for document in documents}) == len(documents) > 4


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("feed", '<?xml version="1.0"?><feed>Words.</feed>', "XML"),
        ("part.txt", '<div class="a"><p>Words.</p></div>', "XML"),
        ("figure.txt", "%!PS\n0 0 moveto", "PostScript"),
        ("large.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        ("paper.txt", b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n1 0 obj\n", "can't be converted"),
        ("image.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "not text"),
        ("empty.txt", " \n", "empty"),
    ],
)
def test_what_is_not_prose_is_counted_and_never_read(write, name, content, reason):
    [record] = records_of(write(content, name))
    assert isinstance(record, Skipped)
    assert reason in record.reason


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.md", '<p align="center">Logo</p>\n\nWords.'), ("a.txt", "<ann> hello\n<bob> hi"), ("a.txt", "Use <b>x</b>.")],
)
def test_prose_may_hold_some_tags(write, name, text):
    assert texts_of(write(text, name)) == [text]
