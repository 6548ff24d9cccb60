"""Files of questions, and the scores of replies."""

import json

import pytest

from gramtable import Error
from gramtable_pipeline.evaluation.questions import f1, holds_answer, read_questions


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"question": " Who? ", "answer": "Bé"}\r\n\r\n',
        '[{"question": "Who?", "answers": null, "answer": ["Bé"]}]',
        '{"question": "Who?", "answers": {"text": ["Bé"]}}\n{"question": "Why?", "answers": {"text": []}}',
        json.dumps(
            {"data": [{"paragraphs": [{"qas": [{"question": "Who?", "answers": [{"text": "Bé"}]}]}]}]}, indent=1
        ),
    ],
)
def test_layouts_of_questions(tmp_path, content):
    (path := tmp_path / "questions.json").write_bytes(content.encode())
    assert read_questions(path) == [("Who?", ["Bé"])]


@pytest.mark.parametrize("content", [b"", b"question,answer", b'{"q": "Who?"}', b"\xff\xfe{"])
def test_other_files_are_refused_with_the_form(tmp_path, content):
    (path := tmp_path / "questions.json").write_bytes(content)
    with pytest.raises(Error, match="Give JSON Lines"):
        read_questions(path)


@pytest.mark.parametrize(
    ("reply", "answer", "score", "is_held"),
    [
        ("The Denver Broncos.", "denver broncos", 1, True),
        ("in Denver", "Denver Broncos", 0.5, False),
        ("19900", "1990", 0, False),
        ("“Paris”", "Paris", 1, True),
        ("是北京。", "北京", 0.8, True),
        ("A", "A", 1, True),
        ("", "A", 0, False),
    ],
)
def test_scores(reply, answer, score, is_held):
    assert (f1(reply, ["other", answer]), holds_answer(reply, [answer])) == (pytest.approx(score), is_held)
