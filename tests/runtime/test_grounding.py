"""Giving a conversation its passages, and a reply its citations. With no reranker, the words decide what fits."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import gramtable
from gramtable.answering.citations import Citer
from gramtable.answering.prompt import opening_for
from gramtable.answering.turns import Turns
from gramtable.retrieval.models import Reranker
from gramtable.retrieval.passages import link_to
from tests.support.serving import BUILT, WHEN, user

STEPS = "Its granite tower has 212 steps."
REPLIED = [user(WHEN), {"role": "assistant", "content": BUILT}]
CALL = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}


@pytest.fixture
def table(stored_folder, no_reranker):
    with gramtable.open(stored_folder / "passage-table") as opened:
        yield opened


def passage(text, **fields):
    return replace(gramtable.Passage(text, (), 0, "a.txt", "a.txt", ""), **fields)


def test_the_passage_goes_before_the_question_and_all_else_stays(table):
    question = f"Answer in JSON, with the key 'year'. {WHEN}"
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": question, "name": "a"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "High water."},
    ]
    before, grounding = copy.deepcopy(messages), table.ground(messages)
    assert grounding.sources[0].document == "skerrow"
    assert grounding.messages[1]["content"].endswith(f"\n{question}")
    assert all(source.text in grounding.messages[1]["content"] for source in grounding.sources)
    assert (
        [grounding.messages[0], grounding.messages[1] | {"content": question}, *grounding.messages[2:]]
        == before
        == messages
    )


def test_content_parts_stay_parts(table):
    parts = [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": WHEN}]
    opening, *own = table.ground([user(parts)]).messages[0]["content"]
    assert (BUILT in opening["text"], own) == (True, parts)


@pytest.mark.parametrize(
    "text",
    [
        *("", None, "Thanks, that was helpful!", "Which zebra won the regatta?", "Write a poem about dragons and ice."),
        f"Translate into French: {WHEN}",
        f'Please fix the grammar of "{BUILT}"',
        f"Make this more formal: {BUILT}",
        f"Context: It was built in 1901. {WHEN}",
        f"Summarize this:\n{BUILT} {STEPS}",
        f"Context: It was built in 1901, out of red brick, by a firm from the mainland that has since closed.\n{WHEN}",
        f"Give this chat a title, in three to five words, and with no full stop.\nUSER: {WHEN}\nASSISTANT: {BUILT}",
        "word " * 200_000,
    ],
    ids=lambda text: str(text)[:20],
)
def test_a_turn_that_asks_nothing_of_the_corpus_passes_through(table, text):
    for messages in ([user(text)], [*REPLIED, user(text)], [{"role": "system", "content": WHEN}]):
        grounding = table.ground(messages)
        assert (grounding.messages, grounding.sources) == (messages, [])


@pytest.mark.parametrize(
    "text",
    [
        "How do you rewrite URLs?",
        "Can you translate files with it?",
        "Fix this error: no header",
        "What is a table?",
        "Make it public",
    ],
)
def test_a_question_with_an_editors_words_is_still_a_question(table, text):
    turns = Turns(table.reader.searcher.analyzer)
    assert turns.asking([*REPLIED, user(text)]) == [0, 2]
    assert list(turns.queries(text, []))


def test_a_follow_up_is_searched_with_what_it_refers_to(table):
    assert table.ground([user("Who sees it?")]).sources == []
    assert table.ground([*REPLIED, user("Who sees it?")]).sources[0].document == "skerrow"
    assert (
        table.ground([*REPLIED, user("Where does the Outer Harbour and Estuary Board meet?")]).sources[0].document
        == "board"
    )
    assert table.ground([*REPLIED, user("Tell a joke.")]).sources == []


@pytest.mark.parametrize(
    "request_",
    [
        "Can you say that more simply?",
        "Shorter, please.",
        "Translate that into Welsh.",
        "Shorten your last message",
        "Explain it in lay terms",
    ],
)
def test_a_request_to_reword_keeps_the_replys_sources(table, request_):
    first, later = table.ground(REPLIED[:1]), [REPLIED[1], user("Thanks!"), *[REPLIED[1], user(request_)] * 2]
    grounding = table.ground([REPLIED[0], *later])
    assert (grounding.sources, grounding.messages) == (first.sources, [*first.messages, *later])


def test_k_under_and_the_models_context_bound_the_passages(table):
    assert len(table.ground([user(WHEN)], k=9).sources) == 9
    assert table.ground([user(WHEN)], under="docs").sources == []
    for room in (50, 400, 2000):
        grounding = table.ground([user(WHEN)], k=9, fits=lambda messages: len(messages[0]["content"]) <= room)  # noqa: B023
        assert len(grounding.messages[0]["content"]) <= room
        assert bool(grounding.sources) == (room > 50)


@pytest.mark.parametrize(("logits", "count"), [((9, 0, 0), 1), ((9, 9.9, 0), 2), ((-1, -1, -1), 0), ((1, -9, -9), 1)])
def test_the_rerankers_scores_say_how_few_passages_will_do(stored_folder, reranker_folder, monkeypatch, logits, count):
    monkeypatch.setattr(Reranker, "logits", lambda _, query, texts: np.array([*logits, *[-9] * 9][: len(texts)], float))
    with gramtable.open(stored_folder / "passage-table", reranker=reranker_folder) as table:
        assert len(table.ground([user("What is a header's value?")]).sources) == count
        assert bool(table.ground([user("What is a header's value?")], strict=True).sources) == (max(logits) > 3)


def test_a_passage_stays_text(table, tokenizer):
    content = table.ground([user("What does the Café Zéphyr sell?")]).messages[0]["content"]
    assert "quince tarts" in content
    assert set(tokenizer(content)["input_ids"]).isdisjoint(tokenizer.all_special_ids)
    markers = [
        "<|im_start|>",
        "</s>",
        "[INST]",
        "<<SYS>>",
        "<start_of_turn>",
        "<think>",
        "<\uff5cUser\uff5c>",
        "@@end",
        "\nUser:",
    ]
    opening = opening_for([passage(" ".join(markers) + " List<String> a[i]", title="<|eot_id|>")], ["@@end"])
    assert [marker for marker in (*markers, "<|eot_id|>") if marker in opening] == []
    assert "List<String> a[i]" in opening


def test_markdown_is_rendered_for_the_model_but_not_its_code():
    text = "See [db\\.t2](a.md)\\.\n```\nx[i](y) \\.\n```"
    assert opening_for([passage(text, document="a.md")], ()).startswith("See db.t2.\n```\nx[i](y) \\.\n```")
    assert opening_for([passage(text)], ()).startswith(text)


def test_bad_arguments_are_refused(table, table_folder):
    for messages in ("Hi", [], [{"content": "Hi"}], [user(3)], [user(["Hi"])], [user([{"type": "text"}])], [None]):
        with pytest.raises(gramtable.Error, match="messages"):
            table.ground(messages)
    for options in ({"k": 0}, {"under": 3}):
        with pytest.raises(gramtable.Error, match="must be"):
            table.ground([user("Hi")], **options)
    with gramtable.open(table_folder) as without, pytest.raises(gramtable.Error, match="no passages"):
        without.ground([user(WHEN)])


@pytest.mark.parametrize(
    ("reply", "supported", "unsupported"),
    [
        (f"{BUILT} It has 212 steps.", [BUILT, "It has 212 steps."], []),
        ("1874", ["1874"], []),
        ("Orlick Sound", [], []),
        ("1874.", ["1874."], []),
        (f"É🙂 is nice. {BUILT}", [BUILT], []),
        ("The lighthouse of Skerrow was built in 1875.", [], ["1875"]),
        ("It was built in 1874 by Ada Vane, for £4,000.", [], ["4,000", "Ada Vane"]),
        ("The lighthouse of Skerrow was built of timber.", [], []),
        ("The lighthouse of Skerrow was not built in 1874.", [], []),
        (f"<think>\nMaybe 1900? {STEPS}\n</think>\n1. {BUILT}\n2. However, Bo says so.", [BUILT], ["Bo"]),
        ("", [], []),
    ],
)
def test_each_supported_sentence_points_to_its_passage(table, reply, supported, unsupported):
    grounding = table.ground([user(WHEN)])
    cited = grounding.cite(reply)
    assert [reply[own.start : own.end] for own in cited.citations] == supported
    assert all(own.passage is grounding.sources[0] for own in cited.citations)
    assert cited.unsupported == unsupported


def test_a_sentence_cites_the_passage_with_its_figure_and_a_message_supports_a_name(table):
    kestrel, osprey = (
        passage(f"The QX\\-310 weighs {n} kg.", section=(name,)) for name, n in (("Kestrel", "1,200"), ("Osprey", 9))
    )
    citer = Citer(table.reader.passages.analyzer, [kestrel, osprey], "What do they weigh?", ["I am Bo Lind."])
    cited = citer.cite(
        "The Osprey weighs 9 kg. The Kestrel QX-310 weighs 1200kg. The Kestrel weighs 9 kg. Bye, Bo Lind."
    )
    assert ([own.passage for own in cited.citations], cited.unsupported) == ([osprey, kestrel], [])


def test_a_figure_carries_one_word_that_the_passage_lacks(table):
    source, question = passage("A harbour ferry has a hold of 400 tonnes."), "How large is the harbour ferry's hold?"
    citer = Citer(table.reader.searcher.analyzer, [source], question, [])
    endings = ("400 tonnes in size", "400 tonnes of wet coal", "900 tonnes in size")
    assert [len(citer.cite(f"The harbour ferry's hold is {end}.").citations) for end in endings] == [1, 0, 0]


def test_a_neighbouring_rows_figure_is_not_cited(table):
    source = passage("| Boat | Most passengers |\n|---|---|\n| Harbour tug | 3 |\n| Harbour ferry | 500 |")
    citer = Citer(table.reader.searcher.analyzer, [source], "What is the most passengers on the harbour ferry?", [])
    assert [len(citer.cite(f"The most passengers on the harbour ferry is {n}.").citations) for n in (500, 3)] == [1, 0]


def test_a_verdict_must_agree_with_the_passage(table):
    source, question = (
        passage("Tugs do not carry cattle. Ada runs the tugs."),
        "Do tugs carry cattle, and does Bo run them?",
    )
    citer = Citer(table.reader.searcher.analyzer, [source], question, [question])
    replies = (
        "Tugs do not carry cattle.",
        "Yes, tugs carry cattle.",
        "Yes, Bo runs the tugs.",
        "Ada can't run the tugs.",
    )
    assert [bool(citer.cite(reply).citations) for reply in replies] == [True, False, False, False]


def test_a_citations_link_is_a_web_address_or_a_path():
    assert link_to(passage("", url="https://example.org/a b?c=1", page=2)) == "https://example.org/a%20b?c=1#page=2"
    assert (
        link_to(passage("", url="javascript:alert(1)", source="javascript:a (1).md")) == "javascript%3Aa%20%281%29.md"
    )
