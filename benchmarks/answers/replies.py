"""How often a reply holds the answer, and how long it takes, beside the bare model and textbook RAG."""

import asyncio
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import bm25s
import numpy as np
from transformers import AutoTokenizer

import gramtable
from benchmarks.answers.grounding import asked
from benchmarks.parts import Row
from benchmarks.quality.tasks import records_in
from benchmarks.search.quality import bm25s_tokens
from benchmarks.search.sets import Setup
from gramtable.engines.local import LocalWriter
from gramtable.engines.transformers.model import TransformersModel
from gramtable.engines.writer import CHAT, Request
from gramtable.pretrained.models import CHAT_MODEL, load_for_serving, load_model
from gramtable.retrieval.passages import reference
from gramtable_pipeline.evaluation.answering import greedy_replies
from gramtable_pipeline.evaluation.questions import holds_answer

HEADING = ["", "Bare", "Textbook RAG", "gramtable"]
QUESTIONS, REPLY_TOKENS, _AWS_TOKENS, _TIMED = 300, 40, 64, 16
Messages = list[Any]


def textbook_rag(setup: Setup) -> Callable[[str], Messages]:
    """Puts bm25s's best three before the question, each under its title."""
    texts = [f"{own['title']}\n{own['text']}" for own in records_in(setup.corpus("nq"))]
    (index := bm25s.BM25()).index(bm25s_tokens(texts), show_progress=False)

    def messages(question: str) -> Messages:
        (best,) = index.retrieve(bm25s_tokens([question], return_ids=False), k=3, show_progress=False).documents
        return asked("\n\n".join([*(texts[number] for number in best), f"Answer from the text above:\n{question}"]))

    return messages


def replies_of(model: Any, chats: list[Messages], tokens: int = REPLY_TOKENS) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    return greedy_replies(model, tokenizer, prompts, tokens, "answering")


def _keep(
    setup: Setup, name: str, questions: list[dict[str, Any]], groundings: list[gramtable.Grounding], replies: list[str]
) -> None:
    """Leaves the replies and their citations in a file, to be read."""
    records = [
        {
            "question": own["question"],
            "answers": own["answers"],
            "reply": reply,
            "sources": [reference(vars(source)) for source in grounding.sources],
            "citations": [(reply[each.start : each.end], each.passage.text) for each in cited.citations],
            "unsupported": cited.unsupported,
        }
        for own, grounding, reply in zip(questions, groundings, replies, strict=True)
        for cited in [grounding.cite(reply)]
    ]
    (setup.out / f"replies-{name}-{setup.split}.json").write_text(json.dumps(records, indent=1))


def _accuracy(setup: Setup, size: str, has_peers: bool) -> list[Row]:
    """Decodes in batches and in bfloat16, to be quick."""
    questions, model = (
        setup.questions("nq")[:QUESTIONS],
        load_model(f"HuggingFaceTB/SmolLM2-{size}-Instruct", dtype="bfloat16"),
    )

    def share(replies: list[str]) -> str:
        return f"{np.mean(list(map(holds_answer, replies, (own['answers'] for own in questions)))):.1%}"

    with gramtable.open(setup.built("nq")) as table:
        groundings = [table.ground(asked(own["question"])) for own in questions]
    _keep(setup, f"nq-{size}", questions, groundings, ours := replies_of(model, [own.messages for own in groundings]))
    peers = (
        share(replies_of(model, [messages(own["question"]) for own in questions])) if has_peers else ""
        for messages in (asked, textbook_rag(setup))
    )
    return [[f"{size}: of {len(questions)} replies, those that hold the answer", *peers, share(ours)]]


def default_model(setup: Setup) -> list[Row]:
    return _accuracy(setup, "360M", has_peers=True)


def smaller(setup: Setup) -> list[Row]:
    return _accuracy(setup, "135M", has_peers=False)


def larger(setup: Setup) -> list[Row]:
    return _accuracy(setup, "1.7B", has_peers=False)


def aws(setup: Setup) -> list[Row]:
    """Writes the replies to all the set's questions. They have to be read to be judged."""
    questions = records_in(setup.data / "questions/aws/questions.jsonl.zst")
    with gramtable.open(setup.built("aws")) as table:
        groundings = [table.ground(asked(own["question"])) for own in questions]
    replies = replies_of(load_model(CHAT_MODEL, dtype="bfloat16"), [own.messages for own in groundings], _AWS_TOKENS)
    _keep(setup, "aws", questions, groundings, replies)
    return [
        [
            f"`aws`: of {len(questions)}, those that get passages",
            "",
            "",
            str(sum(bool(own.sources) for own in groundings)),
        ]
    ]


def speed(setup: Setup) -> list[Row]:
    """Asks one question at a time, in turns, as `serve` does by default: in float32, and with drafts."""
    writer = LocalWriter(TransformersModel(load_for_serving(CHAT_MODEL)), CHAT_MODEL)

    async def timed(
        messages: Callable[[str], Messages], question: str, table: gramtable.Table | None
    ) -> tuple[float, float, str]:
        """Returns the seconds in all and after the first token, and the reply."""
        started, times, text = time.perf_counter(), [], ""
        async for chunk in writer.chunks(
            Request(CHAT, {"messages": messages(question), "max_tokens": REPLY_TOKENS}, table.reader if table else None)
        ):
            text += chunk["choices"][0]["delta"]["content"]
            times += [time.perf_counter()] * bool(text)
        return times[-1] - started, times[-1] - times[0], text

    with gramtable.open(setup.built("nq")) as table:

        def grounded(question: str) -> Messages:
            return table.ground(asked(question)).messages

        contenders = [partial(timed, messages, table=None) for messages in (asked, textbook_rag(setup), grounded)]
        contenders.append(partial(timed, grounded, table=table))
        questions = [own["question"] for own in setup.questions("nq")[: 1 + _TIMED]]
        runs = [[asyncio.run(contender(question)) for contender in contenders] for question in questions][1:]
        has_passages = [bool(table.ground(asked(question)).sources) for question in questions[1:]]
    bare, rag, _, ours = np.mean([[run[0] for run in own] for own in runs], 0)
    pairs = [own[2:] for own, is_grounded in zip(runs, has_passages, strict=True) if is_grounded]
    gain = sum(plain[1] for plain, _ in pairs) / sum(drafted[1] for _, drafted in pairs)
    same = f"{sum(plain[2] == drafted[2] for plain, drafted in pairs)} of {len(pairs)} replies the same"
    return [
        [
            f"360M: the mean time of {_TIMED} replies",
            f"{bare:.2f} s",
            f"{rag:.2f} s",
            f"{ours:.2f} s, {ours / rag:.2f} of RAG's",
        ],
        ["Drafting, after the first token", "", "", f"{gain:.2f} times as fast; {same}"],
    ]
