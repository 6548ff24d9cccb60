"""Finding a labelled question."""

import pytest

from gramtable.decoding.recall.prompts import prompt_in


@pytest.mark.parametrize(
    ("text", "question", "reply"),
    [
        ("Question: Who?\nAnswer: B\n\nQuestion: Where is C?\nAnswer: In", "Where is C?", " In"),
        ("Q: Who?\r\nA: B\r\nQ: Where is C?\r\nA:", "Where is C?", ""),
        ("Q: Who?\nA: B\nQ: Name a city\nA: Ely", "Name a city", " Ely"),
        ("C++: is std::vector safe?\nA:", "C++: is std::vector safe?", ""),
        ("Where is C? Be brief.\nAnswer:", "Where is C?", ""),
        ("**Where is C?**\nAnswer: In", "**Where is C?", " In"),
        ("Where is C? A:", "Where is C?", ""),
        ("问：塔在哪里？\n答：", "塔在哪里？", ""),  # noqa: RUF001
    ],
)
def test_the_current_question_is_found(text, question, reply):
    prompt = prompt_in(text.encode())
    assert (prompt.question.decode().strip(), prompt.reply.decode()) == (question, reply)


@pytest.mark.parametrize(
    "text",
    [
        *("", "No question here", "\xff", "Some text.\nWhere is C? It", "Where is C? In B.\nQ:"),
        *("User: Where is C?\nAssistant:", "### Task:\nWhere is C?\n\n### Response:\n", "Where is C? ASSISTANT:"),
    ],
)
def test_other_text_and_a_chat_in_plain_text_have_none(text):
    assert prompt_in(text.encode("latin-1")) is None
