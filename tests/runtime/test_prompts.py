"""Finding the current question, and keeping a chat's template out of the gate."""

import numpy as np
import pytest

from gramtable.decoding.contexts import as_contexts
from gramtable.decoding.gate import gate_of, trust_in
from gramtable.decoding.recall.prompts import Form, prompt_in

CHATML = "@system\nBe kind. Any doubts?@\n@user\nWho is A?@\n@assistant\nA is B.@\n@user\n"


@pytest.mark.parametrize(
    ("text", "question", "reply", "form"),
    [
        ("Question: Who?\nAnswer: B\n\nQuestion: Where is C?\nAnswer: In", "Where is C?", " In", Form.LABELLED),
        ("Q: Who?\r\nA: B\r\nQ: Where is C?\r\nA:", "Where is C?", "", Form.LABELLED),
        ("Q: Who?\nA: B\nQ: Name a city\nA: Ely", "Name a city", " Ely", Form.LABELLED),
        ("C++: is std::vector safe?\nA:", "C++: is std::vector safe?", "", Form.LABELLED),
        ("Where is C? Be brief.\nAnswer:", "Where is C?", "", Form.LABELLED),
        ("**Where is C?**\nAnswer: In", "**Where is C?", " In", Form.LABELLED),
        ("Where is C? In B.\nQ:", "Where is C?", " In B.\nQ:", Form.PLAIN),
        (f"{CHATML}Describe C.@\n@assistant\n", "Describe C.", "", Form.CHAT),
        ("Where is C? A:", "Where is C?", "", Form.LABELLED),
        ("### Task:\nWhere is C?\n\n### Response:\n", "Where is C?", "\n", Form.LABELLED),
        ("问：塔在哪里？\n答：", "塔在哪里？", "", Form.LABELLED),  # noqa: RUF001
        ("Some text.\nWhere is C? It", "Where is C?", " It", Form.PLAIN),
        (f"{CHATML}Hi.\nWhere is C? Be brief.@\n@assistant\nC is", "Where is C?", "C is", Form.CHAT),
        (f"{CHATML}Tell me about C.@\n@assistant\n", "Tell me about C.", "", Form.CHAT),
        ("@@user@\n\nWhere is C?@@assistant@\n\nC", "Where is C?", "C", Form.CHAT),
        ("@user\nWhere is C?@\n@assistant\n<think>\n\n</think>\n\n", "Where is C?", "", Form.CHAT),
        ("@@Where is C?@ C", "Where is C?", " C", Form.CHAT),
    ],
)
def test_the_current_question_is_found(text, question, reply, form):
    prompt = prompt_in(text.replace("@", "\0").encode())
    assert (prompt.question.decode().strip(), prompt.reply.decode(), prompt.form) == (question, reply, form)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No question here",
        "Why? So.@Another document",
        f"{CHATML}Where",
        f"{CHATML}Translate C.@\n@assistant\n",
        "@",
        "\xff",
    ],
)
def test_other_text_has_none(text):
    assert prompt_in(text.replace("@", "\0").encode("latin-1")) is None


def test_only_the_question_and_the_reply_count_for_the_gate():
    special, line, role, stranger, known = range(5)
    gate = gate_of([-900, -900, -900, -900, 40, 0], [b"", b"\n", b"role", b"x", b"y"], 0.5)
    earlier = [special, role, line, stranger, stranger, special, line]
    chatml = [*earlier, special, role, line, known, known, special, line, special, role, line, known]
    llama = [*earlier, special, role, special, line, known, known, special, special, role, special, line, known]
    trust = trust_in(as_contexts([[known] * 3, chatml, llama, [special, 7, known, known, known]]), gate)
    np.testing.assert_allclose(trust, 0.5 / (1 + np.exp(-1 - 120 / 256)), rtol=1e-6)
    assert trust_in(as_contexts([chatml]), gate_of(gate[0]))[0] < 1e-6
